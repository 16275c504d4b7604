"""The arguments and flags that several commands share, and how a command is carried out."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, ParamSpec

import typer
from typer import Argument, Option

P = ParamSpec("P")

POINT = "step:N, or an event's id or seq."
ID_HELP = "A conversation's id, or the start of it."

Id = Annotated[str, Argument(help=ID_HELP)]
Action = Annotated[str | None, Argument(help="The action's id. Needed when several wait.")]
Json = Annotated[bool, Option("--json", help="Write one JSON object a line to stdout.")]
Sandbox = Annotated[
    str | None,
    Option(metavar="bwrap|docker|local", help="bwrap by default, if it is there. local is none."),
]
Image = Annotated[str | None, Option(help="A Docker image to work in. Implies --sandbox docker.")]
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
Functions = Annotated[
    list[str] | None,
    Option("--function", metavar="NAME", help="A package's tool, or module:function, to offer."),
]
Attach = Annotated[list[str] | None, Option(metavar="FILE", help="An image for the model to see.")]


def run_and_exit(
    command: Callable[P, Coroutine[Any, Any, int]], /, *args: P.args, **kwargs: P.kwargs
) -> None:
    """Run a function of the `commands` package, and exit with the status that it returns."""
    from handrail._cli.execute import execute

    raise typer.Exit(execute(lambda: command(*args, **kwargs)))
