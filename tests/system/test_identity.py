"""Tokens, roles, ownership, TLS, secrets and the audit trail."""

import json
import os
import re
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest

from tests.support.box import STOKER, reason_code, until
from tests.support.components import need

EVERYONE = {"admin", "user", "read-only", "worker"}
VIEWERS, MEMBERS = {"admin", "user", "read-only"}, {"admin", "user"}
ADMINS, MACHINES = {"admin"}, {"admin", "worker"}
MAY = {
    "GET /healthz": EVERYONE | {None},
    "GET /openapi.json": EVERYONE,
    "GET /me": EVERYONE,
    "POST /session": set(),  # These two take no token but their own, which is not given here.
    "GET /embed/{}/data": set(),
    "POST /join": EVERYONE | {None},  # Its body must hold the code of a launch.
    "GET /package": MACHINES,
    **dict.fromkeys(["GET /jobs/lines", "POST /jobs/ended", "GET /jobs/{}/result"], VIEWERS),
    **dict.fromkeys(
        ["GET /attempts/{}/call", "GET /attempts/{}/inputs/{}", "PUT /attempts/{}/result"], MACHINES
    ),
    **dict.fromkeys(["GET /pools", "GET /pools/{}", "GET /pools/{}/ledger"], VIEWERS),
    **dict.fromkeys(
        [
            "POST /pools",
            "POST /pools/import",
            "PUT /pools/{}",
            "PATCH /pools/{}",
            "DELETE /pools/{}",
            "GET /pools/{}/console",
            "GET /pools/{}/file",
            "POST /pools/{}/drain",
        ],
        ADMINS,
    ),
    **dict.fromkeys(
        [
            "GET /jobs/grouped",
            "GET /jobs/{}/group",
            "GET /jobs/search",
            "GET /jobs/waiting",
            "GET /jobs/running",
            "GET /jobs/{}/log.txt",
        ],
        VIEWERS,
    ),
    **dict.fromkeys(["GET /overview", "GET /events", "POST /links", "DELETE /session"], VIEWERS),
    **dict.fromkeys(["GET /jobs/ids", "GET /jobs/{}/processes", "GET /jobs/{}/log/tail"], VIEWERS),
    "POST /jobs/update": MEMBERS,
    **dict.fromkeys(["GET /projects", "GET /reservations"], VIEWERS),
    **dict.fromkeys(["POST /projects", "PATCH /projects/{}", "DELETE /projects/{}"], ADMINS),
    **dict.fromkeys(["POST /reservations", "DELETE /reservations/{}"], ADMINS),
    **dict.fromkeys(["POST /workers", "POST /workers/{}/remove"], ADMINS),
    **dict.fromkeys(["GET /embeds", "POST /embeds", "DELETE /embeds/{}"], MEMBERS),
    **dict.fromkeys(
        [
            *(
                "GET /jobs",
                "GET /jobs/latest",
                "GET /jobs/{}",
                "POST /jobs/wait",
                "GET /jobs/{}/log",
            ),
            *("GET /jobs/{}/files", "GET /queues", "GET /workers", "GET /gpus", "GET /history/{}"),
            *("GET /usage", "GET /metrics", "GET /results", "GET /curves"),
        ],
        VIEWERS,
    ),
    **dict.fromkeys(
        [
            *("POST /jobs", "POST /jobs/cancel", "POST /jobs/hold", "POST /jobs/release"),
            *("POST /jobs/requeue", "POST /jobs/pause", "POST /jobs/resume"),
            *("POST /jobs/retry", "POST /jobs/{}/move", "GET /snapshots/{}", "PUT /snapshots/{}"),
            "POST /snapshots/{}/patched",
            *("GET /secrets", "PUT /secrets/{}", "DELETE /secrets/{}"),
        ],
        MEMBERS,
    ),
    **dict.fromkeys(
        [
            *("POST /queues", "PATCH /queues/{}", "DELETE /queues/{}", "POST /workers/{}/drain"),
            *(
                "DELETE /workers/{}",
                "GET /tokens",
                "POST /tokens",
                "DELETE /tokens/{}",
                "GET /audit",
            ),
        ],
        ADMINS,
    ),
    **dict.fromkeys(
        [
            "GET /attempts/{}/snapshot",
            "GET /attempts/{}/kept",
            "GET /attempts/{}/files/{}",
            "PUT /attempts/{}/kept",
            "PUT /transfers/{}",
            "DELETE /transfers/{}",
        ],
        MACHINES,
    ),
}


def call(team, token, method, path, body=b"{}", **headers):
    link = HTTPConnection("127.0.0.1", team.port)
    headers |= {"Content-Type": "application/json"}
    link.request(
        method, path, body, headers | ({"Authorization": f"Bearer {token}"} if token else {})
    )
    with link.getresponse() as answer:
        return answer.status, b"" if path.endswith("/events") else answer.read()


def files_holding(text, *boxes):
    paths = (path for box in boxes for path in box.work.parent.rglob("*") if path.is_file())
    return [path for path in paths if text.encode() in path.read_bytes()]


