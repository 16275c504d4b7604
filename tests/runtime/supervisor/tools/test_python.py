"""Tests of the `python` tool, with real interpreters."""

import asyncio
import os
import site
import socket
import subprocess
import sys
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import pytest

from handrail.testing import call
from handrail_core.conversations import ConversationStore
from handrail_runtime.protocol import RunActionRequest
from handrail_runtime.shared.images import pixels
from handrail_runtime.supervisor.tools.python import kernel_files
from handrail_schemas import limits
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from tests.support.bus import read_events, wait_until_idle
from tests.support.services import (
    FINISH,
    payloads,
    run_services,
    scripted_conversation,
    tool_results,
)
from tests.support.waiting import eventually

SECRET = "made-up-value-of-a-token"
SLEEP = f"sleep 600.{os.getpid()}"
ALIVE = f"cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -o '{SLEEP} [0-9]'"


def make_venv(workspace, *more):
    """Create a virtual environment. It has IPython only if `more` provides it."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", workspace / ".venv"], check=True)
    [packages] = workspace.glob(".venv/lib/*/site-packages")
    (packages / "more.pth").write_text("\n".join(more))
    return packages


async def py(sandbox, code, **more):
    return await sandbox("python", code=code, **more)


async def test_cells_share_a_kernel_in_the_projects_environment(sandbox, workspace):
    (make_venv(workspace) / "installed.py").write_text("N = 20")
    (workspace / "mine.py").write_text("N = 22")
    (workspace / "traitlets.py").write_text("raise SystemExit('this hid the real one')")
    await sandbox.sh("export FROM_SHELL=yes; cd /usr")
    assert not (sandbox.instance._folder / "python").exists()

    first = await py(sandbox, "import installed, mine, os\nn = installed.N + mine.N")
    assert (first.outcome, first.exit_code, first.output) == ("done", 0, "")
    assert first.notes[0].endswith(f" at {workspace}/.venv/bin/python.")
    second = await py(sandbox, "print(os.environ['FROM_SHELL'], os.getcwd())\nn")
    assert (second.output, second.notes) == (f"yes {workspace}\n42\n", [])
    assert "ModuleNotFoundError" in (await py(sandbox, "import pydantic")).output

    failed = await py(sandbox, "def half(k):\n    return k / 0\nprint('before')\nhalf(n)")
    assert (failed.outcome, failed.exit_code) == ("done", 1)
    for part in ("before\n", "return k / 0", "ZeroDivisionError: division by zero"):
        assert part in failed.output
    assert "SyntaxError" in (await py(sandbox, "rm mine.py")).output

    mixed = "print('é'); os.write(2, b'b\\xff\\n')\n!echo {n}; command -v python; exit 3\n6"
    assert (await py(sandbox, mixed)).output == (
        f"é\nb\ufffd\n42\n{workspace}/.venv/bin/python\n[the command's exit code was 3]\n6\n"
    )
    assert (await py(sandbox, "%%bash\necho $((6 * 7))")).output == "42\n"
    assert (await py(sandbox, "import asyncio\nawait asyncio.sleep(0, n)")).output == "42\n"
    assert "Return the number of items" in (await py(sandbox, "len?")).output

    for asks in ("input('name? ')", "import getpass; getpass.getpass()"):
        assert "EOFError" in (await py(sandbox, asks)).output
    for harmless in ("!cat", "breakpoint()", "import sys; sys.exit(2)", "os.fork() and os.wait()"):
        assert (await py(sandbox, harmless)).outcome == "done"
    assert (await py(sandbox, "n")).output == "42\n"

    long = await py(sandbox, "for k in range(100_000): print(k)\nprint('x' * 20_000_000, 'LAST')")
    assert long.output.startswith("0\n1\n")
    assert long.output.endswith("LAST\n")
    assert len(long.output) < limits.OUTPUT_CHARS + 100
    path = long.notes[0].rpartition(" in ")[2].rstrip(".")
    assert (await sandbox.sh(f"sed -n 50001p '{path}'")).output == "50000\n"


async def test_values_and_tracebacks_are_shown_even_if_stdout_is_redirected(open_sandbox):
    sandbox = await open_sandbox()
    failed = await py(sandbox, "import io, sys; sys.stdout = io.StringIO(); 1 / 0")
    assert "ZeroDivisionError" in failed.output
    assert (await py(sandbox, "print('lost'); 'é'")).output.startswith(
        "'é'\n[sys.stdout is redirected"
    )
    assert (await py(sandbox, "sys.stdout = sys.__stdout__; print(1, end=''); 2")).output == "12\n"


async def test_stopping_a_cell_also_stops_the_processes_that_it_started(sandbox):
    await py(sandbox, f"import os, signal, subprocess, time; SLEEP = {SLEEP!r}")
    await py(sandbox, "old = subprocess.Popen([*SLEEP.split(), '1'])")
    code = """subprocess.Popen(f'trap "" INT; {SLEEP} 2', shell=True); print('up')"""
    code += "; time.sleep(600)"
    running = asyncio.create_task(py(sandbox, code))
    await eventually(lambda: sandbox.live == ["up\n"])
    sandbox.interrupt()
    stopped = await running
    assert (stopped.outcome, stopped.output[:3]) == ("interrupted", "up\n")
    assert "KeyboardInterrupt" in stopped.output
    assert "keeps its variables" in stopped.notes[-1]

    for waits in ("!{SLEEP} 3", "os.system(SLEEP + ' 4')", "while True: pass"):
        assert (await py(sandbox, waits, timeout=0.2)).outcome == "timeout"
    assert (await sandbox.sh(ALIVE)).output == f"{SLEEP} 1\n"
    assert (await py(sandbox, "old.poll() is None")).output == "True\n"

    sandbox.live.clear()
    deaf = "signal.signal(signal.SIGINT, signal.SIG_IGN); print('deaf'); time.sleep(600)"
    running = asyncio.create_task(py(sandbox, deaf))
    await eventually(lambda: sandbox.live)
    sandbox.interrupt()
    killed = await running
    assert (killed.outcome, killed.output) == ("interrupted", "deaf\n")
    assert "had to be killed. Its variables" in killed.notes[-1]
    assert (await sandbox.sh(ALIVE)).output == ""


async def test_a_kernel_that_ends_is_replaced_and_the_model_is_told(sandbox, workspace):
    crash = "import ctypes, subprocess\nn = subprocess.Popen(['sleep', '600'])\nprint('so far')\n"
    died = await py(sandbox, crash + "ctypes.string_at(0)")
    assert (died.output, died.exit_code) == ("so far\n", 139)
    assert "The kernel died of SIGSEGV. Its variables" in died.notes[-1]

    again = await py(sandbox, "import os; print(os.getpid()); n")
    assert "new kernel" in again.notes[0]
    assert "NameError" in again.output
    await sandbox.sh(f"kill -9 {again.output.split()[0]}")
    [executor] = (each for each in sandbox.instance._executors.values() if hasattr(each, "_kernel"))
    await eventually(lambda: executor._kernel.ended)

    left = await py(
        sandbox, "file = open('left-open', 'w'); file.write('kept'); exit(); print('no')"
    )
    assert left.notes[0].startswith("Since the last call, the kernel died of SIGKILL. Its")
    assert (left.output, left.notes[-1][:18]) == ("", "The kernel exited.")
    assert (workspace / "left-open").read_text() == "kept"


async def test_figures_are_images(open_sandbox, workspace):
    packages = make_venv(workspace)
    # Link every package except those that Handrail must supply.
    for path in Path(site.getsitepackages()[0]).iterdir():
        if not path.name.lower().startswith(("ipython", "matplotlib_inline")):
            (packages / path.name).symlink_to(path)
    (workspace / "draw.py").write_text("import matplotlib.pyplot as p; print(p.get_backend())")
    sandbox = await open_sandbox()
    code = """
