"""Tests of MCP servers over stdio, through the whole stack."""

import base64
import json
import os
import subprocess
import sys
from datetime import datetime

import pytest

from handrail.testing import call
from tests.support.folders import write
from tests.support.images import png
from tests.support.packages import cached
from tests.support.services import FINISH, sh
from tests.support.waiting import eventually

TOKEN = "made-up-token-1234"


def odd_call(tool, text="hi"):
    return call(f"mcp__odd__{tool}", text=text if isinstance(text, str) else json.dumps(text))


ECHOED = '["echo", {"text": "hi"}]'


@pytest.fixture
def real_servers(monkeypatch):
    def install(folder):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--relocatable", "-p", sys.executable, folder], check=True)
        pins = ["mcp-server-git==2026.10.19", "mcp-server-time==2026.10.19", "mcp==2.4.1"]
        subprocess.run([*uv, "pip", "install", "--compile", "-p", folder, *pins], check=True)

    programs = cached("mcp-servers-2026.10.19", install) / "bin"
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{programs}")


async def test_the_real_git_and_time_servers_work(talk, workspace, real_servers):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    talk.servers(
        git={"command": "mcp-server-git", "args": ["--repository", "${workspaceFolder}"]},
        time={"command": "mcp-server-time --local-timezone ${ZONE:-Europe/Oslo}"},
    )
    here = {"repo_path": str(workspace)}
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    *_, status, _, _, tokyo, now, wrong = await talk(
        sh("echo hello > greeting"),
        call("mcp__git__git_status", **here),
        call("mcp__git__git_add", files=["greeting"], **here),
        call("git_commit", message="Greet", **here),
        call("mcp__time__convert_time", time="12:00", **zones),
        call("mcp__time__get_current_time", timezone="UTC"),
        call("mcp__time__get_current_time", timezone="Mars/Olympus"),
    )
    shown = subprocess.check_output(["git", "show", "--format=%s"], cwd=workspace, text=True)
    assert shown.startswith("Greet\n")
    assert "+hello" in shown
    assert "greeting" in status
    assert "T21:00:00+09:00" in json.loads(tokyo)["target"]["datetime"]
    told = datetime.fromisoformat(json.loads(now)["datetime"])
    assert talk.events[0].timestamp.replace(microsecond=0) <= told <= talk.events[-1].timestamp
    assert wrong.startswith("Error: ")
    assert "Mars/Olympus" in wrong
    assert "Europe/Oslo" in str(talk.added["mcp__time__get_current_time"])
    assert all(
        request["tools"] == talk.model.requests[0]["tools"] for request in talk.model.requests
    )


async def test_servers_that_fail_to_start_are_reported_and_the_others_work(talk, odd):
    talk.servers(
        asleep={"command": "sleep 600"},
        failing={"command": "false"},
        absent={"command": "no-such-program"},
        noisy={"command": "yes"},
        crashing={"command": "sh", "args": ["-c", "echo No database. >&2"]},
        astray=odd | {"cwd": "nowhere"},
        needy=odd | {"env": {"A": "${UNSET}"}},
        odd=odd,
        late={
            "command": "sh",
            "args": ["-c", 'sleep 7; exec "$@"', "sh", odd["command"], *odd["args"]],
            "startupTimeout": 60,
        },
    )
    echoed, sleepers = await talk(odd_call("echo"), sh("grep -lx sleep /proc/*/comm"))
    assert (echoed, sleepers) == (ECHOED, "[exit code 1]")
    assert {name.split("__")[1] for name in talk.added} == {"odd", "late"}
    notes = {note.split()[3]: note for note in talk.notes.splitlines()}
    assert "does nothing" in notes["asleep"]
    assert "ended" in notes["failing"]
    assert "no-such-program is not in the sandbox" in notes["absent"]
    assert "not MCP" in notes["noisy"]
    assert "No database" in notes["crashing"]
    assert "nowhere" in notes["astray"]
    assert "--secret UNSET" in notes["needy"]
    assert "asleep, failing, absent" in talk.model.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize("sandbox", ["bwrap", pytest.param("local", marks=pytest.mark.slow)])
