"""The agent's side of a conversation's settings."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypedDict

from handrail._backends.operations import resume_settings
from handrail._settings import load
from handrail_schemas.config.condenser import Strategy
from handrail_schemas.config.router import Router
from handrail_schemas.errors import Invalid
from handrail_schemas.events.payloads import Confirm, DriverName, Effort, Mode, Network, ToolCalls
from handrail_schemas.fold.state import State


@dataclass(frozen=True)
class Agent:
    """The model to use, with its tools and budgets. A field left None comes from the settings."""

    model: str | None = None
    _: KW_ONLY
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    driver: DriverName | None = None
    tool_calls: ToolCalls | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    reasoning_effort: Effort | None = None
    fallbacks: Sequence[str] | None = None
    max_steps: int | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    max_seconds: float | None = None
    check: str | None = None
    tools: Sequence[str] | None = None
    functions: Sequence[Callable[..., Any] | str] | None = None
    router: Router | None = None
    condenser: str | Strategy | None = None

    def __post_init__(self) -> None:
        if any(map(callable, self.tools or ())):
            raise Invalid("`tools` takes the names of tools. Give your functions as `functions`.")


class Changes(TypedDict, total=False):
    """What can be changed in a conversation that has begun."""

    model: str | None
    base_url: str | None
    tool_calls: ToolCalls | None
    context_window: int | None
    max_output_tokens: int | None
    reasoning_effort: Effort | None
    fallbacks: Sequence[str] | None
    max_steps: int | None
    max_cost: float | None
    max_tokens: int | None
    max_seconds: float | None
    check: str | None
    confirm: Confirm | None
    mode: Mode | None
    network: Network | None
    allow_hosts: Sequence[str] | None


def as_flags(agent: Agent) -> dict[str, Any]:
    names = {"api_key": "model_api_key", "driver": "model_driver"}
    return {names.get(name, name): value for name, value in vars(agent).items()}


def as_change(state: State, changes: Changes) -> dict[str, Any]:
    """Return the fields of the `settings` event that makes these changes."""
    if unknown := changes.keys() - Changes.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    named = {name: value for name, value in changes.items() if value is not None}
    settings = load(**named)
    fields = resume_settings.named_changes(state, settings, named).model_dump(exclude_unset=True)
    for name in named.keys() & {"allow_hosts", "fallbacks"}:  # these replace, and may be empty
        fields[name] = getattr(settings, name) if named[name] else []
    return fields
