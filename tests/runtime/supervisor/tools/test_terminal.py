"""Tests of the terminal tool, with real shells in every kind of sandbox."""

import asyncio
import re
import tracemalloc

import pytest

from handrail_schemas import limits, tools
from tests.support.processes import processes_under, running
from tests.support.sandboxes import ALL_SANDBOXES, WITHOUT_BASH, case, sandbox_kind_fixture
from tests.support.waiting import eventually

kind = sandbox_kind_fixture(*ALL_SANDBOXES)


def notes_of(result):
    return " ".join(result.notes)


async def test_output_and_exit_code(sandbox):
    result = await sandbox.sh("echo out; echo err >&2; printf 'no newline'; (exit 7)")
    assert (result.outcome, result.exit_code) == ("done", 7)
    assert result.output == "out\nerr\nno newline"
    assert result.notes == []


@pytest.mark.parametrize(
    ("failing", "code"),
    [
        ("set -euo pipefail; false", 1),
        ("set -e; false; echo after", 1),
        ("set -e\nf() { (exit 4); echo after; }\nf\necho after", 4),
        ("set -eo pipefail; false | cat; echo after", 1),
        ("set -e; for i in 1 2; do ls /missing; echo after; done", 2),
        ("set -e; (false; echo after); echo after", 1),
        ("set -u; echo $never_set; echo after", 1),
        ("set -u\necho $never_set\necho after", 1),
        (": ${never_set:?missing}\necho after", 1),
        ("touch x\nif then fi", 2),
        ("echo 'unclosed", 2),
        ("no_such_program", 127),
    ],
)
async def test_a_failure_ends_the_command_and_not_the_shell(sandbox, kind, failing, code):
    """A plain sh uses other exit codes for its own errors, and does exit under `set -e`."""
    await sandbox.sh("cd /usr; export K=1; local_only=2")
    result = await sandbox.sh(failing)
    assert result.outcome == "done"
    assert result.exit_code in ((code, 1, 2) if kind in WITHOUT_BASH else (code,))
    assert "after" not in result.output
    kept = "" if kind in WITHOUT_BASH and "were lost" in notes_of(result) else "2"
    after = await sandbox.sh('false; echo "$PWD $K $local_only $unset"')
    assert after.output == f"/usr 1 {kept} \n"


async def test_the_last_exit_code_is_available_to_the_next_command(sandbox):
    await sandbox.sh("(exit 6)")
    assert (await sandbox.sh("echo $?")).output == "6\n"


async def test_errexit_ignores_the_same_failures_as_in_bash(sandbox):
    result = await sandbox.sh("set -e; false || echo a; if false; then :; fi; ! true; echo b")
    assert (result.output, result.exit_code) == ("a\nb\n", 0)


@pytest.mark.parametrize(
    ("command", "code"),
    [("exit 3", 3), ("exec true", 0), ("kill -9 $$", 137), ("trap '' EXIT; exit 5", 5)],
)
async def test_a_shell_that_ends_is_replaced(sandbox, command, code):
    await sandbox.sh("cd /usr; export K='a b'; hidden=1")
    result = await sandbox.sh(command)
    assert (result.outcome, result.exit_code) == ("done", code)
    assert "were lost" in notes_of(result)
    after = await sandbox.sh('pwd; echo "$K/$hidden"')
    assert (after.output, after.notes) == ("/usr\na b/\n", [])


async def test_exit_keeps_the_current_folder(sandbox):
    assert (await sandbox.sh("cd /usr/bin && echo bye && exit 0")).output == "bye\n"
    assert (await sandbox.sh("pwd")).output == "/usr/bin\n"


@pytest.mark.parametrize(
    "disruptive_command",
    [
        "PS1='x> '; PROMPT_COMMAND='echo hi'",
        "unset PROMPT_COMMAND",
        "exec >/dev/null 2>&1",
        "exec </dev/null",
        "stty raw echo",
        "alias printf=false; read() { :; }; printf() { :; }",
        "IFS=x; PATH=",
        "set -o noclobber -o vi",
        "trap - ERR USR2 EXIT",
        "TMOUT=1",
    ],
)
async def test_the_shell_survives_changes_to_its_settings(sandbox, disruptive_command):
    assert (await sandbox.sh(disruptive_command)).outcome == "done"
    result = await sandbox.sh("echo fine")
    assert (result.output, result.exit_code, result.notes) == ("fine\n", 0, [])


