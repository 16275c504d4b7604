"""Damages a test's own stores, as a disk fault would."""

import os

from sqlalchemy import text

from handrail._launch import services
from handrail._settings import load
from handrail_common.locks import locked
from handrail_persister.database import open_database
from tests.support.processes import is_running, named
from tests.support.waiting import eventually


def truncate_log(home, size=4096, crashed=True):
    """Cut `size` bytes off the end of the stored log.

    With `crashed`, the index is removed too. The server then reuses the lost sequence numbers for
    new events, as it does after a crash.
    """
    [folder] = home.glob("nats/jetstream/*/streams/HANDRAIL/msgs")
    block = max(folder.glob("*.blk"), key=lambda path: int(path.stem))
    os.truncate(block, block.stat().st_size - size)
    if crashed:
        (folder / "index.db").unlink(missing_ok=True)


async def truncate_live_log(home, size=4096):
    """Kill the embedded server, and truncate the log before its clients can restart it."""
    with locked(home / "nats" / "start.lock"):
        [server] = [p for p in named(home, "nats-server") if p.name() == "nats-server"]
        server.kill()
        await eventually(lambda: not is_running(server))
        truncate_log(home, size)


def sql(statement):
    """Run a statement on the test's database, and return its rows if it has any."""
    engine = open_database(services.database(load()))
    try:
        with engine.begin() as connection:
            result = connection.execute(text(statement))
            return result.all() if result.returns_rows else None
    finally:
        engine.dispose()


def signed_heads():
    """Return the signed chain heads that the database holds."""
    return {head for (head,) in sql("SELECT head FROM heads")}
