"""`stoker mcp`, with the SDK's own client."""

import asyncio
import json

from mcp import Client, StdioServerParameters

from tests.support.box import PATIENCE_S, STOKER


class Agent:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        answer = await self.client.call_tool(tool, arguments)
        text = answer.content[0].text
        assert len(text) < 30_000
        return text if answer.is_error else json.loads(text)

    async def tools(self):
        return {tool.name for tool in (await self.client.list_tools()).tools}


def talk(box, conversation, *flags):
    async def run():
        server = StdioServerParameters(
            command=STOKER, args=["mcp", *flags], env=box.env, cwd=box.work
        )
        async with Client(server, read_timeout_seconds=2 * PATIENCE_S) as client:
            await conversation(Agent(client))

    asyncio.run(run())


def test_an_agent_runs_a_sweep_and_finds_the_best_run(box):
    async def conversation(call):
        assert (await call("list_gpus"))["states"] == {"free": 2}
        command = """echo '{"loss":' {lr} '}' >>$STOKER_METRICS; [ {lr} != 3 ]"""
        sent = await call("submit_job", command=command, sweep={"lr": [2, 1, 3]}, time="1h")
        ended = await call("wait_for_jobs", ids=sent["ids"], timeout_s=PATIENCE_S)
        assert (ended["succeeded"], ended["failed"], ended["jobs"][0]["exit_code"]) == (
            "1,2",
            "3",
            1,
        )
        best = await call("compare_results", ids=[1, 2, 3], sort="loss", limit=1)
        assert (best["results"][0]["parameters"], best["left_out"]) == ({"lr": "1"}, 2)
        assert len((await call("list_jobs", finished=True))["jobs"]) == 3

    talk(box, conversation)


def test_it_can_ask_why_and_cancel_while_it_waits(box):
    async def conversation(call):
        job = (await call("submit_job", command=["true"], options={"hold": True}))["id"]
        assert (await call("wait_for_jobs", ids=job, timeout_s=0))["unfinished"] == "1"
        waiting = asyncio.create_task(call("wait_for_jobs", ids=job, timeout_s=PATIENCE_S))
        assert (await call("why_job", job_id=job))["reason"]["code"] == "held"
        assert (await call("cancel_job", job_id=job))["jobs"] == 1
        assert (await waiting)["cancelled"] == "1"
        assert "Did you mean cpus" in await call("submit_job", command="true", options={"cpu": 1})
        assert "no argument cwd" in await call("submit_job", command="true", cwd="/")
        assert "99 GPUs" in await call("submit_job", command="true", gpus=99)
        for tool in ("why_job", "job_logs", "cancel_job"):
            assert "no job 77" in await call(tool, job_id=77)

    talk(box, conversation)


def test_its_answers_are_bounded(box):
    box.stoker("run", r"seq 100000; printf '1%%\r50%%\r\033[1m100%%\033[0m\r\n'")
    box.stoker("run", "head -c 1000000 /dev/zero | tr '\\0' x #" + "y" * 50_000)
    box.submit_array(100, "--hold", f"--name={'n' * 190}", "true")

    async def conversation(call):
        assert (await call("job_logs", job_id=1, lines=2))["log"] == "100000\n100%\n"
        assert (await call("job_logs", job_id=2))["is_cut"]
        assert (await call("why_job", job_id=2))["command"].endswith("…")
        listed = await call("list_jobs", limit=100)
        assert len(listed["jobs"]) + listed["left_out"] == 100

    talk(box, conversation)


def test_it_has_only_its_users_rights_and_with_read_only_fewer(team):
    team.worker("a")
    ada, bo = team.user("ada"), team.user("bo")
    theirs = ada.submit("--hold", "true")
    (bo.work / "hello").write_text("from bo\n")

    async def as_bo(call):
        assert "is ada's" in await call("cancel_job", job_id=theirs)
        own = (await call("submit_job", command="cat hello"))["id"]
        await call("wait_for_jobs", ids=own, timeout_s=PATIENCE_S)
        assert (await call("job_logs", job_id=own))["log"] == "from bo\n"

    async def reading(call):
        assert not {"submit_job", "cancel_job"} & await call.tools()
        assert "Unknown tool" in await call("cancel_job", job_id=theirs)
        assert (await call("why_job", job_id=theirs))["state"] == "held"

    talk(bo, as_bo)
    talk(ada, reading, "--read-only")