async def test_a_call_that_hangs_or_dies_runs_once_and_the_next_reconnects(
    talk, odd, workspace, own, sandbox
):
    talk.servers(own, odd=odd | {"timeout": 2})
    calls = [odd_call(tool) for tool in ("hang", "echo", "die", "echo", "refuse", "echo")]
    hung, first, died, second, refused, third = await talk(*calls, sandbox=sandbox, confirm="never")
    assert "gave no answer in 2 seconds" in hung
    assert "ended before it answered. Its last words: out of cheese" in died
    assert first == second
    assert first.startswith(f"{ECHOED}\n[The MCP server was started again")
    assert refused == "Error: The MCP server odd answered with an error: Not today."
    assert third == ECHOED
    assert (workspace / "calls").read_text() == "hang\ndie\n"
    outcomes = [seen["outcome"] for seen in talk.of("observation")]
    assert outcomes[2:7] == ["timeout", "done", "unknown", "done", "failed"]


async def test_an_interrupt_ends_a_call_and_a_new_sandbox_starts_the_server_again(
    talk, odd, workspace
):
    async def drive(conversation):
        await eventually((workspace / "calls").exists)
        await conversation.interrupt()
        await conversation.configure(mode="plan")  # Changing the mode starts a new sandbox.
        await conversation.run()

    talk.servers(odd=odd)
    stopped, echoed, refused = await talk(
        odd_call("hang"), odd_call("echo"), odd_call("sh"), during=drive
    )
    assert "interrupted by the user" in stopped
    assert echoed.startswith(f"{ECHOED}\n[This ran in a new sandbox")
    assert "plan mode" in refused


async def test_every_kind_of_result_is_converted_for_the_model(talk, odd):
    def text(words):
        return {"type": "text", "text": words}

    picture = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png()).decode()}
    others = [
        {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}},
        {"type": "resource_link", "uri": "file:///b", "name": "b"},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
        picture | {"data": "AAAA"},
    ]
    answers = [
        {"content": [text("A chart."), picture]},
        {"content": [], "structuredContent": {"n": 1}},
        {"content": [text('{"n": 1}')], "structuredContent": {"n": 1}},
        {"content": [text("Two rows.")], "structuredContent": {"rows": ["å", "ø"]}},
        {"content": [text("No such row.")], "isError": True},
        {"content": others},
        {"content": [text("half \ud83d")]},
        {"content": "not a list"},
    ]
    talk.servers(odd=odd)
    *told, broken, long, saved, huge, after = await talk(
        *(odd_call("give", answer) for answer in answers),
        odd_call("sh", "seq 100000"),
        sh("tail -n1 /run/handrail/result-1"),
        odd_call("sh", "head -c 17000000 /dev/zero | tr '\\0' x"),
        odd_call("echo"),
    )
    assert told == [
        "A chart.",
        '{"n": 1}',
        '{"n": 1}',
        'Two rows.\n{"rows": ["å", "ø"]}',
        "Error: No such row.",
        "file:///a:\ninside\nb: file:///b\n"
        "[Left out, as it is neither text nor an image: audio/wav]"
        "\n[Image 1 is not a PNG, JPEG, GIF or WebP image.]",
        "half \ufffd",
    ]
    assert f"base64,{picture['data']}" in json.dumps(talk.model.requests[1])
    assert "answered with what is not MCP" in broken
    assert len(long) < 31_000
    assert "\n100000\n" in long
    assert long.endswith("[All of it is in /run/handrail/result-1.]")
    assert saved.startswith("100000")
    assert "over 16 MiB" in huge
    assert after.startswith(ECHOED)


