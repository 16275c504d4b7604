"""Opens the database, SQLite or PostgreSQL, and brings its tables up to date.

Several persisters may share one database. A transaction with the option `writes` locks out other
writers before it reads anything.
"""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError

from handrail_schemas.errors import HandrailError, one_line

MIGRATIONS = Path(__file__).parent / "migrations"
BUSY_SECONDS = 30
STALLED_SECONDS = 5
WRITERS_LOCK = int.from_bytes(b"handrail")
# PostgreSQL's codes for a missing table, corrupt data and a corrupt index.
_DAMAGE_STATES = ("42P01", "XX001", "XX002")
_DISK_FULL_STATE = "53100"
_LIMIT_STATES = "54"
_DAMAGE_CODES = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_DAMAGE_TEXTS = ("no such table", "Could not decode to UTF-8", "fts5", "vtable constructor failed")

Model = TypeVar("Model", bound=BaseModel)


class DamagedDatabaseError(HandrailError):
    """The database has to be repaired before it can be used."""


def cause_of(error: DBAPIError) -> str:
    return one_line(str(error.orig), 200).rstrip(".")


def means_damage(error: DBAPIError) -> bool:
    if isinstance(error.orig, sqlite3.Error):
        code = getattr(error.orig, "sqlite_errorname", "")
        return code.startswith(_DAMAGE_CODES) or str(error.orig).startswith(_DAMAGE_TEXTS)
    return getattr(error.orig, "sqlstate", None) in _DAMAGE_STATES


def means_refused_value(error: DBAPIError) -> bool:
    """Whether the database works, and only refused a value, as one that is too large."""
    is_past_a_limit = str(getattr(error.orig, "sqlstate", "")).startswith(_LIMIT_STATES)
    return is_past_a_limit or isinstance(error, DataError | IntegrityError)


def explain_failure(error: DBAPIError) -> str:
    """Describe an error in one sentence with the cause and one with the remedy."""
    sqlite_code = getattr(error.orig, "sqlite_errorname", "")
    if sqlite_code == "SQLITE_FULL" or getattr(error.orig, "sqlstate", None) == _DISK_FULL_STATE:
        return "The database's disk is full. Free some space there, and the persister catches up."
    if isinstance(error.orig, sqlite3.Error):
        return f"The database failed: {cause_of(error)}. Check the data folder and its disk."
    return f"The database failed: {cause_of(error)}. Check HANDRAIL_DATABASE_URL and the server."


def insert_missing(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Insert those of the rows whose primary key is not in the table yet."""
    if rows:
        insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
        connection.execute(insert(table).on_conflict_do_nothing(), rows)


def read_row(model: type[Model], text: str) -> Model:
    """Parse a row. Rows are validated when written, so a failure here means later damage."""
    try:
        return model.model_validate_json(text)
    except ValidationError:
        raise DamagedDatabaseError(f"a stored {model.__name__.lower()} cannot be read") from None


def open_database(where: str | Path) -> Engine:
    """`where` is a PostgreSQL URL, or the path of an SQLite file."""
    try:
        return _sqlite(where) if isinstance(where, Path) else _postgresql(where)
    except DBAPIError as error:
        if isinstance(where, Path) and means_damage(error):
            raise DamagedDatabaseError(cause_of(error)) from None
        raise HandrailError(explain_failure(error)) from None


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
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, creator=lambda: connect_to_file(path))

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")  # The log has what a power cut loses.

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    # SQLite does not wait for another process while it switches a new file to WAL mode.
    with file_lock(path):
        if not path.exists():
            # These belong to a file that was deleted, which another process may still have open.
            for suffix in ("-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            path.touch(0o600)
        try:
            with engine.execution_options(writes=True).begin() as connection:
                migrate(connection)
        except BaseException:
            engine.dispose()
            raise
    return engine


def connect_to_file(path: Path) -> sqlite3.Connection:
    """This never creates the file: a new one must not share the old one's write-ahead log."""
    uri = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(uri, timeout=BUSY_SECONDS, check_same_thread=False, uri=True)


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Hold the lock under which an SQLite file is created or replaced."""
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _revisions() -> list[str]:
    return sorted(file.name.partition("_")[0] for file in MIGRATIONS.glob("versions/*.py"))


def known_revision(connection: Connection) -> str | None:
    """Return the schema's revision. Raise if a newer release has migrated the database."""
    current = None
    if inspect(connection).has_table("alembic_version"):
        current = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if current not in (None, *_revisions()):
        raise HandrailError("The database was made by a newer release. Upgrade Handrail.")
    return current


def migrate(connection: Connection) -> None:
    if known_revision(connection) != _revisions()[-1]:
        from alembic import command, config  # Alembic is slow to import, and seldom needed.

        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(settings, "head")