import matplotlib.pyplot as plt
plt.figure(figsize=(2, 2)); plt.plot([1, 2]); plt.show()
plt.figure(figsize=(6, 2)); plt.plot([2, 1])
!python draw.py
"""
    drawn = await py(sandbox, code)
    square, wide = (pixels(b64decode(picture)) for picture in drawn.pictures)
    assert wide[0] > 2 * square[0]
    assert "agg" in drawn.output.split()
    assert (await py(sandbox, "1")).images == []

    many = await py(sandbox, "from PIL import Image\ndisplay(*[Image.new('L', (9, 9))] * 30)")
    assert len(many.images) == limits.IMAGES
    assert "left out" in many.notes[0]
    noise = "import os; Image.frombytes('L', (2100, 2100), os.urandom(2100 * 2100))"
    assert "too large" in (await py(sandbox, noise)).notes[0]


async def test_a_secret_is_set_for_one_cell_only_and_is_masked(sandbox):
    async def run(claim, code, bound):
        cell = ModelReplyToolCallRecord(
            action_id=f"s{claim}", tool="python", arguments={"code": code}
        )
        secrets = {"bound": bound, "masked": [("TOKEN", SECRET)]}
        asked = RunActionRequest(
            name="test", sandbox_id=sandbox.instance.id, claim=claim, call=cell, **secrets
        )
        return await sandbox.instance.run(asked, sandbox.live.append)

    code = """
