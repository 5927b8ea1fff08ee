"""Webhooks, against a real listener."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.box import until


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.tries.append(self.path)
            server.is_awake.wait()
            if server.status == 200:
                server.heard.append(body | {"path": self.path})
            self.wfile.write(b"HTTP/1.0 %d -\r\nLocation: /elsewhere\r\n\r\n" % server.status)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.tries, server.status, server.is_awake = [], [], 200, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.is_awake.set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.is_awake.set()
        server.shutdown()


def test_a_notice_blocks_nothing_and_outlives_errors_and_a_restart(box, hook):
    hook.is_awake.clear()
    hook.status = 503
    first = box.submit("--notify", hook.url, "-J", "<!channel>", "exit 3")
    until(lambda: hook.tries)
    box.stoker("run", "--notify", hook.url, "true")
    hook.is_awake.set()
    until(lambda: len(hook.tries) > 1)
    box.kill("server")
    hook.status = 200
    until(lambda: len(hook.heard) == 2)
    assert [(one["job"], one["state"], one["exit_code"]) for one in hook.heard] == [
        (first, "failed", 3),
        (first + 1, "succeeded", 0),
    ]
    assert (hook.heard[0]["name"], "<" in hook.heard[0]["text"]) == ("<!channel>", False)
    assert hook.url not in box.stoker("show", first, "--json").stdout


def test_the_servers_webhook_hears_of_a_gpu_fault_and_a_budget(make_team, hook):
    team = make_team(webhook=hook.url, webhook_events="gpu_fault, budget_warning")
    rig, admin = team.worker("a").box.rig, team.admin
    admin.stoker("run", "true")
    rig.raise_xid(1, 79)
    until(lambda: hook.heard)
    pool = {"name": "p", "provider": "local", "min_machines": 1, "hourly_price": 3600}
    admin.api.request("POST", "/pools", {"settings": pool})
    until(lambda: admin.api.get("/pools/p")["spent"] > 0.5)
    admin.api.request("PUT", "/pools/p", {"settings": pool | {"budget": 0.5}})
    fault, warning = until(lambda: len(hook.heard) == 2 and hook.heard)
    assert (fault["event"], fault["worker"], fault["gpu"]) == ("gpu_fault", "a", 1)
    assert (warning["event"], warning["pool"], warning["budget"]) == ("budget_warning", "p", 0.5)


def test_a_user_can_name_only_what_is_allowed_and_no_redirect_is_followed(make_team, hook):
    team = make_team(allowed_webhooks=f"{hook.url}/lab")
    ada = team.user("ada")
    for path in ("", "/laboratory", "/lab/../x", "/lab/%2e%2e/x"):
        said = ada.stoker("submit", "--notify", hook.url + path, "true", code=2).stderr
        assert "allowed_webhooks" in said
    hook.status = 307
    ada.stoker("cancel", ada.submit("--notify", f"{hook.url}/lab/ada", "true"))
    team.server.wait_to_say("The webhook at 127.0.0.1 failed: HTTP 307")
    assert hook.tries == ["/lab/ada"]
