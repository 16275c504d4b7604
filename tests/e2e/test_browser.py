"""Tests of the browser tool through the bus, with a scripted model."""

import asyncio
import sys
from io import BytesIO

import pytest
from aiohttp import web
from PIL import Image

from handrail.testing import call
from tests.support.accessibility_tree import parse_page
from tests.support.bus import read_events, wait_until_idle
from tests.support.chromium import path_with_chromium
from tests.support.docs import examples
from tests.support.services import (
    FINISH,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)

FORM = """<title>Sign up</title><form method=post><label>Name <input name=name></label>
<label>Plan <select name=plan><option>Free<option>Team</select></label><button>Join</button>"""
APP = f"""
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

class App(BaseHTTPRequestHandler):
    def do_GET(self, page={FORM!r}):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n<!doctype html>" + page.encode())

    def do_POST(self):
        with open("joined", "wb") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET("<body bgcolor=#ccffcc><h1>Welcome</h1>")

server = ThreadingTCPServer(("127.0.0.1", 8000), App)
open("ready", "w").close()
server.serve_forever()
"""


@pytest.fixture(autouse=True)
def _chromium(monkeypatch):
    monkeypatch.setenv("PATH", path_with_chromium())


def browse(*actions):
    return call("browser", code="\n".join(actions))


def first_page(request):
    """Return the first page that the model was shown."""
    results = [str(each["content"]) for each in request["messages"] if each["role"] == "tool"]
    return parse_page(next(each for each in results if each.startswith("Tab 0")))


def submit_form(*first):
    def step(request):
        page = first_page(request)
        return browse(
            *first,
            f"fill({page.one('textbox', 'Name')}, 'Ada')",
            f"select_option({page.one('combobox', 'Plan')}, 'Team')",
            f"click({page.one('button', 'Join')})",
        )

    return step


async def test_the_agent_starts_a_server_and_fills_in_its_form(cli, log, workspace):
    model = cli.script(
        call("file_editor", command="create", path="app.py", file_text=APP),
        sh(f"{sys.executable} app.py 2>app.log & until [ -e ready ]; do sleep .05; done"),
        browse("goto('localhost:8000')"),
        browse(examples("py actions")[0][1]),
        FINISH,
    )
    events = await asyncio.to_thread(cli.events, "run", "Try the form.")
    assert (workspace / "joined").read_text() == "name=Ada&plan=Team"
    risks = [each["payload"]["risk"] for each in events if each["kind"] == "verdict"]
    assert risks[2:4] == ["LOW", "MEDIUM"]

    form, seen = [each for each in events if each["kind"] == "observation"][2:4]
    assert form["payload"]["output"] + "\n" == examples("text page")[0][1]
    assert 'heading "Welcome"' in seen["payload"]["output"]
    [blob] = seen["artifact_refs"]
    picture = Image.open(BytesIO(await log.blobs.get(blob)))
    assert (picture.size, picture.getpixel((640, 600))[:3]) == ((1280, 720), (0xCC, 0xFF, 0xCC))
    # The heading is drawn in dark pixels.
    assert picture.convert("L").crop((0, 0, 200, 80)).getextrema()[0] < 50
    assert str(model.requests[-1]).count("data:image/png;base64,") == 2


@pytest.fixture
async def outside():
    """A site outside the sandbox. It is not on 127.0.0.1, which is the sandbox's own address."""
    posts = []

    async def serve(request):
        if request.method == "POST":
            posts.append(await request.text())
        popup = "<script>window.open().document.write('<button>Pay</button>')</script>"
        return web.Response(
            text=popup if request.path == "/popup" else FORM, content_type="text/html"
        )

    await (runner := web.ServerRunner(web.Server(serve), shutdown_timeout=0.1)).setup()
    await web.TCPSite(runner, "127.0.0.2", 0).start()
    yield f"127.0.0.2:{runner.addresses[0][1]}", posts
    await runner.cleanup()


@pytest.mark.parametrize("confirm", ["never", pytest.param("risky", marks=pytest.mark.slow)])
async def test_external_sites_are_reached_only_as_the_policy_allows(
    log, workspace, outside, confirm
):
    host, posts = outside
    other = host.replace(".2:", ".3:")
    script = [
        browse(f"goto('http://{host}')"),
        submit_form(),
        submit_form("on_site('127.0.0.2')"),
        browse(f"goto('http://{other}')"),
        browse(f"goto('https://{other}')"),
        FINISH,
    ]
    settings = {"allow_hosts": [host], "confirm": confirm, "unattended": True}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
    _, unnamed, named, plain, secure = tool_results(model)
    assert "127.0.0.2 is an outside site. To act on it, begin with on_site(" in unnamed
    assert posts == ["name=Ada&plan=Team"] * (confirm == "never")
    assert ("this needs approval (the browser acts on" in named) == (confirm == "risky")
    assert "it is not an allowed host" in plain
    assert "the sandbox's network policy refused the host" in secure
    # Chromium made no requests of its own, such as for updates or about the form.
    hosts = {each["host"] for each in payloads(await read_events(log, id), "connection")}
    assert hosts == {"127.0.0.2", "127.0.0.3"}


async def test_acting_on_an_external_site_always_requires_on_site(log, workspace, outside):
    host, posts = outside
    (workspace / "a.html").write_text(f"<iframe src=http://{host} width=900></iframe>")
    serve = f"{sys.executable} -um http.server -b 127.0.0.1 >log 2>&1 &"
    input_actions = [browse("mouse_click(50, 30)"), browse(*["keyboard_press('Tab')"] * 3)]
    script = [
        sh(f"{serve} until grep -qs Serving log; do sleep .05; done"),
        browse("goto('localhost:8000/a.html')"),
        submit_form(),
        *input_actions,
        browse(f"goto('file://{workspace}/a.html')", "mouse_click(50, 30)"),
        input_actions[1],
        browse(f"goto('http://{host}')", "reload()"),
        browse(f"goto('http://{host}/popup')", "mouse_click(20, 15)"),
        FINISH,
    ]
    settings = {"allow_hosts": [host], "confirm": "never", "stuck_detection": False}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
    said = tool_results(model)[2:]
    assert (["127.0.0.2 is an outside site" in each for each in said], posts) == ([True] * 7, [])
    assert "cannot be read here" in said[3]
    assert "(current): about:blank" in said[-1]
