"""Declares the commands for automations and subscriptions."""

from typing import Annotated

import typer
from typer import Argument, Option

from handrail._cli.options import Json, do

app = typer.Typer()
automations, subscriptions = typer.Typer(no_args_is_help=True), typer.Typer(no_args_is_help=True)
app.add_typer(automations, name="automations", help="Run tasks on a schedule or a webhook.")
app.add_typer(subscriptions, name="subscriptions", help="Have events sent to a URL.")

Name = Annotated[str, Argument(help="1 to 64 of A-Z a-z 0-9 _ -")]
Variable = Annotated[str | None, Option(metavar="VARIABLE", help="The variable that holds it.")]


@automations.command("set")
def set_automation(
    name: Name,
    file: Annotated[str, Argument(help="Its definition, in TOML.")],
    signing_secret: Variable = None,
    token: Variable = None,
) -> None:
    """Make or replace an automation."""
    do("automations.put", **locals())


@automations.command("list")
def list_automations(json: Json = False) -> None:
    """List them, with their next runs and their webhooks' paths."""
    do("automations.list_all", **locals())


@automations.command("run")
def run_automation(name: Name) -> None:
    """Run one now."""
    do("automations.trigger", **locals())


@automations.command("runs")
def list_runs(name: Name, json: Json = False) -> None:
    """List the latest runs of one."""
    do("automations.runs", **locals())


@automations.command("delete")
def delete_automation(
    name: Name,
    stop: Annotated[
        bool | None,
        Option(
            "--stop/--keep-running",
            help="Interrupt the conversations of its active runs, or let them work on.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Delete one. Its conversations stay. If a run is active, say what becomes of that."""
    do("automations.delete", **locals())


@subscriptions.command("set")
def set_subscription(
    name: Name,
    url: str,
    kind: Annotated[list[str] | None, Option(help="Such as security.*. By default, all.")] = None,
) -> None:
    """Make one, and print its secret this once; or change one."""
    do("automations.subscribe", **locals())


@subscriptions.command("list")
def list_subscriptions(json: Json = False) -> None:
    """List them, with how far each has got."""
    do("automations.subscriptions", **locals())


@subscriptions.command("delete")
def delete_subscription(name: Name) -> None:
    """Send nothing more."""
    do("automations.unsubscribe", **locals())
