"""The agent's side of a conversation's settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from handrail._sdk.generated_settings import AgentSettingChanges, AgentSettings
from handrail._settings import load
from handrail_core.control import settings_changes
from handrail_schemas.config.condenser import Strategy
from handrail_schemas.config.router import Router
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import DriverName
from handrail_schemas.fold.state import ConversationState


@dataclass(frozen=True, kw_only=True)
class Agent(AgentSettings):
    """The model to use, with its tools and budgets. A field left None comes from the settings."""

    api_key: str | None = field(default=None, repr=False)
    driver: DriverName | None = None
    tools: Sequence[str] | None = None
    functions: Sequence[Callable[..., Any] | str] | None = None
    router: Router | None = None
    condenser: str | Strategy | None = None

    def __post_init__(self) -> None:
        if any(map(callable, self.tools or ())):
            raise InvalidInputError(
                "`tools` takes the names of tools. Give your functions as `functions`."
            )


def as_flags(agent: Agent) -> dict[str, Any]:
    names = {"api_key": "model_api_key", "driver": "model_driver"}
    return {names.get(name, name): value for name, value in vars(agent).items()}


def as_change(state: ConversationState, changes: AgentSettingChanges) -> dict[str, Any]:
    """Return the fields of the `settings` event that makes these changes."""
    if unknown := changes.keys() - AgentSettingChanges.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    named = {name: value for name, value in changes.items() if value is not None}
    settings = load(**named)
    fields = settings_changes.change_from_flags(state, settings, named).model_dump(
        exclude_unset=True
    )
    for name, given in named.items():
        if isinstance(items := getattr(settings, name), list):  # A list replaces, and may be empty.
            fields[name] = items if given else []
    return fields
