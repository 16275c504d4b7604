"""The commands and their flags. Nothing heavy is imported until one of them runs."""

import gc
import io
import os
import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from handrail import __version__
from handrail._cli import options as o
from handrail._cli.declarations import automations, evaluations, history, operations
from handrail._cli.options import Id, Json, run_and_exit
from handrail._cli.setting_flags import with_setting_flags
from handrail._launch import fast_exit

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
@with_setting_flags()
def run(
    task: Annotated[
        str | None, Argument(help="What to do. - reads it from stdin. Leave it out to chat.")
    ] = None,
    attach: o.Attach = None,
    workspace: Annotated[
        str, Option(metavar="DIR", help="The folder to work in, by default the current one.")
    ] = ".",
    repo: Annotated[
        str | None, Option(metavar="URL", help="A git repository to clone, and work in instead.")
    ] = None,
    branch: Annotated[
        str | None, Option(metavar="NAME", help="The branch or tag of --repo.")
    ] = None,
    plugins: Annotated[
        list[str] | None, Option("--plugin", metavar="DIR|URL", help="A plugin to load.")
    ] = None,
    agent: Annotated[
        str | None,
        Option(metavar="NAME", help="An external agent from config.toml to use instead."),
    ] = None,
    hooks: Annotated[
        bool | None,
        Option("--hooks/--no-hooks", help="Run the set-up script and hooks.", show_default=False),
    ] = None,
    sandbox: o.Sandbox = None,
    image: o.Image = None,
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
    **flags: Any,
) -> None:
    """Have the agent do a task.

    Exits 0 when the agent has finished. Without a task, this starts a chat, which Ctrl-D ends. Each
    piped line is then one message.

    \f
    See docs/guides/work-on-a-remote-repository.md#cloning, docs/concepts/workspaces.md,
    docs/guides/use-secrets.md and docs/guides/choose-a-model.md#images.
    """
    from handrail._cli.commands import run as run_commands

    run_and_exit(
        run_commands.run,
        task=task,
        attach=attach,
        workspace=workspace,
        repo=repo,
        branch=branch,
        plugins=plugins,
        agent=agent,
        hooks=hooks,
        sandbox=sandbox,
        image=image,
        secret=secret,
        lookup=lookup,
        functions=functions,
        upload=upload,
        json=json,
        **flags,
    )


@app.command()
def demo(sandbox: o.Sandbox = None, json: Json = False) -> None:
    """Watch a scripted model fix a bundled sample. Needs no key.

    It works in a new temporary folder.
    """
    from handrail._cli.commands import demo as demo_commands

    run_and_exit(demo_commands.demo, sandbox=sandbox, json=json)


@app.command()
@with_setting_flags(only=["model", "base_url", "confirm", "network", "allow_hosts"])
def acp(
    sandbox: o.Sandbox = None,
    image: o.Image = None,
    **flags: Any,
) -> None:
    """Run as an editor's agent.

    It speaks the Agent Client Protocol on stdin and stdout.

    \f
    See docs/guides/use-from-your-editor.md.
    """
    from handrail._cli.commands import acp as acp_commands

    run_and_exit(acp_commands.acp, sandbox=sandbox, image=image, **flags)


@app.command()
@with_setting_flags()
def resume(
    id: Id,
    functions: o.Functions = None,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on although the log has lost some of its events.")
    ] = False,
    json: Json = False,
    **flags: Any,
) -> None:
    """Continue after a pause, an interrupt, an error or a crash.

    It follows the conversation to the end.
    """
    from handrail._cli.commands import run as run_commands

    run_and_exit(
        run_commands.resume, id=id, functions=functions, accept_loss=accept_loss, json=json, **flags
    )


@app.command()
def send(
    id: Id,
    text: Annotated[str, Argument(help="- reads it from stdin.")],
    attach: o.Attach = None,
    json: Json = False,
) -> None:
    """Send a message to the agent."""
    from handrail._cli.commands import control

    run_and_exit(control.send, id=id, text=text, attach=attach, json=json)


