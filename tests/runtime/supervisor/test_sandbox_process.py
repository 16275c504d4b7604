"""Tests of long-lived processes that run in a sandbox beside the shell."""

import pytest

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.processes.sandbox_process import SandboxProcess
from tests.support.sandboxes import ALL_SANDBOXES, sandbox_kind_fixture
from tests.support.waiting import eventually

kind = sandbox_kind_fixture(*ALL_SANDBOXES)


async def test_a_sandbox_process_exchanges_messages_alongside_the_shell(sandbox):
    script = 'echo "$K $1" >&2; while read -r line; do echo "<$line>"; done'
    context = sandbox.instance._context
    process = await SandboxProcess.start(context, ["sh", "-c", script, "sh", "a 'b"], {"K": "$x"})
    process.write(b"one\n")
    assert await process.stdout.readline() == b"<one>\n"
    assert (await sandbox.sh("echo ${K-unset}")).output.strip() == "unset"
    await eventually(lambda: process.stderr == b"$x a 'b\n")
    process.end_input()
    assert await process.stdout.read() == b""
    await process.close()


async def test_a_missing_program_is_reported_and_a_hung_process_is_ended(sandbox):
    context = sandbox.instance._context
    with pytest.raises(ToolExecutionError, match="nonesuch is not installed"):
        await SandboxProcess.start(context, ["nonesuch"])
    process = await SandboxProcess.start(context, ["sh", "-c", "echo up; sleep 600 & wait"])
    await process.stdout.readline()
    await process.signal("KILL")
    assert await process.stdout.read() == b""
    await process.close()


async def test_children_of_a_sandbox_process_can_keep_writing_after_it_has_ended(sandbox):
    """The children write for longer than the two seconds that Docker would allow."""
    script = "(for n in 1 2 3 4 5 6; do sleep .5; echo $n >&2; echo $n; done) &"
    process = await SandboxProcess.start(sandbox.instance._context, ["sh", "-c", script])
    assert (await process.stdout.read()).split() == b"1 2 3 4 5 6".split()
    await process.close()
