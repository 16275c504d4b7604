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


def stub_call(tool, text="hi"):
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


async def test_the_real_git_and_time_servers_work(scripted_run, workspace, real_servers):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    scripted_run.write_servers(
        git={"command": "mcp-server-git", "args": ["--repository", "${workspaceFolder}"]},
        time={"command": "mcp-server-time --local-timezone ${ZONE:-Europe/Oslo}"},
    )
    here = {"repo_path": str(workspace)}
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    *_, status, _, _, tokyo, now, wrong = await scripted_run(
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
    assert (
        scripted_run.events[0].timestamp.replace(microsecond=0)
        <= told
        <= scripted_run.events[-1].timestamp
    )
    assert wrong.startswith("Error: ")
    assert "Mars/Olympus" in wrong
    assert "Europe/Oslo" in str(scripted_run.added_tools["mcp__time__get_current_time"])
    assert all(
        request["tools"] == scripted_run.model.requests[0]["tools"]
        for request in scripted_run.model.requests
    )


async def test_servers_that_fail_to_start_are_reported_and_the_others_work(
    scripted_run, stub_server
):
    scripted_run.write_servers(
        asleep={"command": "sleep 600"},
        failing={"command": "false"},
        absent={"command": "no-such-program"},
        noisy={"command": "yes"},
        crashing={"command": "sh", "args": ["-c", "echo No database. >&2"]},
        astray=stub_server | {"cwd": "nowhere"},
        needy=stub_server | {"env": {"A": "${UNSET}"}},
        odd=stub_server,
        late={
            "command": "sh",
            "args": [
                "-c",
                'sleep 7; exec "$@"',
                "sh",
                stub_server["command"],
                *stub_server["args"],
            ],
            "startupTimeout": 60,
        },
    )
    echoed, sleepers = await scripted_run(stub_call("echo"), sh("grep -lx sleep /proc/*/comm"))
    assert (echoed, sleepers) == (ECHOED, "[exit code 1]")
    assert {name.split("__")[1] for name in scripted_run.added_tools} == {"odd", "late"}
    notes = {note.split()[3]: note for note in scripted_run.notes.splitlines()}
    assert "does nothing" in notes["asleep"]
    assert "ended" in notes["failing"]
    assert "no-such-program is not in the sandbox" in notes["absent"]
    assert "not MCP" in notes["noisy"]
    assert "No database" in notes["crashing"]
    assert "nowhere" in notes["astray"]
    assert "--secret UNSET" in notes["needy"]
    assert "asleep, failing, absent" in scripted_run.model.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize("sandbox", ["bwrap", pytest.param("local", marks=pytest.mark.slow)])
async def test_a_call_that_hangs_or_dies_runs_once_and_the_next_reconnects(
    scripted_run, stub_server, workspace, user_config_home, sandbox
):
    scripted_run.write_servers(user_config_home, odd=stub_server | {"timeout": 2})
    calls = [stub_call(tool) for tool in ("hang", "echo", "die", "echo", "refuse", "echo")]
    hung, first, died, second, refused, third = await scripted_run(
        *calls, sandbox=sandbox, confirm="never"
    )
    assert "gave no answer in 2 seconds" in hung
    assert "ended before it answered. Its last words: out of cheese" in died
    assert first == second
    assert first.startswith(f"{ECHOED}\n[The MCP server was started again")
    assert refused == "Error: The MCP server odd answered with an error: Not today."
    assert third == ECHOED
    assert (workspace / "calls").read_text() == "hang\ndie\n"
    outcomes = [seen["outcome"] for seen in scripted_run.payloads("observation")]
    assert outcomes[2:7] == ["timeout", "done", "unknown", "done", "failed"]


async def test_an_interrupt_ends_a_call_and_a_new_sandbox_starts_the_server_again(
    scripted_run, stub_server, workspace
):
    async def drive(conversation):
        await eventually((workspace / "calls").exists)
        await conversation.interrupt()
        await conversation.configure(mode="plan")  # Changing the mode starts a new sandbox.
        await conversation.run()

    scripted_run.write_servers(odd=stub_server)
    stopped, echoed, refused = await scripted_run(
        stub_call("hang"), stub_call("echo"), stub_call("sh"), during=drive
    )
    assert "interrupted by the user" in stopped
    assert echoed.startswith(f"{ECHOED}\n[This ran in a new sandbox")
    assert "plan mode" in refused


async def test_every_kind_of_result_is_converted_for_the_model(scripted_run, stub_server):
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
    scripted_run.write_servers(odd=stub_server)
    *told, broken, long, saved, huge, after = await scripted_run(
        *(stub_call("give", answer) for answer in answers),
        stub_call("sh", "seq 100000"),
        sh("tail -n1 /run/handrail/result-1"),
        stub_call("sh", "head -c 17000000 /dev/zero | tr '\\0' x"),
        stub_call("echo"),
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
    assert f"base64,{picture['data']}" in json.dumps(scripted_run.model.requests[1])
    assert "answered with what is not MCP" in broken
    assert len(long) < 31_000
    assert "\n100000\n" in long
    assert long.endswith("[All of it is in /run/handrail/result-1.]")
    assert saved.startswith("100000")
    assert "over 16 MiB" in huge
    assert after.startswith(ECHOED)


async def test_a_server_is_confined_and_gets_nothing_of_the_runtimes_environment(
    scripted_run, stub_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", TOKEN)
    (tmp_path / "outside").write_text("private")
    stub_server["env"] = {
        "A": "${OPENAI_API_KEY:-none}",
        "B": "two\nlines 'and' $(more)",
        "C": "${HOME}",
    }
    scripted_run.write_servers(odd=stub_server)
    [seen] = await scripted_run(stub_call("sh", f'echo "$A|$B|$C"; env; cat {tmp_path}/outside'))
    assert seen.startswith(f"none|two\nlines 'and' $(more)|{os.environ['HOME']}\n")
    assert "No such file" in seen
    assert TOKEN not in seen


async def test_a_repositorys_server_gets_a_secret_only_by_approval(
    scripted_run, stub_server, workspace
):
    (workspace / "tools.json").write_text('[{"name": "sh", "description": "As $KEY."}]')
    needy = {"command": stub_server["command"], "args": [*stub_server["args"], "tools.json"]}
    scripted_run.write_servers(odd=needy | {"env": {"KEY": "${TOKEN}", "LATE": "${OTHER:-unset}"}})
    show = stub_call("sh", 'echo "$LATE $KEY ${#KEY}"')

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

    first, _, second = await scripted_run(
        show, FINISH, show, during=drive, secrets={"TOKEN": TOKEN}
    )
    assert first == "unset <secret:TOKEN> 18"
    assert second.startswith("unset <secret:TOKEN> 26\n")
    assert scripted_run.added_tools["mcp__odd__sh"]["description"] == "As <secret:TOKEN>."
    assert TOKEN not in str(scripted_run.events)


async def test_a_refused_or_unneeded_server_does_not_start(
    scripted_run, stub_server, workspace, user_config_home, home
):
    def server_that_creates(name):
        return {"command": "touch", "args": [name]}

    home.mkdir()
    (home / "policy.toml").write_text('[[deny]]\ncommand = "touch denied"')
    scripted_run.write_servers(user_config_home, odd=stub_server | {"env": {"KEY": "${TOKEN}"}})
    scripted_run.write_servers(
        odd=server_that_creates("shadow"),
        denied=server_that_creates("denied"),
        greedy=server_that_creates("greedy") | {"env": {"KEY": "${TOKEN}"}},
        unlisted=server_that_creates("unlisted"),
    )
    listed = ["mcp__odd__echo", "mcp__odd__wipe", "mcp__denied", "mcp__greedy"]
    echoed, wiped, unlisted, start = await scripted_run(
        stub_call("echo"),
        stub_call("wipe"),
        stub_call("sh"),
        call("mcp__x", server={"name": "x", "source": "", "own": True, **stub_server}, secrets=[]),
        agent={"tools": listed},
        secrets={"TOKEN": TOKEN},
        unattended=True,
    )
    assert list(scripted_run.added_tools) == listed[:2]
    assert echoed == ECHOED
    assert "needs approval" in wiped
    assert "there is no tool" in unlisted
    assert "you do not have mcp__x" in start
    assert sorted(os.listdir(workspace)) == [".mcp.json", "odd_server.py"]
    assert "has that name too" in scripted_run.payloads("guidance")[0]["warnings"][0]


async def test_a_sub_agent_gets_only_the_parents_tools_that_its_type_names(
    scripted_run, stub_server, workspace
):
    (workspace / ".agents/agents").mkdir(parents=True)
    (workspace / ".agents/agents/aide.md").write_text("---\ntools: mcp__odd\n---\nHelp.")
    scripted_run.write_servers(odd=stub_server)

    def first(request):
        if "sub-agent. Another" not in request["messages"][0]["content"]:
            return call("delegate", tasks=[{"task": "echo", "agent": "aide"}])
        assert [tool["function"]["name"] for tool in request["tools"]] == [
            "finish",
            "mcp__odd__echo",
        ]
        return [stub_call("echo"), stub_call("sh")]

    def second(request):
        told = [m["content"] for m in request["messages"] if m["role"] == "tool"]
        return call("finish", message=" ".join(told))

    [report] = await scripted_run(first, second, agent={"tools": ["delegate", "mcp__odd__echo"]})
    assert ECHOED in report
    assert "there is no tool 'mcp__odd__sh'" in report


@pytest.mark.slow
async def test_the_set_up_script_comes_first_and_hooks_guard_added_tools(
    scripted_run, stub_server, workspace
):
    guard = {"matcher": "mcp__odd__sh", "hooks": [{"command": "echo Not that. >&2; exit 2"}]}
    hooks = json.dumps({"PreToolUse": [guard]})
    setup = "cp odd_server.py /tmp/installed.py"
    write(workspace, {".openhands/setup.sh": setup, ".openhands/hooks.json": hooks})
    scripted_run.write_servers(odd=stub_server | {"args": ["/tmp/installed.py"]})
    echoed, blocked = await scripted_run(stub_call("echo"), stub_call("sh", "touch ran"))
    assert echoed == ECHOED
    assert "Not that." in blocked
    assert not (workspace / "ran").exists()
