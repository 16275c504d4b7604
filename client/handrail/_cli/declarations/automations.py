"""Declares the commands for automations and subscriptions."""

from typing import Annotated

import typer
from typer import Argument, Option

from handrail._cli.options import Json, run_and_exit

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
    """Make or replace an automation.

    \f
    See docs/guides/automate-tasks.md.
    """
    from handrail._cli.commands import automations as automations_commands

    run_and_exit(
        automations_commands.put, name=name, file=file, signing_secret=signing_secret, token=token
    )


@automations.command("list")
def list_automations(json: Json = False) -> None:
    """List the automations, with their next runs and their webhooks' paths."""
    from handrail._cli.commands import automations as automations_commands

    run_and_exit(automations_commands.list_all, json=json)


@automations.command("run")
def run_automation(name: Name) -> None:
    """Run an automation now."""
    from handrail._cli.commands import automations as automations_commands

    run_and_exit(automations_commands.trigger, name=name)


@automations.command("runs")
def list_runs(name: Name, json: Json = False) -> None:
    """List the latest runs of an automation."""
    from handrail._cli.commands import automations as automations_commands

    run_and_exit(automations_commands.runs, name=name, json=json)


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
    """Delete an automation.

    Its conversations stay. If a run is active, pass `--stop` or `--keep-running`.
    """
    from handrail._cli.commands import automations as automations_commands

    run_and_exit(automations_commands.delete, name=name, stop=stop)


@subscriptions.command("set")
def set_subscription(
    name: Name,
    url: str,
    kind: Annotated[list[str] | None, Option(help="Such as security.*. By default, all.")] = None,
) -> None:
    """Make or change a subscription, which sends events to a URL.

    A new subscription's secret is printed only this once.

    \f
    See docs/guides/send-events-to-a-webhook.md.
    """
    from handrail._cli.commands import automations as automations_commands

    run_and_exit(automations_commands.subscribe, name=name, url=url, kind=kind)


@subscriptions.command("list")
def list_subscriptions(json: Json = False) -> None:
    """List the subscriptions, with how far each has got."""
    from handrail._cli.commands import automations as automations_commands

    run_and_exit(automations_commands.subscriptions, json=json)


@subscriptions.command("delete")
def delete_subscription(name: Name) -> None:
    """Delete a subscription, so that nothing more is sent."""
    from handrail._cli.commands import automations as automations_commands

    run_and_exit(automations_commands.unsubscribe, name=name)
