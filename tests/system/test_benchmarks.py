"""Speed is not tested, but what the benchmarks fill by SQL must keep up with the schema."""

from benchmarks.filling import server


def test_a_filled_database_opens_with_all_of_its_jobs():
    with server(queued=6, each=3, finished=40) as team:
        assert sum(row["jobs"] for row in team.admin.json("usage")) == 40
        assert len(team.admin.json("ps")) == 6
