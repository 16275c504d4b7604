"""The commands and their flags. Nothing heavy is imported until one of them runs."""

import gc
import os
import sys
from enum import StrEnum
from importlib import import_module
from typing import Annotated, Any

import typer
from typer import Argument, Option

from handrail import __version__

app = typer.Typer(
    help="A coding agent that works in a sandbox, on a log that survives any crash.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Service(StrEnum):
    agent = "agent"
    security = "security"
    runtime = "runtime"
    persister = "persister"
    gateway = "gateway"


Id = Annotated[str, Argument(help="A conversation's id, or the start of it.")]
Action = Annotated[str | None, Argument(help="The action's id. Needed when several wait.")]
Json = Annotated[bool, Option("--json", help="Write one JSON object a line to stdout.")]
Model = Annotated[str | None, Option(help="A LiteLLM model name, such as openai/gpt-4o.")]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The model's endpoint.")]
Sandbox = Annotated[
    str | None, Option(metavar="bwrap|local", help="bwrap by default. local is no sandbox at all.")
]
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


def _do(command: str, /, **arguments: Any) -> None:
    from handrail._cli.execute import execute

    module, function = command.split(".")
    raise typer.Exit(
        execute(getattr(import_module(f"handrail._cli.{module}"), function), arguments)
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
    workspace: Annotated[str, Option(metavar="DIR", help="The folder to work in.")] = ".",
    model: Model = None,
    base_url: BaseUrl = None,
    sandbox: Sandbox = None,
    confirm: Confirm = None,
    max_steps: MaxSteps = None,
    mode: Mode = None,
    network: Network = None,
    allow_hosts: AllowHosts = None,
    secret: Secret = None,
    lookup: Lookup = None,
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
    _do("running.run", **locals())


@app.command()
def demo(sandbox: Sandbox = None, json: Json = False) -> None:
    """Watch a scripted model fix a bundled sample. Needs no key."""
    _do("demo.demo", **locals())


@app.command()
def resume(
    id: Id,
    model: Model = None,
    base_url: BaseUrl = None,
    confirm: Confirm = None,
    max_steps: MaxSteps = None,
    mode: Mode = None,
    network: Network = None,
    allow_hosts: AllowHosts = None,
    json: Json = False,
) -> None:
    """Carry on after a pause, an interrupt, an error or a crash."""
    _do("running.resume", **locals())


@app.command()
def send(
    id: Id, text: Annotated[str, Argument(help="- reads it from stdin.")], json: Json = False
) -> None:
    """Say something to the agent."""
    _do("steering.send", **locals())


@app.command()
def approve(
    id: Id,
    action: Action = None,
    always: Annotated[
        bool, Option("--always", help="And the same again, in this conversation.")
    ] = False,
    json: Json = False,
) -> None:
    """Let a waiting action run."""
    _do("steering.answer", approved=True, reason="", **locals())


@app.command()
def reject(
    id: Id,
    action: Action = None,
    reason: Annotated[str, Option(help="For the agent to read.")] = "",
    json: Json = False,
) -> None:
    """Refuse a waiting action."""
    _do("steering.answer", approved=False, **locals())


@app.command("set")
def set_(
    id: Id,
    confirm: Confirm = None,
    mode: Mode = None,
    network: Network = None,
    allow_hosts: AllowHosts = None,
    secret: Secret = None,
    lookup: Lookup = None,
    forget: Annotated[list[str] | None, Option(metavar="NAME", help="Withdraw a secret.")] = None,
) -> None:
    """Change what a conversation may do, or give or rotate a secret. It may be running."""
    _do("steering.change", **locals())


@app.command()
def pause(id: Id) -> None:
    """Let the running action end, and start nothing more."""
    _do("steering.pause", **locals())


@app.command()
def interrupt(id: Id) -> None:
    """Stop the running action now."""
    _do("steering.interrupt", **locals())


@app.command("list")
def list_(
    search: Annotated[str | None, Option(help="Words that the user or the agent said.")] = None,
    status: Annotated[str | None, Option(help="Such as running or finished.")] = None,
    limit: Annotated[int, Option(min=1, help="How many to show.")] = 20,
    json: Json = False,
) -> None:
    """List conversations, newest first."""
    _do("reading.list_conversations", **locals())


@app.command()
def show(id: Id, json: Json = False) -> None:
    """Print a conversation so far."""
    _do("reading.show", follow=False, **locals())


@app.command()
def watch(id: Id, json: Json = False) -> None:
    """Print a conversation, and follow it until it ends."""
    _do("reading.show", follow=True, **locals())


@app.command()
def diff(
    id: Id,
    stat: Annotated[bool, Option("--stat", help="Only name the files.")] = False,
    apply: Annotated[bool, Option("--apply", help="Make the changes in your folder.")] = False,
    workspace: Annotated[
        str | None, Option(metavar="DIR", help="With --apply, the folder to change.")
    ] = None,
) -> None:
    """Print what changed in a conversation's files, as a patch."""
    _do("diffing.diff", **locals())


app.add_typer(policy := typer.Typer(no_args_is_help=True), name="policy", help="Try the policy.")


@policy.command()
def check(
    command: Annotated[str, Argument(help="- reads JSON strings from stdin, one a line.")],
    workspace: Annotated[str, Option(metavar="DIR", help="Where it would run.")] = ".",
    sandbox: Sandbox = None,
    confirm: Confirm = None,
) -> None:
    """Explain the verdict that a shell command would get. It is not run."""
    _do("checking.check", **locals())


app.add_typer(keys := typer.Typer(no_args_is_help=True), name="keys", help="Manage gateway keys.")


@keys.command("create")
def create_key(
    name: Annotated[str, Argument(help="Who or what it is for.")],
    role: Annotated[
        str, Option(metavar="observe|operate|admin", help="Read; also write; also manage keys.")
    ],
    days: Annotated[
        int | None, Option(min=1, max=36_500, help="Until it expires. By default it does not.")
    ] = None,
    tenant: Tenant = None,
    json: Json = False,
) -> None:
    """Make a key, and print it this once."""
    _do("keys.create", **locals())


@keys.command("list")
def list_keys(tenant: Tenant = None, json: Json = False) -> None:
    """List the keys that are not revoked."""
    _do("keys.list_keys", **locals())


@keys.command("revoke")
def revoke_key(
    id: Annotated[str, Argument(help="As `keys list` shows it.")], tenant: Tenant = None
) -> None:
    """Have every gateway refuse a key, within seconds."""
    _do("keys.revoke", **locals())


@app.command()
def up(port: Port = None) -> None:
    """Run all five services in one process, with the gateway on loopback."""
    _do("serving.up", **locals())


@app.command()
def serve(
    service: Service,
    host: Annotated[str | None, Option(help="The gateway's address. Loopback by default.")] = None,
    port: Port = None,
) -> None:
    """Run one replica of one service."""
    _do("serving.serve", **locals())


@app.command()
def rebuild() -> None:
    """Empty the persister's database, and fill it again from the log."""
    _do("serving.rebuild")


@app.command()
def backup(file: Annotated[str, Argument(help="Where to write it. - is stdout.")]) -> None:
    """Copy the log, the blobs and the keys' digests to one file, while the services run."""
    _do("backups.backup", **locals())


@app.command()
def restore(
    file: Annotated[str, Argument(help="What `backup` wrote. - is stdin.")],
    check: Annotated[bool, Option("--check", help="Only see that the file is whole.")] = False,
) -> None:
    """Fill an empty bus from a backup."""
    _do("backups.restore", **locals())


@app.command()
def doctor() -> None:
    """Check the settings, the bus and the sandbox."""
    _do("doctor.doctor")


def main() -> None:
    gc.set_threshold(50_000, 20, 100)  # the default rescans all that was imported, again and again
    try:
        app(prog_name="handrail")
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # a closed pipe, which Python would complain of again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
