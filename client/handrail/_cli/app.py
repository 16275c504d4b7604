"""The commands and their flags. Nothing heavy is imported until one of them runs."""

import gc
import io
import os
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from handrail import __version__
from handrail._cli import options as o
from handrail._cli.declarations import automations, evaluations, history, operations
from handrail._cli.options import Id, Json, do

app = typer.Typer(
    help="A coding agent that works in a sandbox, on a log that survives any crash.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"handrail {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    task: Annotated[
        str | None, Argument(help="What to do. - reads it from stdin. Leave it out to chat.")
    ] = None,
    attach: o.Attach = None,
    workspace: Annotated[str, Option(metavar="DIR", help="The folder to work in.")] = ".",
    repo: Annotated[
        str | None, Option(metavar="URL", help="A git repository to clone, and work in instead.")
    ] = None,
    branch: Annotated[str | None, Option(metavar="NAME", help="Its branch or tag.")] = None,
    plugins: Annotated[
        list[str] | None, Option("--plugin", metavar="DIR|URL", help="A plugin to load.")
    ] = None,
    agent: Annotated[
        str | None,
        Option(metavar="NAME", help="An outside agent of config.toml, in place of ours."),
    ] = None,
    hooks: Annotated[
        bool | None,
        Option("--hooks/--no-hooks", help="Run the set-up script and hooks.", show_default=False),
    ] = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    tool_calls: o.ToolCalls = None,
    context_window: o.ContextWindow = None,
    max_output_tokens: o.MaxOutputTokens = None,
    reasoning_effort: o.ReasoningEffort = None,
    fallbacks: o.Fallbacks = None,
    sandbox: o.Sandbox = None,
    image: o.Image = None,
    confirm: o.Confirm = None,
    max_steps: o.MaxSteps = None,
    max_cost: o.MaxCost = None,
    max_tokens: o.MaxTokens = None,
    max_seconds: o.MaxSeconds = None,
    check: o.Check = None,
    mode: o.Mode = None,
    network: o.Network = None,
    allow_hosts: o.AllowHosts = None,
    secret: o.Secret = None,
    lookup: o.Lookup = None,
    functions: o.Functions = None,
    upload: Annotated[
        bool | None,
        Option(
            "--upload/--in-place",
            help="Work on a copy of the folder. By default, only if the runtime cannot see it.",
            show_default=False,
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Have the agent do a task. Exits 0 when it has finished."""
    do("run.run", **locals())


@app.command()
def demo(sandbox: o.Sandbox = None, json: Json = False) -> None:
    """Watch a scripted model fix a bundled sample. Needs no key."""
    do("demo.demo", **locals())


@app.command()
def acp(
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    sandbox: o.Sandbox = None,
    image: o.Image = None,
    confirm: o.Confirm = None,
    network: o.Network = None,
    allow_hosts: o.AllowHosts = None,
) -> None:
    """Be an editor's agent, by the Agent Client Protocol on stdin and stdout."""
    do("acp.acp", **locals())


@app.command()
def resume(
    id: Id,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    tool_calls: o.ToolCalls = None,
    context_window: o.ContextWindow = None,
    max_output_tokens: o.MaxOutputTokens = None,
    reasoning_effort: o.ReasoningEffort = None,
    fallbacks: o.Fallbacks = None,
    confirm: o.Confirm = None,
    max_steps: o.MaxSteps = None,
    max_cost: o.MaxCost = None,
    max_tokens: o.MaxTokens = None,
    max_seconds: o.MaxSeconds = None,
    check: o.Check = None,
    mode: o.Mode = None,
    network: o.Network = None,
    allow_hosts: o.AllowHosts = None,
    functions: o.Functions = None,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on although the log has lost some of its events.")
    ] = False,
    json: Json = False,
) -> None:
    """Carry on after a pause, an interrupt, an error or a crash."""
    do("run.resume", **locals())


@app.command()
def send(
    id: Id,
    text: Annotated[str, Argument(help="- reads it from stdin.")],
    attach: o.Attach = None,
    json: Json = False,
) -> None:
    """Say something to the agent."""
    do("control.send", **locals())


@app.command()
def approve(
    id: Id,
    action: o.Action = None,
    always: Annotated[
        bool, Option("--always", help="And the same again, in this conversation.")
    ] = False,
    command: Annotated[str | None, Option(help="Run this in place of its own command.")] = None,
    arguments: Annotated[
        str | None, Option(metavar="JSON", help="Change these of its arguments.")
    ] = None,
    json: Json = False,
) -> None:
    """Let a waiting action run."""
    do("control.answer", approved=True, reason="", **locals())


@app.command()
def reject(
    id: Id,
    action: o.Action = None,
    reason: Annotated[str, Option(help="For the agent to read.")] = "",
    json: Json = False,
) -> None:
    """Refuse a waiting action."""
    do("control.answer", approved=False, **locals())


@app.command("set")
def set_(
    id: Id,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    tool_calls: o.ToolCalls = None,
    context_window: o.ContextWindow = None,
    max_output_tokens: o.MaxOutputTokens = None,
    reasoning_effort: o.ReasoningEffort = None,
    fallbacks: o.Fallbacks = None,
    confirm: o.Confirm = None,
    max_steps: o.MaxSteps = None,
    max_cost: o.MaxCost = None,
    max_tokens: o.MaxTokens = None,
    max_seconds: o.MaxSeconds = None,
    check: o.Check = None,
    mode: o.Mode = None,
    network: o.Network = None,
    allow_hosts: o.AllowHosts = None,
    secret: o.Secret = None,
    lookup: o.Lookup = None,
    forget: Annotated[list[str] | None, Option(metavar="NAME", help="Withdraw a secret.")] = None,
) -> None:
    """Change a conversation's model, budgets, rights or secrets. It may be running."""
    do("control.change", **locals())


@app.command()
def pause(id: Id) -> None:
    """Let the running action end, and start nothing more."""
    do("control.pause", **locals())


@app.command()
def interrupt(id: Id) -> None:
    """Stop the running action now."""
    do("control.interrupt", **locals())


@app.command("list")
def list_(
    search: Annotated[str | None, Option(help="Words that the user or the agent said.")] = None,
    status: Annotated[str | None, Option(help="Such as running or finished.")] = None,
    parent: Annotated[str | None, Option(metavar="ID", help="List this one's sub-agents.")] = None,
    limit: Annotated[int, Option(min=1, help="How many to show.")] = 20,
    json: Json = False,
) -> None:
    """List conversations, newest first."""
    do("conversations.list_conversations", **locals())


@app.command()
def show(id: Id, json: Json = False) -> None:
    """Print a conversation so far."""
    do("conversations.show", follow=False, **locals())


@app.command()
def watch(id: Id, json: Json = False) -> None:
    """Print a conversation, and follow it until it ends."""
    do("conversations.show", follow=True, **locals())


@app.command()
def diff(
    id: Id,
    stat: Annotated[bool, Option("--stat", help="Only name the files.")] = False,
    apply: Annotated[bool, Option("--apply", help="Make the changes in your folder.")] = False,
    delete_moved: Annotated[
        bool, Option("--delete-moved", help="With --apply, also what may be in an ignored folder.")
    ] = False,
    workspace: Annotated[
        str | None, Option(metavar="DIR", help="With --apply, the folder to change.")
    ] = None,
    since: Annotated[str | None, Option("--from", metavar="POINT", help=o.POINT)] = None,
    to: Annotated[str | None, Option(metavar="POINT", help=o.POINT)] = None,
) -> None:
    """Print what changed in a conversation's files, as a patch."""
    do("diff.diff", **locals())


app.add_typer(history.app)
app.add_typer(automations.app)
app.add_typer(evaluations.app)
app.add_typer(operations.app)


def main() -> None:
    # Collecting young objects often keeps pauses short. The last threshold keeps full
    # collections from becoming frequent as a result.
    gc.set_threshold(2_000, 1, 1_000)
    if isinstance(out := sys.stdout, io.TextIOWrapper) and out.encoding.lower() != "utf-8":
        out.reconfigure(encoding=None if out.isatty() else "utf-8", errors="replace")
    try:
        app(prog_name="handrail")
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # a closed pipe, which Python would complain of again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
