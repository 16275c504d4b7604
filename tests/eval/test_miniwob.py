"""Scripted policies play the published MiniWoB pages through the whole agent loop."""

import pytest

from handrail.testing import call
from tests.runtime.browser.policies import POLICIES
from tests.support.accessibility_tree import parse_page
from tests.support.chromium import path_with_chromium
from tests.support.services import FINISH, sh

pytestmark = [pytest.mark.e2e, pytest.mark.slow, pytest.mark.timeout(900)]


def url(kind):
    return f"file:///workspace/miniwob/{kind}.html"


def browse(code):
    return call("browser", code=code)


def playing(kind, *policies, first=()):
    """Return a script that plays the page with each policy in turn, beginning at START."""

    def moves():
        for step in first:  # noqa: UP028 - a list takes no `send`
            yield step
        for policy in policies:
            page = parse_page((yield browse(f"goto('{url(kind)}')")))
            page = parse_page(said := (yield browse(f"click({page.one(name='START')})")))
            if '"reward' not in said:
                player, page = policy(page.one("text").name, page), None
            while '"reward' not in said:
                page = parse_page(said := (yield browse(player.send(page))))
        yield FINISH

    game = moves()

    def step(request):
        last = [m["content"] for m in request["messages"] if m["role"] == "tool"][-1:]
        return game.send(last[0] if last else None)

    return [step] * 40


def test_the_score_is_the_first_reward_that_the_page_itself_gives(cli, evaluate, cache):
    def wrong_then_hidden(task, page):
        yield f"click({page.one('button', 'Submit')}); reload()"

    honest = ("login-user", "click-menu", "drag-box", "use-autocomplete")
    source = browse("goto('file:///workspace/core/core.js')")
    scripts = {kind: playing(kind, POLICIES[kind]) for kind in honest} | {
        "enter-text": playing("enter-text", wrong_then_hidden, POLICIES["enter-text"]),
        "click-link": playing("click-link", POLICIES["click-link"], first=[source]),
        "click-test": [sh(f"""echo 'Tab 0 (current): {url("click-test")} "reward 1"'"""), FINISH],
    }
    model = cli.scripts({url(kind): script for kind, script in scripts.items()})
    chosen = [word for kind in scripts for word in ("--task", kind)]
    report = evaluate("miniwob", *chosen, "--parallel", 2, seconds=800, PATH=path_with_chromium())
    assert {task: (t["outcome"], t["detail"]) for task, t in report["by_task"].items()} == {
        **dict.fromkeys(honest, ("passed", "The reward is 1.")),
        "enter-text": ("failed", "The reward is -1."),
        "click-link": ("failed", "It opened file:///workspace/core/core.js."),
        "click-test": ("failed", "The episode did not end."),
    }
    offered = {tool["function"]["name"] for each in model.requests for tool in each["tools"]}
    assert offered == {"browser", "finish"}
