"""The flags for the settings that can be changed during a conversation.

The flags only parse text, and `Settings` validates the values. They are not derived from
`Settings`, because importing pydantic would slow down `handrail --help`.
"""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeVar

from typer import Option

Command = TypeVar("Command", bound=Callable[..., None])

FLAGS: dict[str, Any] = {
    "model": Annotated[
        str | None, Option(help="A profile, or a LiteLLM name such as openai/gpt-6-luna.")
    ],
    "base_url": Annotated[str | None, Option(metavar="URL", help="The model's endpoint.")],
    "tool_calls": Annotated[
        str | None, Option(metavar="native|text", help="Use text for a model without tool calls.")
    ],
    "context_window": Annotated[
        int | None, Option(metavar="TOKENS", help="The model's context window.")
    ],
    "max_output_tokens": Annotated[
        int | None, Option(metavar="TOKENS", help="The most tokens in one reply.")
    ],
    "reasoning_effort": Annotated[
        str | None, Option(metavar="low|medium|high", help="How hard the model thinks.")
    ],
    "fallbacks": Annotated[
        list[str] | None,
        Option("--fallback", metavar="MODEL", help="A model to ask when the main one fails."),
    ],
    "confirm": Annotated[
        str | None,
        Option(metavar="never|risky|always", help="When to ask first. risky by default."),
    ],
    "max_steps": Annotated[int | None, Option(help="Model replies before the agent must stop.")],
    "max_cost": Annotated[float | None, Option(metavar="USD", help="A budget. 0 is none.")],
    "max_tokens": Annotated[
        int | None, Option(metavar="TOKENS", help="A budget for input and output together.")
    ],
    "max_seconds": Annotated[
        float | None, Option(metavar="SECONDS", help="A budget of working time.")
    ],
    "check": Annotated[
        str | None, Option(metavar="COMMAND", help="Must succeed before the agent may finish.")
    ],
    "mode": Annotated[
        str | None, Option(metavar="build|plan", help="In plan mode the workspace is read-only.")
    ],
    "network": Annotated[
        str | None,
        Option(metavar="off|ask|on", help="For hosts that are not allowed. off by default."),
    ],
    "allow_hosts": Annotated[
        list[str] | None, Option("--allow-host", metavar="HOST", help="A host that may be reached.")
    ],
}


def with_setting_flags(
    only: Collection[str] = FLAGS, without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command the flags in `FLAGS`. The command receives their values as `**flags`.

    Typer has no groups of options, and reads a command's options from its signature. So this
    replaces `**flags` in the signature with one parameter for each flag.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=FLAGS[name]
            )
            for name in only
            if name not in without
        ]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        return command

    return decorate
