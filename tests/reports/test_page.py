import html
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import otree_cli

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture
def server():
    """A loopback server's address, and the paths that it has been asked for."""
    asked = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{http_server.server_port}", asked
        http_server.shutdown()


def rendered(path):
    """The page's elements, once the browser has loaded it and run what it would."""
    flags = (
        "--headless --no-sandbox --disable-gpu --disable-background-networking --no-proxy-server --dump-dom"
    )
    no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    command = [BROWSER, *flags.split(), no_names, f"--user-data-dir={path.parent / 'profile'}", path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
@pytest.mark.slow
def test_the_page_loads_nothing_and_markup_stays_text(campaign, server, tmp_path):
    address, asked = server
    action = f'<img src="{address}/action">'
    city = f"</td><script src='{address}/city'></script>"
    column = f"<link rel=stylesheet href={address}/column>"
    outcome = "<b>sold</b>"
    log = campaign.drop(columns="best").replace({"call": action, "Oslo": city})
    log = log.rename(columns={"age": column, "reward": outcome})
    otree_cli.fit(
        log,
        algo="rule",
        reward=outcome,
        propensity="uniform",
        action_cost={action: 0.1, "letter": 0.2},
        report="page.html",
    )
    # Without its content security policy, the page must be safe by escaping alone.
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    bare, removed = re.subn(
        r'<meta http-equiv="Content-Security-Policy" content="default-src .none.*?>', "", page
    )
    assert removed == 1
    # The last image shows that the server does hear of what a page loads.
    (tmp_path / "bare.html").write_text(f'{bare}<img src="{address}/control">', encoding="utf-8")
    elements = rendered(tmp_path / "bare.html")
    assert asked == ["/control"]
    assert re.findall(r'<(?:script|b)\b|<[^>]* (?:src|href)="([^"]*)"', elements) == [
        "data:,",
        f"{address}/control",
    ]
    assert not re.search(r"url\(|@import", page)
    text = html.unescape(re.sub("<[^>]*>", "", elements))
    assert [label for label in (action, city, column, outcome) if label not in text] == []
    assert all(title in text for title in ("What a budget buys", "Who gets each action", "The rule"))


def test_a_page_without_a_verdict_warns_and_shows_no_effects(otree, log, tmp_path):
    log.assign(paid=log.reward).to_csv("log.csv", index=False)
    otree("fit log.csv --algo rule --out rule.otree --report page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "cannot support a conclusion" in page
    assert "Warning." in page
    assert "Who gets each action" not in page


def test_evaluate_writes_a_page_and_never_over_its_input(otree, log, tmp_path):
    log.assign(plan="mail").to_csv("log.csv", index=False)
    otree("evaluate log.csv --decisions plan --report page.html")
    assert "What each action does" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert ".html" in otree("evaluate log.csv --decisions plan --report log.csv", code=2).stderr
