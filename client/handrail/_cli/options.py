"""The arguments and flags that several commands share, and how a command is carried out."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer import Argument, Option

POINT = "step:N, or an event's id or seq."

Id = Annotated[str, Argument(help="A conversation's id, or the start of it.")]
Action = Annotated[str | None, Argument(help="The action's id. Needed when several wait.")]
Json = Annotated[bool, Option("--json", help="Write one JSON object a line to stdout.")]
Model = Annotated[
    str | None, Option(help="A profile, or a LiteLLM name such as openai/gpt-6-luna.")
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The model's endpoint.")]
Sandbox = Annotated[
    str | None,
    Option(metavar="bwrap|docker|local", help="bwrap by default, if it is there. local is none."),
]
Image = Annotated[str | None, Option(help="A Docker image to work in. Implies --sandbox docker.")]
Confirm = Annotated[
    str | None, Option(metavar="never|risky|always", help="When to ask first. risky by default.")
]
MaxSteps = Annotated[int | None, Option(help="Model replies before the agent must stop.")]
Mode = Annotated[
    str | None, Option(metavar="build|plan", help="In plan mode the workspace is read-only.")
]
Network = Annotated[
    str | None, Option(metavar="off|ask|on", help="For hosts that are not allowed. off by default.")
]
AllowHosts = Annotated[
    list[str] | None, Option("--allow-host", metavar="HOST", help="A host that may be reached.")
]
Secret = Annotated[
    list[str] | None, Option(metavar="NAME", help="Give the agent this variable, as a secret.")
]
Lookup = Annotated[
    list[str] | None,
    Option(metavar="NAME[=KEY]", help="A secret that the runtime looks up at each use."),
]
Tenant = Annotated[
    str | None, Option(help="Whose keys, on the bus. By default, those of HANDRAIL_TENANT.")
]
Port = Annotated[int | None, Option(help="The gateway's port. 0 takes any that is free.")]
ToolCalls = Annotated[
    str | None, Option(metavar="native|text", help="text is for a model without tool calls.")
]
ContextWindow = Annotated[int | None, Option(metavar="TOKENS", help="The model's window.")]
MaxOutputTokens = Annotated[int | None, Option(metavar="TOKENS", help="For one reply.")]
ReasoningEffort = Annotated[
    str | None, Option(metavar="low|medium|high", help="How hard it thinks.")
]
Fallbacks = Annotated[
    list[str] | None, Option("--fallback", metavar="MODEL", help="To ask when the model fails.")
]
MaxCost = Annotated[float | None, Option(metavar="USD", help="A budget. 0 is none.")]
MaxTokens = Annotated[int | None, Option(metavar="TOKENS", help="A budget, in and out together.")]
MaxSeconds = Annotated[float | None, Option(metavar="SECONDS", help="A budget of working time.")]
Check = Annotated[
    str | None, Option(metavar="COMMAND", help="Must succeed before the agent may finish.")
]
Functions = Annotated[
    list[str] | None,
    Option("--function", metavar="NAME", help="A package's tool, or module:function, to offer."),
]
Attach = Annotated[list[str] | None, Option(metavar="FILE", help="An image for the model to see.")]


def do(command: str, /, **arguments: Any) -> None:
    """Run `command`, given as "module.function" within the `commands` package, and exit."""
    from handrail._cli.execute import execute

    module, function = command.split(".")
    raise typer.Exit(
        execute(getattr(import_module(f"handrail._cli.commands.{module}"), function), arguments)
    )
