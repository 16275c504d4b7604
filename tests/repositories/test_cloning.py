"""Tests of cloning a repository from a real git server that requires a login."""

import json
import threading
from base64 import b64encode
from contextlib import asynccontextmanager, suppress

import psutil
import pytest

from handrail_schemas.events.snapshots import NO_FILES
from tests.support.bus import append_event, wait_until_idle
from tests.support.folders import git, repository, write
from tests.support.gateway import request_api, run_gateway
from tests.support.git_server import TOKEN, git_server
from tests.support.processes import kill, named, processes_under
from tests.support.projects import HOOKS, give_secret, hooks, wait_for_outcome
from tests.support.sandboxes import on_sandboxes
from tests.support.services import FINISH, WORKERS, run_services, scripted_conversation, sh
from tests.support.waiting import WAIT_SECONDS, eventually

TOKEN_ENCODINGS = [TOKEN.encode(), b64encode(f"x-access-token:{TOKEN}".encode())]


@pytest.fixture
def server(tmp_path):
    repository(project := tmp_path / "served" / "project", {"README": "first"})
    git(project, "checkout", "-qb", "next")
    files = {"AGENTS.md": "Be brief.", ".openhands/setup.sh": "export READY=yes"}
    files[".handrail/policy.toml"] = '[[deny]]\ncommand = "make"'
    write(project, files | {HOOKS: hooks(PreToolUse="! grep -q danger")})
    git(project, "add", "-A"), git(project, "commit", "-qm", "Second"), git(project, "switch", "-")
    with git_server(project.parent) as server:
        yield server


@asynccontextmanager
async def conversation_with_clone(log, server, *script, token=TOKEN, path="project", **settings):
    settings |= {"repo": f"{server.url}/{path}", "upload": await log.blobs.put(NO_FILES)}
    async with scripted_conversation(
        log, "/workspace", script, hooks=True, guidance=True, **settings
    ) as given:
        if token:
            await give_secret(log, given[0], "REPO_TOKEN", token)
        yield given


async def test_a_branch_is_cloned_and_the_token_is_left_nowhere(log, server, tmp_path, home):
    arguments = []

    def record_command_lines():
        for process in processes_under(tmp_path):
            with suppress(psutil.Error):
                arguments.append(" ".join(process.cmdline()))

    server.on_fetch = record_command_lines
    commands = [
        "git branch --show-current; echo $READY; git status --short",
        "touch danger",
        "make",
        'echo "<$REPO_TOKEN>"; cat /proc/*/environ .git/config 2>&1 | grep -ac "secret:\\|tok-"',
        "no_proxy= NO_PROXY= git ls-remote origin",
    ]
    script = [list(map(sh, commands)), FINISH]
    async with (
        conversation_with_clone(log, server, *script, branch="next", confirm="never") as given,
        run_services(log),
    ):
        run = await wait_for_outcome(log, *given)

    assert run.results[0] == "next\nyes\n[exit code 0]"
    assert ["Not run" in result for result in run.results[1:3]] == [True, True]
    assert run.results[3] == "<>\n0\n[exit code 1]"
    assert "Couldn't connect" in run.results[4] or "Failed to connect" in run.results[4]
    assert "Be brief." in run.model.requests[0]["messages"][0]["content"]
    assert "REPO_TOKEN" not in json.dumps(run.model.requests[0])
    assert run.state.files.first == run.state.files.snapshot != run.state.created.upload
    assert not run.state.files.first_is_late

    assert f"x-access-token:{TOKEN}" in server.logins
    assert any("remote-http" in each for each in arguments)
    stored = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert any(b"Be brief." in each for each in stored)
    for data in [*stored, *map(str.encode, arguments)]:
        assert not any(form in data for form in TOKEN_ENCODINGS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"token": None}, "asks for a login. Give a token with --secret REPO_TOKEN."),
        ({"path": "nothing"}, "nothing/' not found."),
        ({"branch": "none"}, "Remote branch none not found"),
    ],
)
async def test_a_failed_clone_reports_its_cause(log, server, options, cause):
    async with (
        conversation_with_clone(log, server, **options) as (conversation, model),
        run_services(log),
    ):
        failure = (await wait_until_idle(log, conversation)).failure
    assert (failure.code, model.requests) == ("repository", [])
    assert cause in failure.message


