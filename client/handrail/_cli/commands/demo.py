"""The `demo` command: a run in which everything is real except the model, which is scripted."""

import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from handrail._cli.commands.run import run_with
from handrail._cli.render.conversation_printer import console
from handrail._settings import load
from handrail.testing import Call, Fault, Reply, ScriptedModel, call
from handrail.testing._script import Step

TASK = "parse_duration('1h30m') gives 1800 and should give 5400. Fix it."
NOTICE = (
    "This demo's model is scripted: its replies are fixed, and no key or network is used.\n"
    "The services, the sandbox, the verdicts and the commands are real.\n"
)
TESTS = call("terminal", command="python3 -B -m unittest")


def _finish(request: dict[str, Any]) -> Call | Fault:
    if "[exit code 0]" not in request["messages"][-1]["content"]:
        return Fault(400, "The demo's tests did not pass. Is python3 on PATH?")
    message = (
        "The loop kept only the last part of a duration. It adds them up now, and the tests pass."
    )
    return call("finish", message=message)


SCRIPT: list[Step] = [
    Reply(
        "I'll find the function, and see the failure for myself.",
        [call("grep", pattern="def parse_duration"), TESTS],
    ),
    Reply(
        "Only the minutes were counted. Let me read the code.",
        [call("file_editor", command="view", path="durations.py")],
    ),
    Reply(
        "Each part overwrites the total, where it should add to it.",
        [
            call(
                "file_editor",
                command="str_replace",
                path="durations.py",
                old_str="total = int(amount)",
                new_str="total += int(amount)",
            ),
            TESTS,
        ],
    ),
    _finish,
]


async def demo(sandbox: str | None, json: bool) -> int:
    settings = load(sandbox=sandbox)
    workspace = Path(tempfile.mkdtemp(prefix="handrail-demo-"))
    for file in (files("handrail._cli") / "sample").iterdir():
        (workspace / file.name.removesuffix(".txt")).write_bytes(file.read_bytes())
    console(stderr=json).print(NOTICE, style="yellow")
    with ScriptedModel(SCRIPT) as model:
        overrides: dict[str, Any] = {
            "model": model.name,
            "base_url": model.url,
            "model_driver": "direct",
        }
        overrides |= {"model_api_key": None, "nats_url": None, "url": None}
        overrides |= {"max_steps": 10, "confirm": "risky"}
        return await run_with(settings.model_copy(update=overrides), TASK, str(workspace), json)