@pytest.mark.needs("bash")
async def test_functions_aliases_and_declarations_persist(sandbox):
    await sandbox.sh("f() { echo f; }; alias g='echo g'; declare -A map=([k]=v)")
    assert (await sandbox.sh("f; g; echo ${map[k]}")).output == "f\ng\nv\n"


async def test_a_heredoc_is_exact_to_the_byte(sandbox, workspace):
    text = "".join(f"\tline {n}! $y `z` \\n !! é\x03\x04\r\n" for n in range(500))
    assert (await sandbox.sh(f"cat > file <<'END'\n{text}END")).exit_code == 0
    assert (workspace / "file").read_bytes() == text.encode()


async def test_a_very_long_command_and_a_two_line_command_both_run(sandbox, workspace):
    await sandbox.sh(f"printf %s {'x' * 100_000} > file")
    assert (workspace / "file").read_text() == "x" * 100_000
    assert (await sandbox.sh("echo one\necho two # comment")).output == "one\ntwo\n"


@pytest.mark.needs("git")
async def test_git_uses_neither_pager_nor_editor(sandbox):
    await sandbox.sh(
        "git init -q . && git config user.name n && git config user.email n@example.com && "
        "for i in $(seq 40); do seq $i > f; git add f; git commit -qm c$i; done"
    )
    log = await sandbox.sh("git log -p")
    assert (log.outcome, log.output.count("commit ")) == ("done", 40)
    commit = await sandbox.sh("echo x > f; git commit -a")
    assert (commit.outcome, commit.exit_code) == ("done", 1)


@pytest.mark.parametrize(
    "prompting_command",
    [
        "read -p 'name? ' n; echo \"hi $n\"",
        case("python3 -c \"print('hi', input('name? '))\"", needs="python"),
        case(
            "python3 -c \"import getpass; print('hi', getpass.getpass('name? '))\"", needs="python"
        ),
        "printf 'name? '; head -n 1 | sed 's/^/hi /'",
    ],
)
@pytest.mark.parametrize("timeout", [None, 50])
async def test_a_command_that_prompts_returns_as_running_and_takes_input(
    sandbox, prompting_command, timeout
):
    asked = await sandbox.sh(prompting_command, timeout=timeout)
    assert (asked.outcome, asked.output) == ("running", "name? ")
    assert "waiting for input" in notes_of(asked)
    answered = await sandbox.sh("Ada", is_input=True)
    assert (answered.output.strip(), answered.exit_code) == ("hi Ada", 0)


@pytest.mark.needs("python")
async def test_a_repl_takes_lines_and_ctrl_d(sandbox):
    assert (await sandbox.sh("python3 -q")).outcome == "running"
    assert "42" in (await sandbox.sh("6 * 7", is_input=True)).output
    assert (await sandbox.sh("C-d", is_input=True)).exit_code == 0


async def test_ctrl_c_ends_a_prompt_and_the_rest_of_its_command(sandbox):
    await sandbox.sh("read -p 'name? ' n; echo after")
    result = await sandbox.sh("C-c", is_input=True)
    assert (result.outcome, result.exit_code) == ("done", 130)
    assert "after" not in result.output
    assert (await sandbox.sh("echo next")).output == "next\n"


async def test_a_new_command_is_refused_while_another_waits_for_input(sandbox):
    await sandbox.sh("read n; echo got $n")
    refused = await sandbox.sh("echo other")
    assert refused.outcome == "failed"
    assert "still running" in refused.output
    assert (await sandbox.sh("x", is_input=True)).output == "got x\n"


async def test_input_never_runs_as_a_command(sandbox, workspace):
    assert (await sandbox.sh("touch marker", is_input=True)).outcome == "failed"
    await sandbox.sh("read n")
    await sandbox.sh("one\ntouch marker\ntouch marker", is_input=True)
    await sandbox.sh("true")
    assert not (workspace / "marker").exists()


async def test_a_line_too_long_for_the_terminal_is_refused(sandbox):
    await sandbox.sh("read n")
    assert (await sandbox.sh("x" * 5000, is_input=True)).outcome == "failed"