import os
kept = os.environ["TOKEN"]
for letter in kept: print(letter, end="", flush=True)
!echo " $TOKEN"
raise ValueError(kept)
"""
    seen = await run(1, code, {"TOKEN": SECRET})
    assert seen.output.count("<secret:TOKEN>") == 3
    after = await run(2, "os.environ.get('TOKEN'), kept", {})
    assert after.output == "(None, '<secret:TOKEN>')\n"
    assert SECRET[:8] not in str([seen, sandbox.live])


async def test_a_missing_dependency_is_reported_in_one_line(open_sandbox, workspace, monkeypatch):
    (make_venv(workspace) / "IPython.py").write_text("raise ImportError('needs a newer Python')")
    sandbox = await open_sandbox()
    context = sandbox.instance._context
    fallen_back = await py(sandbox, "exit()")
    assert "(ImportError: needs a newer Python). Install it there with" in fallen_back.notes[0]
    assert fallen_back.notes[1].endswith(f" at {sys.executable}.")

    context.plan = replace(context.plan, own_python="")
    failed = await py(sandbox, "1")
    assert (failed.outcome, failed.output) == ("failed", fallen_back.notes[0])

    monkeypatch.setattr(kernel_files, "find_spec", lambda name: None)
    assert (await py(sandbox, "1")).output.endswith("`pip install ipython`.")

    os.rename(workspace / ".venv", workspace / "elsewhere")
    await sandbox.sh("export PATH=/nowhere")
    assert (await py(sandbox, "1")).output.startswith("The sandbox has no Python. Install")


@pytest.fixture
def port():
    """The port of a test server. It avoids 127.0.0.1, which would be the sandbox's own."""
    with socket.create_server(("127.0.0.2", 0)) as server:
        yield server.getsockname()[1]


@pytest.mark.e2e
async def test_the_python_tool_is_guarded_like_the_shell_in_a_full_stack(log, workspace, port):
    make_venv(workspace, *site.getsitepackages())
    cells = [
        "import os; token = os.environ['TOKEN']; len(token), token",
        "import matplotlib.pyplot as plt; plt.plot([1, 2]);",
        "!git push --force",
        "open('made', 'w')",
        f"import urllib.request as u; u.urlopen('http://127.0.0.2:{port}/')",
    ]
    script = [*(call("python", code=code) for code in cells), FINISH]
    settings = {"mode": "plan", "network": "ask", "unattended": True}
    async with scripted_conversation(log, workspace, script, **settings) as (conversation, model):
        async with run_services(log, "runtime"):
            await ConversationStore(log).set_secret(conversation, "TOKEN", SECRET)
        async with run_services(log):
            assert (await wait_until_idle(log, conversation)).status == "finished"
        secret, _, push, write, fetch = tool_results(model)
    events = await read_events(log, conversation)
    assert secret.startswith(f"({len(SECRET)}, '<secret:TOKEN>')")
    assert "needs approval" in push
    assert "Read-only file system" in write
    assert "HTTP Error 403" in fetch
    assert payloads(events, "connection")[0]["host"] == "127.0.0.2"
    assert len(payloads(events, "started")) == len(script) - 1
    [image] = payloads(events, "observation")[1]["images"]
    assert pixels(await log.blobs.get(image["blob"]))
    assert "data:image/png;base64," in str(model.requests[-1])
    assert SECRET not in str([events, model.requests])
