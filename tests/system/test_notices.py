"""Messages through Apprise, against servers of the test's own."""

import email
import email.policy
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller

from stoker.daemon.certificates import own_certificate
from tests.support.box import until
from tests.support.components import free_port

FAIL = "echo ValueError: bad {lr} @everyone; exit 1"
ADDRESSES = {
    "hooks.slack.com": "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
    "discord.com": f"discord://{'1' * 18}/{'t' * 68}",
    "teams.example": "workflows://teams.example:443/abc123/signature",
    "ntfy.example": "ntfys://ntfy.example/lab",
}


@pytest.fixture
def services(tmp_path):
    """A proxy that answers for every host itself, so that nothing leaves the machine."""
    certificate, key = own_certificate(tmp_path, ADDRESSES)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.wfile.write(b"HTTP/1.0 200 -\r\n\r\n")
            with tls.wrap_socket(self.connection, server_side=True) as inner:
                Handler(inner, self.client_address, proxy)

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = proxy.statuses.pop(0) if proxy.statuses else 200
            proxy.heard += [(self.headers["Host"], self.path, body)] * (status == 200)
            self.wfile.write(b"HTTP/1.0 %d -\r\nContent-Length: 2\r\n\r\nok" % status)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.heard, proxy.statuses, url = [], [], f"http://127.0.0.1:{proxy.server_port}"
        proxy.env = {"REQUESTS_CA_BUNDLE": certificate, "no_proxy": "", "NO_PROXY": ""}
        proxy.env |= dict.fromkeys(("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"), url)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def box(make_box, services):
    box = make_box(public_url="https://stoker.example")
    box.env |= services.env
    return box


def test_each_service_gets_its_own_format(box, services):
    for address in ADDRESSES.values():
        box.submit("-G0", "--sweep=lr=0.5", "-Jtrain", "--notify", address, FAIL)
    until(lambda: len(services.heard) == 4)
    heard = {host.partition(":")[0]: (path, body) for host, path, body in services.heard}
    (to_slack, slack), (to_discord, discord), (to_teams, teams), (_, ntfy) = map(
        heard.get, ADDRESSES
    )
    assert to_slack == "/services/T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
    assert to_discord.startswith(f"/api/webhooks/{'1' * 18}/ttt")
    assert to_teams.startswith("/workflows/abc123/triggers/manual/paths/invoke?")
    card = teams["attachments"][0]
    assert (teams["type"], card["content"]["type"]) == ("message", "AdaptiveCard")
    assert (ntfy["topic"], ntfy["title"].split()[-1]) == ("lab", "failed")
    texts = slack["attachments"][0]["text"], discord["content"], card["content"]["body"][-1]["text"]
    for job, text in enumerate([*texts, ntfy["message"]], 1):
        plain = text.replace("\\", "")
        for part in ("lr=0.5", "ValueError: bad 0.5", f"https://stoker.example/jobs/{job}"):
            assert part in plain
        assert "@everyone" not in plain


def test_a_sweep_gets_one_summary_unless_asked_and_a_failed_send_is_repeated(box, services):
    def titles(*flags, command="[ {lr} = 1 ] || { " + FAIL + "; }"):
        before, to = len(services.heard), ADDRESSES["ntfy.example"]
        ids = box.stoker(
            "submit", "-G0", "-Jt", "--sweep=lr=1,2,3", "--notify", to, *flags, command
        )
        box.finished(*map(int, ids.stdout.split()))
        box.stoker("run", "-G0", "-Jlast", "--notify", to, "true")
        until(lambda: services.heard[before:] and "last" in services.heard[-1][2]["title"])
        return [body["title"] for _, _, body in services.heard[before:-1]]

    services.statuses = [503]
    assert titles() == ["t: 3 jobs ended"]
    summary = services.heard[0][2]["message"]
    assert ("2 failed, 1 succeeded" in summary, "Job 3 lr=3: Exited" in summary) == (True, True)
    assert titles("--notify-on=fail", command="true {lr}") == []
    assert len(titles("--notify-on=fail", "--notify-each")) == 2
    assert len(titles("--notify-on=start,end")) == 2
    assert titles("--after=2") == ["t: 3 jobs ended"]


def test_one_that_is_refused_is_dropped_and_logged_without_its_address(box, services):
    services.statuses = [404]
    for name in ("lost", "next"):
        box.stoker("run", "-G0", "-J", name, "--notify", ADDRESSES["ntfy.example"], "echo", "a b")
    [(_, _, told)] = until(lambda: services.heard)
    assert (told["title"], "echo 'a b'" in told["message"]) == ("next succeeded", True)
    log = Path(box.home.daemon_log).read_text()
    assert ("job 1 failed: ntfy answered 404" in log, "ntfy.example" in log) == (True, False)
    assert "--notify" in box.stoker("submit", "--notify-on=fail", "true", code=2).stderr


def test_a_user_stores_a_default_and_mails_only_where_allowed(make_team):
    class Inbox(list):
        async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
            self.append((envelope.rcpt_tos, envelope.content))
            return "250 OK"

    smtp = Controller(inbox := Inbox(), hostname="127.0.0.1", port=free_port())
    smtp.start()
    mail_url = f"mailto://127.0.0.1:{smtp.port}?from=stoker@lab.example&format=text"
    team = make_team(mail_url=mail_url, allowed_webhooks="@lab.example slack://")
    ada, _ = team.user("ada"), team.worker("a")
    try:
        for address in ("ada@other.example", "json://127.0.0.1/", "slack://a/b/c?template=/x"):
            assert (
                "may not call"
                in ada.stoker("secret", "set", "NOTIFY", input=address, code=2).stderr
            )
        assert "cannot use" in ada.stoker("submit", "--notify=slack://", "true", code=2).stderr
        ada.stoker("secret", "set", "NOTIFY", input="ada@lab.example fail\n")
        ada.stoker("run", "true")
        ada.stoker("run", "--notify=none", "false", code=1)
        ada.stoker("run", "-J", "café", "echo KeyError: 7; exit 1", code=1)
        ((to, content),) = until(lambda: inbox)
    finally:
        smtp.stop()
    message = email.message_from_bytes(content, policy=email.policy.default)
    assert (to, message["Subject"]) == (["ada@lab.example"], "café failed")
    assert "KeyError: 7" in message.get_body(["plain"]).get_content()
