"""The workload of a chaos run, which keeps each feature in use while faults are injected."""

import json
import os
import shutil
import threading
from collections import Counter
from itertools import count

from handrail.testing import call
from handrail_schemas.formats.json_values import new_id
from tests.support import ROOT
from tests.support.services import FINISH, sh

TASK = "Go on and on."
SECRET = "made-up-for-the-chaos"
SCHEDULE = {"task": "On schedule.", "schedule": {"cron": "*/15 * * * * *"}, "concurrency": 20}


class CommandLedger:
    """Counts the lines that commands write to a named pipe.

    The pipe is in a folder on PATH, because sandboxes can see those. Its lines survive the loss of
    any disk.
    """

    def __init__(self, folder):
        folder.mkdir()
        os.mkfifo(path := folder / "ledger")
        self.path, self.lines = path, Counter()
        self._pipe = open(os.open(path, os.O_RDWR))  # noqa: SIM115
        self._reader = threading.Thread(target=self._read)

    def __enter__(self):
        self._reader.start()
        return self

    def __exit__(self, *_):
        self.path.write_text("\n")
        self._reader.join()
        self._pipe.close()

    def _read(self):
        while line := self._pipe.readline().strip():
            self.lines[line] += 1

    def begun(self):
        return {line: n for line, n in dict(self.lines).items() if line.startswith("begin")}


class Workload:
    """The scripts of the conversations. Setting `finishing` makes the conversations finish."""

    def __init__(self, ledger, seconds, varied):
        """Each command takes about `seconds`."""
        self.finishing = False
        self._ledger, self._seconds, self._varied = ledger.path, seconds, varied
        self._steps = count()

    @property
    def scripts(self):
        ending = [FINISH] * 5  # The agent may have to finish again if the check's sandbox is lost.
        subagent_script = [lambda _: sh(self._ledger_command(new_id())), *ending]
        return {
            TASK: [self._step] * 10_000,
            SCHEDULE["task"]: ending,
            "An errand.": subagent_script,
        }

    def prepare_workspace(self, workspace):
        """Prepare a workspace. A varied workload gets hooks, instructions and an MCP server."""
        (workspace / ".openhands").mkdir(parents=True)
        if not self._varied:
            return
        hook = [{"matcher": "*", "hooks": [{"type": "command", "command": "true"}]}]
        hooks = {"PreToolUse": hook, "PostToolUse": hook}
        (workspace / ".openhands/hooks.json").write_text(json.dumps(hooks))
        (workspace / "AGENTS.md").write_text("Keep going.")
        shutil.copy(ROOT / "tests/mcp/odd_server.py", workspace)
        server = {"command": "python3", "args": ["odd_server.py"]}
        (workspace / ".mcp.json").write_text(json.dumps({"odd": server}))

    def command(self):
        """Return a new command that records its name in the ledger and in the workspace."""
        return f"{self._ledger_command(name := new_id())}; echo {name} >> names; echo result {name}"

    def _ledger_command(self, name):
        begin, end = (f"echo {word} {name} >> {self._ledger}" for word in ("begin", "end"))
        return f"{begin}; sleep {self._seconds}; {end}"

    def _step(self, request):
        n, offered = next(self._steps), {tool["function"]["name"] for tool in request["tools"]}
        if self.finishing:
            return FINISH
        match n % 31 if self._varied else None:
            case 4 | 19:
                return call("delegate", tasks=[{"task": "An errand."}])
            case 7 | 13 | 22 | 28 if "mcp__odd__sh" in offered:
                return call("mcp__odd__sh", text=self._ledger_command(new_id()))
            case 10:
                return call(
                    "python", code=f"import os; os.system({self._ledger_command(new_id())!r})"
                )
            case 1 | 16 | 25:
                # The long output forces condensation.
                return sh(f"echo $TOKEN; seq {n} {n + 2000}")
        return sh(self.command() + "; printf ''" * (n % 3 == 2))
