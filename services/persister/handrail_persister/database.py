"""Opens the SQLite file, and brings its tables up to date."""

import fcntl
import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text

from handrail_schemas.errors import HandrailError

MIGRATIONS = Path(__file__).parent / "migrations"
BUSY_SECONDS = 30


def open_database(path: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)), connect_args={"timeout": BUSY_SECONDS}
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")  # what a power cut loses is read again

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # Several persisters may share the file. A writer locks it before it reads its position.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    # SQLite does not wait for a rival while it turns a new file to WAL.
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with engine.execution_options(writes=True).begin() as connection:
            migrate(connection)
    return engine


def migrate(connection: Connection) -> None:
    revisions = sorted(file.name.partition("_")[0] for file in MIGRATIONS.glob("versions/*.py"))
    current = None
    if inspect(connection).has_table("alembic_version"):
        current = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if current not in (None, *revisions):
        raise HandrailError("The database was made by a newer release. Upgrade Handrail.")
    if current != revisions[-1]:
        from alembic import command, config  # slow to import, and seldom needed

        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(settings, "head")