def test_every_route_admits_exactly_its_roles(lab):
    tokens = {role: lab.token(f"some-{role}", role) for role in EVERYONE} | {None: None}
    described = json.loads(call(lab, tokens["admin"], "GET", "/openapi.json")[1])["paths"]
    routes = [(verb.upper(), path) for path, verbs in described.items() for verb in verbs]
    found = {}
    for verb, path in [*routes, ("GET", "/openapi.json")]:
        statuses = {
            role: call(lab, token, verb, re.sub("{.*?}", "999999", path))[0]
            for role, token in tokens.items()
        }
        name = f"{verb} {re.sub('{.*?}', '{}', path).removeprefix('/api/v1')}"
        found[name] = {role for role, status in statuses.items() if status not in (401, 403)}
        assert max(statuses.values()) < 500
        assert statuses[None] == {"GET /healthz": 200, "POST /session": 403, "POST /join": 422}.get(
            name, 401
        )
    assert found == MAY


@pytest.mark.thorough
def test_schemathesis_finds_no_server_error(make_team, database, tmp_path):
    team = make_team(**{"database_url": database} if "://" in database else {})
    team.worker("a")
    team.admin.stoker("run", "true")
    team.admin.stoker("drain", "a")  # Nothing that is made up here may run.
    team.processes[-1].kill()
    command = [
        *(Path(sys.executable).with_name("st"), "run", f"{team.url}/openapi.json"),
        *("-H", f"Authorization: Bearer {team.token('fuzzer', 'admin')}"),
        *(
            "--checks=not_a_server_error",
            "--max-examples=12",
            "--seed=1",
            "--phases=coverage,fuzzing",
        ),
        *("--generation-database=none", "--suppress-health-check=all"),
        # These wait for jobs, would revoke the fuzzer's own token, or log in to a made-up host.
        "--exclude-operation-id-regex=^(wait_api|ended_api|stream_|revoke_tokens|add_worker)",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


def test_bad_and_oversized_requests_get_their_cause(lab):
    def answer(method, path, body, **headers):
        status, content = call(lab, lab.ada.token, method, f"/api/v1{path}", body, **headers)
        return status, json.loads(content)["detail"]

    status, words = answer("POST", "/jobs", b"", **{"Content-Length": "99999999"})
    assert (status, "over 16 MiB" in words) == (413, True)
    assert "SHA-256" in answer("PUT", f"/snapshots/{'0' * 64}", b"x")[1]
    assert answer("PUT", "/secrets/X", json.dumps({"value": "x" * 70_000}))[0] == 413
    job = {"command": ["x"], "workspace": {"path": "/"}}
    for field in ("name", "key", "queue", "worker", "setup", "gpu_model"):
        for text in ("a\0", "\ud800"):
            assert answer("POST", "/jobs", json.dumps(job | {field: text}))[0] in (400, 422)
    for path in ("/jobs/wait", "/jobs/cancel"):
        assert answer("POST", path, json.dumps({"ids": [2**53]}))[0] == 404


def test_a_user_can_neither_touch_nor_read_anothers_job_whatever_they_call_themselves(lab):
    job, own = (
        lab.ada.submit("--hold", "--env=KEY=hidden-value", "true"),
        lab.bo.submit("--hold", "true"),
    )
    disguise = {"USER": "ada", "LOGNAME": "ada"}
    for command in (
        "cancel",
        "hold",
        "release",
        "retry",
        "logs",
        "fetch",
        "move --top",
        f"move {own} --before",
    ):
        refusal = lab.bo.stoker(*command.split(), job, env=disguise, code=2).stderr
        assert f"Job {job} is ada's, and you are bo" in refusal
    assert "administrator" in lab.bo.stoker("submit", "--priority=1", "true", code=2).stderr
    lab.bo.stoker("cancel", own, job, code=2)
    assert [lab.bo.job(one)["state"] for one in (job, own)] == ["held", "held"]
    assert "hidden-value" not in lab.bo.stoker("show", job, "--json").stdout

    lab.admin.stoker("cancel", job, own)
    trail = [(e["user"], e["action"]) for e in lab.admin.json("audit", "--limit", 13)]
    assert trail[:3] == [("ada", "submit"), ("bo", "submit"), ("bo", "refused")]
    assert trail[-1] == (lab.admin.json("whoami")["name"], "cancel")


def test_a_key_of_anothers_submit_gives_nothing_away(lab):
    body = {"command": ["true"], "workspace": {"path": "/"}, "key": "same"}
    ids = [box.api.request("POST", "/jobs", body)["ids"] for box in (lab.ada, lab.bo, lab.ada)]
    assert ids[0] == ids[2] != ids[1]


def test_a_worker_cannot_get_at_another_workers_job(lab):
    job = lab.ada.reach(lab.ada.submit("sleep", 600), "running")["id"]
    own, other = lab.a.box.env["STOKER_TOKEN"], lab.token("b", "worker")
    assert call(lab, own, "GET", f"/api/v1/attempts/{job}.1/snapshot")[0] == 200
    assert call(lab, other, "GET", f"/api/v1/attempts/{job}.1/snapshot")[0] == 403
    assert call(lab, other, "PUT", f"/api/v1/attempts/{job}.1/kept")[0] == 403
    lab.ada.stoker("cancel", job)


def test_revoking_a_token_ends_its_open_connections_and_only_a_digest_is_stored(team):
    worker, ada = team.worker("a"), team.user("ada")
    job = ada.submit("--hold", "true")
    follower, waiter = ada.spawn("logs", "-f", job), ada.spawn("wait", job)
    assert "held" in follower.stderr.readline()
    assert files_holding(ada.token, team.admin) == []
    assert [token["name"] for token in team.admin.json("token", "list")] == ["a", "ada"]

    for name in ("ada", "a"):
        team.admin.stoker("token", "revoke", name)
    assert [process.wait() for process in (follower, waiter, worker.child)] == [2, 2, 2]
    team.restart()
    assert "revoked" in ada.stoker("ps", code=2).stderr


def test_a_server_binds_loopback_and_a_login_is_saved_privately(lab, make_box):
    sockets = psutil.Process(lab.server.child.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]
    box = make_box(gpus=None)
    assert "not one of this server's" in box.stoker("login", lab.url, input="wrong", code=2).stderr
    token = lab.admin.stoker("token", "create", "cy", "--read-only").stdout
    box.stoker("login", lab.url, input=token)
    assert box.stoker("whoami").stdout == f"cy (read-only) on {lab.url}\n"
    assert Path(box.home.login).stat().st_mode & 0o077 == 0
    elsewhere = {"STOKER_SERVER": lab.url.replace("127.0.0.1", "localhost")}
    assert "needs a token" in box.stoker("ps", env=elsewhere, code=2).stderr
    box.stoker("logout")
    assert not Path(box.home.login).exists()


def test_plain_http_off_loopback_gets_a_warning(make_box):
    """In a network namespace of its own, so that nothing else can reach it."""
    need(os.geteuid() == 0, "root")
    command = ["unshare", "--net", STOKER, "server", "--host", "0.0.0.0"]
    server = make_box(gpus=None).start(command)
    assert "Listening on http://0.0.0.0:7433" in server.stderr.readline()
    assert "Warning: this is plain HTTP" in server.stderr.readline()


def test_tls_works_with_the_servers_own_certificate_and_is_checked(make_team):
    team = make_team("--tls")
    url, certificate = team.url.replace("http", "https"), f"{team.admin.home.root}/tls-cert.pem"
    team.worker("a", "--ca-file", certificate, url=url)
    ada = team.user("ada", url=url)
    assert "is not trusted" in ada.stoker("ps", code=1).stderr
    ada.stoker("login", url, "--ca-file", certificate)
    (ada.work / "data").write_text("sent")
    assert ada.stoker("run", "cat data").stdout == "sent"
    assert "https://" in ada.stoker("ps", env={"STOKER_SERVER": team.url}, code=1).stderr


def test_a_secret_reaches_only_its_owners_job_and_is_in_no_log_or_file(lab):
    value = "s3cr3t $`'\"value"
    lab.ada.stoker("secret", "set", "API_KEY", input=value + "\r\n")
    script = (
        'echo "<$API_KEY>"; printf %.6s "$API_KEY"; sleep 0.3; echo "${API_KEY#??????}" ${#API_KEY}'
    )
    assert lab.ada.stoker("run", "--secret=API_KEY", script).stdout == f"<***>\n*** {len(value)}\n"
    assert (
        lab.ada.stoker("run", "echo ${API_KEY-unset} ${STOKER_TOKEN-unset}").stdout
        == "unset unset\n"
    )
    assert "no secret named" in lab.bo.stoker("submit", "--secret=API_KEY", "true", code=2).stderr
    assert [sorted(secret) for secret in lab.ada.json("secret", "list")] == [
        ["name", "shared", "updated_at"]
    ]
    until(lambda: not list(lab.a.box.work.parent.glob("home/*/spool/*")))
    assert files_holding("s3cr3t", lab.admin, lab.a.box) == []

    job = lab.ada.submit("--hold", "--secret=API_KEY", "true")
    lab.ada.stoker("secret", "delete", "API_KEY")
    lab.ada.stoker("release", job)
    assert reason_code(lab.ada.finished(job)) == "start_failed"


def test_only_an_administrator_shares_a_secret(lab):
    lab.bo.stoker("secret", "set", "BUCKET", "--shared", input="mine", code=2)
    lab.admin.stoker("secret", "set", "BUCKET", "--shared", input="lab-wide")
    assert lab.bo.stoker("run", "--secret=BUCKET", "echo ${#BUCKET}").stdout == "8\n"
    lab.admin.stoker("secret", "delete", "BUCKET", "--shared")


@pytest.mark.thorough
def test_the_certificates_of_a_server_and_its_standby_can_be_trusted_together(make_team, tmp_path):
    teams = [make_team("--tls") for _ in range(2)]
    both = tmp_path / "both.pem"
    both.write_text(
        "".join(Path(team.admin.home.root, "tls-cert.pem").read_text() for team in teams)
    )
    for team in teams:
        team.user("ada", url=team.url.replace("http", "https")).stoker(
            "ps", env={"STOKER_CA_FILE": str(both)}
        )
