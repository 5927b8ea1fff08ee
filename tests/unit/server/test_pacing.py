import asyncio

from stoker.server.pacing import Pacer


class CountingWriter:
    running = most = 0

    async def query(self, query):
        self.running += 1
        self.most = max(self.most, self.running)
        await asyncio.sleep(0)
        self.running -= 1
        return query(None)


def test_scans_take_turns():
    async def scan_thrice(pacer):
        return await asyncio.gather(*(pacer.scan(lambda _, n=n: n) for n in range(3)))

    writer = CountingWriter()
    assert asyncio.run(scan_thrice(Pacer(writer))) == [0, 1, 2]
    assert writer.most == 1