@app.command()
def approve(
    id: Id,
    action: o.Action = None,
    always: Annotated[
        bool,
        Option("--always", help="Also approve the same call in the rest of this conversation."),
    ] = False,
    command: Annotated[str | None, Option(help="Run this in place of its own command.")] = None,
    arguments: Annotated[
        str | None, Option(metavar="JSON", help="Change these of its arguments.")
    ] = None,
    json: Json = False,
) -> None:
    """Let a waiting action run."""
    from handrail._cli.commands import control

    run_and_exit(
        control.answer,
        id=id,
        action=action,
        always=always,
        command=command,
        arguments=arguments,
        json=json,
        approved=True,
        reason="",
    )


@app.command()
def reject(
    id: Id,
    action: o.Action = None,
    reason: Annotated[str, Option(help="For the agent to read.")] = "",
    json: Json = False,
) -> None:
    """Refuse a waiting action."""
    from handrail._cli.commands import control

    run_and_exit(control.answer, id=id, action=action, reason=reason, json=json, approved=False)


@app.command("set")
@with_setting_flags()
def set_(
    id: Id,
    secret: o.Secret = None,
    lookup: o.Lookup = None,
    forget: Annotated[list[str] | None, Option(metavar="NAME", help="Withdraw a secret.")] = None,
    **flags: Any,
) -> None:
    """Change a conversation's model, budgets, rights or secrets.

    This also works while the conversation is running. `--allow-host` adds a host, and `--secret`
    gives or rotates a secret.
    """
    from handrail._cli.commands import control

    run_and_exit(control.change, id=id, secret=secret, lookup=lookup, forget=forget, **flags)


@app.command()
def pause(id: Id) -> None:
    """Let the running action end, and start nothing more."""
    from handrail._cli.commands import control

    run_and_exit(control.pause, id=id)


@app.command()
def interrupt(id: Id) -> None:
    """Stop the running action now.

    Ctrl-C in `run` does the same.
    """
    from handrail._cli.commands import control

    run_and_exit(control.interrupt, id=id)


@app.command("list")
def list_(
    search: Annotated[str | None, Option(help="Words that the user or the agent said.")] = None,
    status: Annotated[str | None, Option(help="Such as running or finished.")] = None,
    parent: Annotated[str | None, Option(metavar="ID", help="List this one's sub-agents.")] = None,
    limit: Annotated[int, Option(min=1, help="How many to show.")] = 20,
    json: Json = False,
) -> None:
    """List conversations, newest first.

    \f
    See docs/guides/delegate-to-sub-agents.md.
    """
    from handrail._cli.commands import conversations

    run_and_exit(
        conversations.list_conversations,
        search=search,
        status=status,
        parent=parent,
        limit=limit,
        json=json,
    )


@app.command()
def show(id: Id, json: Json = False) -> None:
    """Print a conversation so far."""
    from handrail._cli.commands import conversations

    run_and_exit(conversations.show, id=id, json=json, follow=False)


@app.command()
def watch(id: Id, json: Json = False) -> None:
    """Print a conversation, and follow it until it finishes, fails or is interrupted."""
    from handrail._cli.commands import conversations

    run_and_exit(conversations.show, id=id, json=json, follow=True)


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
    """Print what changed in a conversation's files, as a patch.

    \f
    See docs/guides/rewind-fork-and-replay.md and docs/concepts/workspaces.md#getting-the-changes.
    """
    from handrail._cli.commands import diff as diff_commands

    run_and_exit(
        diff_commands.diff,
        id=id,
        stat=stat,
        apply=apply,
        delete_moved=delete_moved,
        workspace=workspace,
        since=since,
        to=to,
    )


app.add_typer(history.app)
app.add_typer(automations.app)
app.add_typer(evaluations.app)
app.add_typer(operations.app)


def main() -> None:
    # Collecting young objects often keeps pauses short. The last threshold keeps full
    # collections from becoming frequent as a result.
    gc.set_threshold(2_000, 1, 1_000)
    fast_exit.enable()
    if isinstance(out := sys.stdout, io.TextIOWrapper) and out.encoding.lower() != "utf-8":
        out.reconfigure(encoding=None if out.isatty() else "utf-8", errors="replace")
    try:
        app(prog_name="handrail")
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # a closed pipe, which Python would complain of again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
