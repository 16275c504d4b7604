"""Opens the database, SQLite or PostgreSQL, and brings its tables up to date.

Several persisters may share one. A transaction with the option `writes` shuts out the others
before it reads anything.
"""

import fcntl
import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from handrail_schemas.errors import HandrailError, one_line

MIGRATIONS = Path(__file__).parent / "migrations"
BUSY_SECONDS = 30
STALLED_SECONDS = 5
WRITERS_LOCK = int.from_bytes(b"handrail")


def open_database(where: str | Path) -> Engine:
    """`where` is a PostgreSQL URL, or the path of an SQLite file."""
    try:
        return _sqlite(where) if isinstance(where, Path) else _postgresql(where)
    except DBAPIError as error:
        remedy = (
            f"If {where} is damaged, delete it: it is rebuilt from the log."
            if isinstance(where, Path)
            else "Check HANDRAIL_DATABASE_URL and the server."
        )
        cause = one_line(str(error.orig), 200).rstrip(".")
        raise HandrailError(f"Cannot open the database: {cause}. {remedy}") from None


def _postgresql(address: str) -> Engine:
    try:
        url = make_url(address)
        if url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
            raise ValueError
        engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            connect_args={"connect_timeout": 10, "client_encoding": "utf8"},
        )
    except (ArgumentError, ValueError):
        raise HandrailError(
            "HANDRAIL_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME, "
            "with any @ in the password written as %40."
        ) from None
    except ImportError:
        raise HandrailError(
            "PostgreSQL needs a driver. Install Handrail with its `postgres` extra."
        ) from None

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if connection.get_execution_options().get("writes"):
            # A persister that freezes must not keep the lock.
            connection.exec_driver_sql(
                f"SET LOCAL idle_in_transaction_session_timeout = '{STALLED_SECONDS}s'"
            )
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({WRITERS_LOCK})")

    with engine.execution_options(writes=True).begin() as connection:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        migrate(connection)
    return engine


def _sqlite(path: Path) -> Engine:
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