async def test_a_silent_command_returns_as_running_and_can_be_waited_for(
    sandbox, workspace, monkeypatch
):
    monkeypatch.setattr(limits, "QUIET_SECONDS", 0.3)
    first = await sandbox.sh("echo one; until [ -e go ]; do sleep .05; done; echo two")
    assert first.outcome == "running"
    waited = await sandbox.sh("", is_input=True, timeout=0.1)
    assert waited.outcome == "running"
    (workspace / "go").touch()
    last = await sandbox.sh("", timeout=50)
    assert (first.output + waited.output + last.output, last.exit_code) == ("one\ntwo\n", 0)


async def test_the_end_of_an_unwatched_command_is_reported_with_the_next_result(
    sandbox, workspace, monkeypatch
):
    monkeypatch.setattr(limits, "QUIET_SECONDS", 0.2)
    await sandbox.sh("until [ -e go ]; do sleep .05; done; echo late; (exit 4)")
    monkeypatch.undo()
    (workspace / "go").touch()
    await eventually(lambda: sandbox.instance._shell.at_prompt)
    result = await sandbox.sh("echo next")
    assert result.output == "next\n"
    assert "exit code 4" in notes_of(result)
    assert "late" in notes_of(result)


@pytest.mark.needs("gnu", "setsid")
async def test_a_background_job_lives_until_the_sandbox_ends(sandbox, tmp_path):
    started = await sandbox.sh("(while :; do echo tick; sleep .2; done) & sleep 771 & echo started")
    assert "started" in started.output
    assert "next" in (await sandbox.sh("echo next")).output
    await sandbox.sh("nohup sleep 772 >/dev/null 2>&1 & disown; setsid sleep 773 &")
    await eventually(lambda: running(tmp_path, "sleep", "773"))
    await sandbox.sh("sleep 600", timeout=0.2)
    await sandbox.sh("exit")
    assert all(running(tmp_path, "sleep", seconds) for seconds in ("771", "772", "773"))
    await sandbox.instance.close()
    await eventually(lambda: not processes_under(tmp_path))


async def test_long_output_is_truncated_and_saved_in_full_to_a_file(sandbox):
    result = await sandbox.sh("seq 3000000; echo LAST")
    assert result.output.startswith("1\n2\n")
    assert result.output.endswith("3000000\nLAST\n")
    assert len(result.output) < limits.OUTPUT_CHARS + 100
    size, path = re.search(r"([\d,]+) bytes.* All of it is in (.*)\.$", notes_of(result)).groups()
    assert size == "22,888,901"
    assert (await sandbox.sh(f"sed -n 1500000p '{path}'")).output == "1500000\n"


async def test_50_mb_on_one_line_takes_bounded_memory(sandbox):
    tracemalloc.start()
    result = await sandbox.sh("head -c 50000000 /dev/zero | tr '\\0' x; echo END")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.output.endswith("xEND\n")
    assert "50,000,004 bytes" in notes_of(result)
    assert peak < 8 * limits.MIB


async def test_only_the_latest_long_outputs_are_kept(sandbox, home):
    for _ in range(limits.SAVED_OUTPUTS + 2):
        await sandbox.sh("seq 20000")
    assert len(list(home.glob("runtime/sandboxes/test/output-*"))) == limits.SAVED_OUTPUTS


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("for i in $(seq 100); do printf '\\r%3d%%' $i; done; echo", "100%\n"),
        ("printf 'a\\tb\\r\\n'", "a\tb\n"),
        ("printf '\\e[31mred\\e[0m \\e]0;title\\a\\e[2Kok\\n'", "red ok\n"),
        ("printf 'a\\0\\r\\0\\n\\0b\\0\\r\\0\\n\\0'", "a\nb\n"),  # UTF-16, as Windows saves it
        ("printf 'ab\\bc\\n'", "ac\n"),
        ("printf 'caf\\351 \\0é\\n'", "caf\ufffd é\n"),
        ("printf '\\e_0123456789abcdef done 1 0\\a'; echo x", "0123456789abcdef done 1 0x\n"),
    ],
)
async def test_output_reads_as_a_terminal_shows_it(sandbox, command, shown):
    assert (await sandbox.sh(command)).output == shown


async def test_output_is_streamed(sandbox, workspace):
    command = asyncio.create_task(sandbox.sh("echo early; until [ -e go ]; do sleep .05; done"))
    await eventually(lambda: "early" in "".join(sandbox.live))
    (workspace / "go").touch()
    assert (await command).output == "early\n"


