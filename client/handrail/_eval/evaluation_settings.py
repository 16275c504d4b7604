"""The settings that an evaluation runs under, and the subset of them that identifies it."""

import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from handrail._backends.tools import functions
from handrail._eval.adapter import Benchmark, Task
from handrail._eval.benchmarks import USERS_MODULE
from handrail._eval.evaluation_store import fingerprint
from handrail._launch.in_process.sandboxes import exposing_folder
from handrail._settings import Settings
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.tools import TOOLS, FinishTool

AGENT_SETTINGS = {"condenser", "router", "summary_model", "functions"}
_ACCOUNT_FIELDS = re.compile(r"^api_key|_price$")
"""The fields of a profile that may change between runs, as the model works the same."""


def for_evaluation(
    settings: Settings, benchmark: Benchmark, tasks: Sequence[Task], without: Sequence[str]
) -> Settings:
    """Return the settings to run with. Refuses any that would let the agent read the answers."""
    if settings.url:
        raise InvalidInputError("An evaluation needs the bus, not a gateway. Unset HANDRAIL_URL.")
    if settings.sandbox == "local":
        raise InvalidInputError(
            "Without a sandbox the agent could read the answers. Use bwrap or docker."
        )
    on_this_host = settings.sandbox == "bwrap" and not all(task.image for task in tasks)
    kind = type(benchmark)
    own_file = Path(inspect.getfile(kind)) if kind.__module__ == USERS_MODULE else None
    must_hide = [benchmark.source, own_file] if on_this_host else []
    for secret in filter(None, must_hide):
        if shown := exposing_folder(secret, settings.home):
            raise InvalidInputError(f"The agent can read all of {shown}. Move {secret} away.")
    images = [*settings.allow_images, *{task.image: 0 for task in tasks if task.image}]
    return settings.model_copy(update={"allow_images": images, "tools": _tools(settings, without)})


def _tools(settings: Settings, without: Sequence[str]) -> list[str] | None:
    if not (
        removed := {name.lower() for each in without for name in each.replace(",", " ").split()}
    ):
        return settings.tools
    every = settings.tools
    if every is None:
        every = [*TOOLS, *functions.load(settings.functions)]
    every = [name for name in every if name != FinishTool.name]
    if unknown := removed - {name.lower() for name in every}:
        raise InvalidInputError(
            f"There is no tool {min(unknown)} to take away. There are {', '.join(every)}."
        )
    return [name for name in every if name.lower() not in removed]


def configuration(settings: Settings) -> dict[str, Any]:
    chosen = settings.conversation_settings() | settings.model_dump(
        mode="json", include=AGENT_SETTINGS
    )
    if profile := settings.profiles.get((settings.model or "").casefold()):
        fields = profile.model_dump(mode="json", exclude_defaults=True)
        chosen["profile"] = {k: v for k, v in fields.items() if not _ACCOUNT_FIELDS.search(k)}
    # The plan is written before a plugin's URL is refused for its login.
    chosen["plugins"] = [re.sub(r"(?<=://)[^/]*@", "", each) for each in settings.plugins]
    if (tools := chosen["tools"]) is not None:
        chosen["without"] = [name for name in TOOLS if name not in (*tools, FinishTool.name)]
    chosen["tools"] = [name for name in tools or () if name not in TOOLS]
    return {name: value for name, value in chosen.items() if value not in (None, [])}


def default_name(label: str, benchmark: Benchmark, configuration: dict[str, Any]) -> str:
    """Derive a name, so that repeating a command continues the same evaluation."""
    mark = fingerprint([str(benchmark.source), configuration])[:6]
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', label.removesuffix('.py'))[:50]}-{mark}"
