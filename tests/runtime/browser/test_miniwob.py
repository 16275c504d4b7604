"""Tests that solve MiniWoB++ pages through the browser tool, scored by each page's reward.

The pages are as published, except for a seed, a longer time limit, and the raw reward in the title.
The slow tests use random seeds. A failure prints its seed. Set MINIWOB_SEED to replay it.
"""

import hashlib
import os
import re
import secrets
import subprocess
import sys
import zipfile

import pytest

from tests.runtime.browser.policies import POLICIES
from tests.support.packages import cached

pytestmark = [pytest.mark.e2e, pytest.mark.asyncio(loop_scope="module")]

SHA256 = "297006e84219d56ad037e843527ed773a4a82509dc43b6031ec4a3ad3e3e61d9"
IN_CI = ("login-user", "click-menu", "drag-box", "email-inbox-delete", "use-autocomplete")
SEED_IN_CI = "13e7364553f53cc6"
EPISODES = 3
MAX_CALLS = 60
SCORING_SCRIPT = """
{
  const {startEpisodeReal, endEpisode} = core
  core.startEpisodeReal = () => {
    Math.seedrandom(core.QueryString.seed)
    core.EPISODE_MAX_TIME = 600000
    startEpisodeReal()
  }
  core.endEpisode = (...outcome) => {
    endEpisode(...outcome)
    document.title = `reward ${WOB_RAW_REWARD_GLOBAL}`
  }
}
"""


@pytest.fixture(scope="module")
def pages(shared_browser):
    def fetch(folder):
        pip = [sys.executable, "-m", "pip", "-qq", "download", "--no-deps", "-d", folder]
        subprocess.run([*pip, "miniwob==1.1.0"], check=True)

    [wheel] = cached("miniwob", fetch).iterdir()
    assert hashlib.sha256(wheel.read_bytes()).hexdigest() == SHA256
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(
            shared_browser.workspace, [n for n in archive.namelist() if "/html/" in n]
        )
    with (shared_browser.workspace / "miniwob/html/core/core.js").open("a") as core:
        core.write(SCORING_SCRIPT)
    return f"{shared_browser.url}/miniwob/html/miniwob"


async def reward(browser, pages, kind, policy, seed=None):
    seed = os.environ.get("MINIWOB_SEED") or seed or secrets.token_hex(8)
    print(f"MINIWOB_SEED={seed}")
    page = await browser(f"goto('{pages}/{kind}.html?seed={seed}')")
    page = await browser(f"click({page.one(name='START')})")
    player, page = policy(page.one("text").name, page), None
    for _ in range(MAX_CALLS):
        page = await browser(player.send(page))
        if ended := re.match(r'Tab 0 .* "reward (.*)"', browser.output):
            return float(ended[1])
    return None


@pytest.mark.parametrize("kind", IN_CI)
async def test_scripted_policies_solve_a_few_task_kinds(browser, pages, kind):
    assert await reward(browser, pages, kind, POLICIES[kind], SEED_IN_CI) == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", POLICIES)
async def test_scripted_policies_solve_every_task_kind(browser, pages, kind):
    for _ in range(EPISODES):
        assert await reward(browser, pages, kind, POLICIES[kind]) == 1


async def test_a_wrong_answer_is_not_rewarded(browser, pages):
    def careless(task, page):
        yield f"click({page.one('button', 'Login')})"

    assert await reward(browser, pages, "login-user", careless) == -1