@on_sandboxes("bwrap", "docker:debian")
@pytest.mark.usefixtures("use_sandbox")
async def test_a_wrong_token_can_be_corrected(log, server):
    script = [sh("cat README; touch new"), FINISH]
    async with (
        conversation_with_clone(log, server, *script, token="wrong-token", mode="plan") as given,
        run_services(log),
    ):
        assert "refused the token" in (await wait_until_idle(log, given[0])).failure.message
        await give_secret(log, given[0], "REPO_TOKEN", f"someone:{TOKEN}")
        await append_event(log, given[0], "user.resume")
        [result] = (await wait_for_outcome(log, *given)).results
    assert f"someone:{TOKEN}" in server.logins
    assert result.startswith("first")
    assert "Read-only" in result


async def test_the_token_does_not_follow_a_redirect_to_another_origin(log, server):
    with git_server(server.root) as other:
        server.moved_to = other.url
        async with (
            conversation_with_clone(log, server, allow_hosts=[other.host]) as given,
            run_services(log),
        ):
            assert (await wait_until_idle(log, given[0])).failure.code == "repository"
    assert set(other.logins) == {""}


async def test_an_interrupted_clone_is_repeated(log, server, tmp_path):
    fetching, killed = threading.Event(), threading.Event()
    server.on_fetch = lambda: (fetching.set(), killed.wait(WAIT_SECONDS))
    async with (
        conversation_with_clone(log, server, sh("ls -A"), FINISH) as given,
        run_services(log),
    ):
        await eventually(fetching.is_set)
        kill(named(tmp_path, "bwrap"))
        killed.set()
        run = await wait_for_outcome(log, *given)
    assert (run.moments, run.results) == (["clone"] * 2, [".git  README\n[exit code 0]"])


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ("", "127.0.0.1 is private, and must be allowed by name."),
        ('network = "off"', "the operator's policy does not let it reach 127.0.0.1"),
        ('[[deny]]\nhost = "127.0.0.1"', "the policy forbids it"),
        ('[[allow]]\nhost = "HOST"', None),
    ],
)
async def test_a_served_runtime_reaches_only_what_its_operator_allows(
    log, server, tmp_path, policy, cause
):
    (path := tmp_path / "policy.toml").write_text(policy.replace("HOST", server.host))
    async with run_gateway(
        *WORKERS, policy=path, model="openai/none", base_url=server.url
    ) as served:
        body = {"task": "task", "repo": f"{server.url}/project", "secrets": {"REPO_TOKEN": TOKEN}}
        _, created = await request_api(served.client("key"), "POST", "conversations", json=body)
        failure = (await wait_until_idle(log, created["id"])).failure
    assert (failure.code == "repository", bool(server.logins)) == (bool(cause), not cause)
    assert cause is None or cause in failure.message


async def test_the_gateway_refuses_a_repository_that_is_a_path_or_has_url_credentials(bus, server):
    wrong = [
        str(server.root),
        f"file://{server.root}",
        "ext::sh",
        f"http://{TOKEN}@{server.host}/a",
    ]
    bodies = [{"repo": each} for each in wrong] + [{"branch": "next"}]
    bodies += [
        {"repo": f"{server.url}/a"} | more for more in ({"branch": "-x"}, {"workspace": "/"})
    ]
    async with run_gateway() as served:
        for body in bodies:
            status, answer = await request_api(
                served.client("key"), "POST", "conversations", json=body
            )
            assert (status in (400, 422), TOKEN in str(answer)) == (True, False)
