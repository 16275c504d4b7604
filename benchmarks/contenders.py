"""The agents that are measured, and how each is started.

Handrail runs with all its defaults. Where a peer offers a choice it gets the lighter option, except
that it saves and condenses its conversation, as Handrail does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.model import API_KEY, MODEL, ShellToolProfile, task

TASK = task(0)


@dataclass(frozen=True)
class LaunchContext:
    """The folders and the model URL that a contender is started with."""

    programs: Path
    """The bin folder of the contender's environment."""
    home: Path
    """The home folder, which is kept from one run to the next."""
    workspace: Path
    url: str


@dataclass(frozen=True)
class LaunchCommand:
    """A command line and the environment variables to add for it."""

    command: list[str | Path]
    variables: dict[str, str]


@dataclass(frozen=True)
class Contender:
    """One agent under measurement, in one configuration."""

    name: str
    title: str
    package: str
    script: ShellToolProfile
    launch: Callable[[LaunchContext], LaunchCommand]


def handrail_settings(home: Path, url: str, driver: str = "direct") -> dict[str, str]:
    return {
        "HANDRAIL_MODEL_DRIVER": driver,
        "HANDRAIL_MODEL": MODEL,
        "HANDRAIL_BASE_URL": url,
        "HANDRAIL_MODEL_API_KEY": API_KEY,
        "HANDRAIL_HOME": str(home / "handrail"),
        "HANDRAIL_MAX_STEPS": "10000",
    }


def _handrail(driver: str, context: LaunchContext) -> LaunchCommand:
    return LaunchCommand(
        [context.programs / "handrail", "run", TASK, "--workspace", context.workspace],
        handrail_settings(context.home, context.url, driver),
    )


def _openhands(context: LaunchContext) -> LaunchCommand:
    program = Path(__file__).with_name("openhands_program.py")
    folders = [context.workspace, context.home / "conversations"]
    arguments = [TASK, MODEL, context.url, API_KEY]
    return LaunchCommand([context.programs / "python", "-P", program, *arguments, *folders], {})


def _mini(context: LaunchContext) -> LaunchCommand:
    # The `default` agent is the bare loop. The command's usual agent also prints each step.
    flags = ["--agent-class", "default", "--model", MODEL, "--task", TASK]
    return LaunchCommand(
        [context.programs / "mini", *flags, "--output", context.home / "trajectory.json"],
        {
            "OPENAI_API_BASE": context.url,
            "OPENAI_API_KEY": API_KEY,
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
        },
    )


_TERMINAL = ShellToolProfile()
_BASH = ShellToolProfile("bash", last_command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")

DIRECT = Contender(
    "handrail-direct", "Handrail, direct", "handrail", _TERMINAL, partial(_handrail, "direct")
)
LITELLM = Contender(
    "handrail-litellm", "Handrail, LiteLLM", "handrail", _TERMINAL, partial(_handrail, "litellm")
)
OPENHANDS = Contender("openhands", "OpenHands", "openhands-sdk", _TERMINAL, _openhands)
MINI = Contender("mini-swe-agent", "mini-swe-agent", "mini-swe-agent", _BASH, _mini)

CONTENDERS = (DIRECT, LITELLM, OPENHANDS, MINI)