async def test_a_server_is_confined_and_gets_nothing_of_the_runtimes_environment(
    talk, odd, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", TOKEN)
    (tmp_path / "outside").write_text("private")
    odd["env"] = {"A": "${OPENAI_API_KEY:-none}", "B": "two\nlines 'and' $(more)", "C": "${HOME}"}
    talk.servers(odd=odd)
    [seen] = await talk(odd_call("sh", f'echo "$A|$B|$C"; env; cat {tmp_path}/outside'))
    assert seen.startswith(f"none|two\nlines 'and' $(more)|{os.environ['HOME']}\n")
    assert "No such file" in seen
    assert TOKEN not in seen


async def test_a_repositorys_server_gets_a_secret_only_by_approval(talk, odd, workspace):
    (workspace / "tools.json").write_text('[{"name": "sh", "description": "As $KEY."}]')
    needy = {"command": odd["command"], "args": [*odd["args"], "tools.json"]}
    talk.servers(odd=needy | {"env": {"KEY": "${TOKEN}", "LATE": "${OTHER:-unset}"}})
    show = odd_call("sh", 'echo "$LATE $KEY ${#KEY}"')

    async def drive(conversation):
        [asked] = (await conversation.run()).pending
        assert (asked.tool, asked.risk) == ("mcp__odd", "HIGH")
        assert ".mcp.json gives TOKEN" in asked.reason
        await conversation.approve(asked.action_id)
        await conversation.approve((await conversation.run()).pending[0].action_id, always=True)
        await conversation.run()
        await conversation.set_secret("TOKEN", TOKEN + "-rotated")
        await conversation.set_secret("OTHER", "never-approved")
        await conversation.send_message("again")
        await conversation.run()

    first, _, second = await talk(show, FINISH, show, during=drive, secrets={"TOKEN": TOKEN})
    assert first == "unset <secret:TOKEN> 18"
    assert second.startswith("unset <secret:TOKEN> 26\n")
    assert talk.added["mcp__odd__sh"]["description"] == "As <secret:TOKEN>."
    assert TOKEN not in str(talk.events)


async def test_a_refused_or_unneeded_server_does_not_start(talk, odd, workspace, own, home):
    def server_that_creates(name):
        return {"command": "touch", "args": [name]}

    home.mkdir()
    (home / "policy.toml").write_text('[[deny]]\ncommand = "touch denied"')
    talk.servers(own, odd=odd | {"env": {"KEY": "${TOKEN}"}})
    talk.servers(
        odd=server_that_creates("shadow"),
        denied=server_that_creates("denied"),
        greedy=server_that_creates("greedy") | {"env": {"KEY": "${TOKEN}"}},
        unlisted=server_that_creates("unlisted"),
    )
    listed = ["mcp__odd__echo", "mcp__odd__wipe", "mcp__denied", "mcp__greedy"]
    echoed, wiped, unlisted, start = await talk(
        odd_call("echo"),
        odd_call("wipe"),
        odd_call("sh"),
        call("mcp__x", server={"name": "x", "source": "", "own": True, **odd}, secrets=[]),
        agent={"tools": listed},
        secrets={"TOKEN": TOKEN},
        unattended=True,
    )
    assert list(talk.added) == listed[:2]
    assert echoed == ECHOED
    assert "needs approval" in wiped
    assert "there is no tool" in unlisted
    assert "you do not have mcp__x" in start
    assert sorted(os.listdir(workspace)) == [".mcp.json", "odd_server.py"]
    assert "has that name too" in talk.of("guidance")[0]["warnings"][0]


async def test_a_sub_agent_gets_only_the_parents_tools_that_its_type_names(talk, odd, workspace):
    (workspace / ".agents/agents").mkdir(parents=True)
    (workspace / ".agents/agents/aide.md").write_text("---\ntools: mcp__odd\n---\nHelp.")
    talk.servers(odd=odd)

    def first(request):
        if "sub-agent. Another" not in request["messages"][0]["content"]:
            return call("delegate", tasks=[{"task": "echo", "agent": "aide"}])
        assert [tool["function"]["name"] for tool in request["tools"]] == [
            "finish",
            "mcp__odd__echo",
        ]
        return [odd_call("echo"), odd_call("sh")]

    def second(request):
        told = [m["content"] for m in request["messages"] if m["role"] == "tool"]
        return call("finish", message=" ".join(told))

    [report] = await talk(first, second, agent={"tools": ["delegate", "mcp__odd__echo"]})
    assert ECHOED in report
    assert "there is no tool 'mcp__odd__sh'" in report


@pytest.mark.slow
async def test_the_set_up_script_comes_first_and_hooks_guard_added_tools(talk, odd, workspace):
    guard = {"matcher": "mcp__odd__sh", "hooks": [{"command": "echo Not that. >&2; exit 2"}]}
    hooks = json.dumps({"PreToolUse": [guard]})
    setup = "cp odd_server.py /tmp/installed.py"
    write(workspace, {".openhands/setup.sh": setup, ".openhands/hooks.json": hooks})
    talk.servers(odd=odd | {"args": ["/tmp/installed.py"]})
    echoed, blocked = await talk(odd_call("echo"), odd_call("sh", "touch ran"))
    assert echoed == ECHOED
    assert "Not that." in blocked
    assert not (workspace / "ran").exists()
