# Generated from `ConversationSettings` by scripts/generate. Do not edit.
"""The Typer annotation of each conversation setting that has a flag."""

from typing import Annotated, Any

from typer import Option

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
}