@pytest.mark.parametrize(
    "long_command",
    [
        "sleep 600",
        'trap "" INT; sleep 600',
        'trap "" INT TERM; while :; do sleep 600; done',
        "sh -c 'trap \"\" INT; sleep 600 & sleep 600'",
        case("(setsid sleep 600 &); env -i sleep 600", needs="setsid"),
        "sleep 600 | cat",
        "x=$(sleep 600)",
    ],
)
async def test_an_interrupt_ends_the_command_with_its_children(sandbox, tmp_path, long_command):
    await sandbox.sh("kept=1")
    command = asyncio.create_task(sandbox.sh(f"echo partial; {long_command}; echo after"))
    await eventually(lambda: running(tmp_path, "sleep", "600"))
    sandbox.interrupt()
    result = await command
    assert result.outcome == "interrupted"
    assert "partial" in result.output
    assert "after" not in result.output
    assert not running(tmp_path, "sleep", "600")
    assert (await sandbox.sh("echo $kept")).output == "1\n"


async def test_a_shell_that_ignores_signals_is_replaced(sandbox):
    result = await sandbox.sh("trap '' INT USR2; while :; do :; done", timeout=0.5)
    assert result.outcome == "timeout"
    assert (await sandbox.sh("echo fine")).output == "fine\n"


@pytest.mark.parametrize(
    "command",
    [
        "sh -c 'sleep 777 & wait'",
        "sleep 777 & sleep 777",
        case("nohup sleep 777 >/dev/null & wait", needs="gnu"),
        "yes",
    ],
)
async def test_a_timeout_leaves_no_process(sandbox, tmp_path, command):
    result = await sandbox.sh(command, timeout=1)
    assert result.outcome == "timeout"
    assert not running(tmp_path, "sleep", "777")
    assert not running(tmp_path, "yes")
    assert (await sandbox.sh("echo fine")).output == "fine\n"


async def test_the_shell_survives_the_removal_of_its_current_folder(sandbox):
    await sandbox.sh("mkdir d; cd d; rmdir ../d")
    assert (await sandbox.sh("cd /usr && pwd")).output.endswith("/usr\n")


async def test_pipefail_does_not_persist_after_its_command(sandbox):
    await sandbox.sh("set -euo pipefail; true")
    assert (await sandbox.sh("seq 1000000 | head -n 1")).exit_code == 0


@pytest.mark.parametrize("command", ["", "# only a comment", "true &", "true # comment", "true \\"])
async def test_empty_commands_and_unusual_endings_succeed(sandbox, command):
    result = await sandbox.sh(command)
    assert (result.output, result.exit_code) == ("", 0)


async def test_a_prompt_past_its_timeout_is_killed_by_the_next_command(sandbox):
    assert (await sandbox.sh("read -p 'go? ' x", timeout=50)).outcome == "running"
    sandbox.instance._executors[tools.TerminalTool]._deadline -= 50
    result = await sandbox.sh("echo next")
    assert (result.output, "was killed" in notes_of(result)) == ("next\n", True)


@pytest.mark.parametrize(
    "stuck_command",
    ["sh -c 'trap \"\" INT; read x'", case("exec bash --norc --noediting", needs="bash")],
)
async def test_a_second_ctrl_c_kills_what_ignores_the_first(sandbox, stuck_command):
    await sandbox.sh(stuck_command)
    assert (await sandbox.sh("C-c", is_input=True)).outcome == "running"
    assert (await sandbox.sh("C-c", is_input=True)).outcome == "done"
    assert (await sandbox.sh("echo fine")).output == "fine\n"


async def test_the_shell_sets_none_of_handrails_own_settings(sandbox):
    assert (await sandbox.sh("env | grep ^HANDRAIL_")).output == ""


async def test_ctrl_c_does_not_break_a_shell_that_is_starting(sandbox):
    shell = sandbox.instance._shell
    for delay in range(20):
        await sandbox.sh("cd /usr; exit")
        if not await shell.wait(lambda: shell.at_prompt, delay / 5000):
            await shell.type(b"\x03")
        assert (await sandbox.sh("pwd")).output.endswith("/usr\n")


@pytest.mark.parametrize(
    "command",
    [
        "touch f; if !(false); then echo right; fi",
        "touch right\nshopt -s extglob\necho @(right|wrong)",
        "alias say=echo\nsay right",
    ],
)
@pytest.mark.needs("bash")
async def test_bash_behaves_as_at_an_interactive_prompt(sandbox, command):
    assert (await sandbox.sh(command)).output == "right\n"
