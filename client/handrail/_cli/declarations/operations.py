"""Declares the commands for operators, who run Handrail for other people."""

from enum import StrEnum
from typing import Annotated, Any

import typer
from typer import Argument, Option

from handrail._cli.options import Json, Port, Sandbox, Tenant, run_and_exit
from handrail._cli.setting_flags import with_setting_flags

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
@with_setting_flags(only=["confirm"])
def check(
    command: Annotated[str, Argument(help="- reads JSON strings from stdin, one a line.")],
    workspace: Annotated[str, Option(metavar="DIR", help="Where it would run.")] = ".",
    sandbox: Sandbox = None,
    **flags: Any,
) -> None:
    """Explain the verdict that a shell command would get. It is not run.

    \f
    See docs/guides/write-a-policy.md#test-a-policy.
    """
    from handrail._cli.commands import policy as policy_commands

    run_and_exit(
        policy_commands.check, command=command, workspace=workspace, sandbox=sandbox, **flags
    )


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
    """Make a gateway key, and print it.

    The key is never shown again.

    \f
    See docs/reference/gateway.md#keys.
    """
    from handrail._cli.commands import keys as keys_commands

    run_and_exit(keys_commands.create, name=name, role=role, days=days, tenant=tenant, json=json)


@keys.command("list")
def list_keys(tenant: Tenant = None, json: Json = False) -> None:
    """List a tenant's keys that are not revoked.

    On the bus, all `keys` commands take `--tenant`. With `HANDRAIL_URL` they apply to the tenant of
    your key.
    """
    from handrail._cli.commands import keys as keys_commands

    run_and_exit(keys_commands.list_keys, tenant=tenant, json=json)


@keys.command("enable")
def enable_keys(
    ids: Annotated[list[str], Argument(metavar="ID...", help="As `keys list` shows them.")],
    tenant: Tenant = None,
) -> None:
    """Enable keys that a restore has disabled.

    \f
    See docs/operating/back-up-and-restore.md.
    """
    from handrail._cli.commands import keys as keys_commands

    run_and_exit(keys_commands.enable, ids=ids, tenant=tenant)


@keys.command("revoke")
def revoke_key(
    id: Annotated[str, Argument(help="As `keys list` shows it.")], tenant: Tenant = None
) -> None:
    """Have every gateway refuse a key, within seconds."""
    from handrail._cli.commands import keys as keys_commands

    run_and_exit(keys_commands.revoke, id=id, tenant=tenant)


@app.command()
def up(port: Port = None) -> None:
    """Run all services in one process, with the gateway and the console on loopback.

    \f
    See docs/reference/gateway.md and docs/guides/use-the-web-console.md.
    """
    from handrail._cli.commands import serve as serve_commands

    run_and_exit(serve_commands.up, port=port)


@app.command()
def serve(
    service: ServiceName,
    host: Annotated[str | None, Option(help="The gateway's address. Loopback by default.")] = None,
    port: Port = None,
) -> None:
    """Run one replica of one service."""
    from handrail._cli.commands import serve as serve_commands

    run_and_exit(serve_commands.serve, service=service, host=host, port=port)


@app.command()
def rebuild() -> None:
    """Empty the persister's database, and fill it again from the log.

    Its signed heads are kept. This is safe while the services run.
    """
    from handrail._cli.commands import serve as serve_commands

    run_and_exit(serve_commands.rebuild)


@app.command()
def prune(
    watch: Annotated[
        bool, Option("--watch", help="Keep running and prune continuously, as `up` does.")
    ] = False,
) -> None:
    """Remove from the bus what was deleted, or is past HANDRAIL_RETENTION_DAYS."""
    from handrail._cli.commands import archive

    run_and_exit(archive.prune, watch=watch)


@app.command()
def backup(file: Annotated[str, Argument(help="Where to write it. - is stdout.")]) -> None:
    """Copy all that is on the bus to one file, while the services run.

    \f
    See docs/operating/back-up-and-restore.md.
    """
    from handrail._cli.commands import backups

    run_and_exit(backups.backup, file=file)


@app.command()
def restore(
    file: Annotated[str, Argument(help="What `backup` wrote. - is stdin.")],
    check: Annotated[bool, Option("--check", help="Only see that the file is whole.")] = False,
) -> None:
    """Fill an empty bus from a backup."""
    from handrail._cli.commands import backups

    run_and_exit(backups.restore, file=file, check=check)


@app.command()
def doctor() -> None:
    """Check the installation.

    It checks the settings, the data folder, the bus, the policy, the sandbox and git, and sends the
    model one short request.
    """
    from handrail._cli.commands import doctor as doctor_commands

    run_and_exit(doctor_commands.doctor)
