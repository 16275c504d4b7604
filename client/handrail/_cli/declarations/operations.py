"""Declares the commands for operators, who run Handrail for other people."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from handrail._cli.options import Confirm, Json, Port, Sandbox, Tenant, do

app = typer.Typer()


class ServiceName(StrEnum):
    """The services that `handrail serve` can run."""

    agent = "agent"
    security = "security"
    runtime = "runtime"
    persister = "persister"
    automation = "automation"
    gateway = "gateway"


app.add_typer(policy := typer.Typer(no_args_is_help=True), name="policy", help="Try the policy.")


@policy.command()
def check(
    command: Annotated[str, Argument(help="- reads JSON strings from stdin, one a line.")],
    workspace: Annotated[str, Option(metavar="DIR", help="Where it would run.")] = ".",
    sandbox: Sandbox = None,
    confirm: Confirm = None,
) -> None:
    """Explain the verdict that a shell command would get. It is not run."""
    do("policy.check", **locals())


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
    do("keys.create", **locals())


@keys.command("list")
def list_keys(tenant: Tenant = None, json: Json = False) -> None:
    """List the keys that are not revoked."""
    do("keys.list_keys", **locals())


@keys.command("enable")
def enable_keys(
    ids: Annotated[list[str], Argument(metavar="ID...", help="As `keys list` shows them.")],
    tenant: Tenant = None,
) -> None:
    """Turn on keys that came from a backup."""
    do("keys.enable", **locals())


@keys.command("revoke")
def revoke_key(
    id: Annotated[str, Argument(help="As `keys list` shows it.")], tenant: Tenant = None
) -> None:
    """Have every gateway refuse a key, within seconds."""
    do("keys.revoke", **locals())


@app.command()
def up(port: Port = None) -> None:
    """Run all services in one process, with the gateway on loopback."""
    do("serve.up", **locals())


@app.command()
def serve(
    service: ServiceName,
    host: Annotated[str | None, Option(help="The gateway's address. Loopback by default.")] = None,
    port: Port = None,
) -> None:
    """Run one replica of one service."""
    do("serve.serve", **locals())


@app.command()
def rebuild() -> None:
    """Fill the persister's database again from the log. Its signed heads are kept."""
    do("serve.rebuild")


@app.command()
def prune(
    watch: Annotated[bool, Option("--watch", help="Go on doing so, as `up` does.")] = False,
) -> None:
    """Remove from the bus what was deleted, or is past HANDRAIL_RETENTION_DAYS."""
    do("archive.prune", **locals())


@app.command()
def backup(file: Annotated[str, Argument(help="Where to write it. - is stdout.")]) -> None:
    """Copy all that is on the bus to one file, while the services run."""
    do("backups.backup", **locals())


@app.command()
def restore(
    file: Annotated[str, Argument(help="What `backup` wrote. - is stdin.")],
    check: Annotated[bool, Option("--check", help="Only see that the file is whole.")] = False,
) -> None:
    """Fill an empty bus from a backup."""
    do("backups.restore", **locals())


@app.command()
def doctor() -> None:
    """Check the settings, the bus and the sandbox, and send the model one short request."""
    do("doctor.doctor")
