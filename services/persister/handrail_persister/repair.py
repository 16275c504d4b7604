"""Replaces a database that was deleted or damaged, and carries over what the log cannot give back.

All tables but the signed heads and the lost events are filled again from the log. Every method
blocks, and several processes may repair one database at the same time.
"""

import sqlite3
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, Engine, Table, inspect, select
from sqlalchemy.exc import DBAPIError

from handrail_common.logger import logger
from handrail_persister import database as databases
from handrail_persister.database import DamagedDatabaseError, insert_missing, open_database
from handrail_persister.tables import heads, lost_events, metadata, passages
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.hash_chain import SignedHashChainHead

Rows = dict[Table, list[dict[str, Any]]]
_IRREPLACEABLE: dict[Table, tuple[str, type[BaseModel]]] = {
    heads: ("head", SignedHashChainHead),
    lost_events: ("event", Event),
}
"""For each such table, the column that holds its JSON, and the model of that JSON."""


class SelfRepairingDatabase:
    """A database that can be replaced when damaged. Never cache `engine`: a repair may swap it."""

    engine: Engine

    def __init__(self, where: str | Path) -> None:
        self._where = where
        self._lock = threading.Lock()
        self._file: _SqliteFileSalvageHandle | None = None
        try:
            self._open()
        except DamagedDatabaseError as error:
            assert isinstance(where, Path)
            self._file = _SqliteFileSalvageHandle(where)
            self._replace_file(self._file, str(error))

    def close(self) -> None:
        self.engine.dispose()
        if self._file:
            self._file.close()

    def raise_if_replaced(self) -> None:
        """SQLite goes on using a file that was deleted, and reports no error."""
        if self._file and not self._file.is_in_place():
            raise DamagedDatabaseError("its file was deleted or replaced")

    def raise_if_damaged(self) -> None:
        """Read all of an SQLite file, to find damage that no query has come upon yet."""
        if self._file:
            with self.engine.begin() as connection:
                verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()
            if verdict != "ok":
                raise DamagedDatabaseError(str(verdict))

    def repair(self, cause: str) -> None:
        with self._lock:
            if self._file:
                damaged = self.engine
                self._replace_file(self._file, cause)
                damaged.dispose()
            else:
                logger.warning("the database is damaged, and will be rebuilt", cause=cause)
                self._replace_tables()

    def _open(self) -> None:
        self.engine = open_database(self._where)
        if isinstance(self._where, Path):
            self._file = _SqliteFileSalvageHandle(self._where)

    def _replace_file(self, old: "_SqliteFileSalvageHandle", cause: str) -> None:
        logger.warning("the database is damaged or gone, and will be rebuilt", cause=cause)
        rows, is_complete = old.salvage()
        with databases.file_lock(old.path):
            if old.is_in_place():  # Otherwise it was deleted, or another process has replaced it.
                _set_aside(old.path, is_complete)
        try:
            engine = open_database(old.path)
        except DamagedDatabaseError:  # Somebody has put another file there, which is damaged too.
            with (
                closing(_SqliteFileSalvageHandle(old.path)) as other,
                databases.file_lock(old.path),
            ):
                if other.is_in_place():
                    _set_aside(old.path, is_salvaged=False)
            engine = open_database(old.path)
        with engine.execution_options(writes=True).begin() as connection:
            _put_back(connection, rows)
        self.engine, self._file = engine, _SqliteFileSalvageHandle(old.path)
        old.close()

    def _replace_tables(self) -> None:
        """Recreate the tables in one transaction, so that the heads stay if any part fails."""
        with self.engine.execution_options(writes=True).begin() as connection:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            databases.known_revision(connection)
            rows: Rows = {
                table: [dict(row) for row in connection.execute(select(table)).mappings()]
                for table in _IRREPLACEABLE
                if inspect(connection).has_table(table.name)
            }
            names = ", ".join([*metadata.tables, passages.name, "alembic_version"])
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {names}")
            databases.migrate(connection)
            _put_back(connection, rows)


class _SqliteFileSalvageHandle:
    """Holds an SQLite file open, so that its heads can still be read after it is deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection = databases.connect_to_file(path)
        self._connection.row_factory = sqlite3.Row
        self._connection.text_factory = lambda data: data.decode(errors="replace")
        self._inode = path.stat().st_ino
        with suppress(sqlite3.DatabaseError):  # The first read opens the write-ahead log too.
            self._connection.execute("SELECT count(*) FROM sqlite_schema").fetchall()

    def close(self) -> None:
        self._connection.close()

    def is_in_place(self) -> bool:
        with suppress(FileNotFoundError):
            return self.path.stat().st_ino == self._inode
        return False

    def salvage(self) -> tuple[Rows, bool]:
        """Return the rows that can still be read, and whether those are all the rows."""
        rows: Rows = {}
        is_complete = True
        for table, (column, model) in _IRREPLACEABLE.items():
            found: list[dict[str, Any]] = []
            # A scan ends at the first damaged page, so a second one comes from the other end.
            if not self._scan(table, "ASC", found):
                is_complete = False
                self._scan(table, "DESC", found)
            rows[table] = [row for row in found if _is_whole(row, column, model)]
            is_complete = is_complete and len(rows[table]) == len(found)
        return rows, is_complete

    def _scan(self, table: Table, order: str, found: list[dict[str, Any]]) -> bool:
        defaults = {"retired": 0} if table is heads else {}  # An older file lacks this column.
        try:
            for row in self._connection.execute(f"SELECT * FROM {table} ORDER BY rowid {order}"):
                found.append(defaults | dict(row))
        except sqlite3.DatabaseError as error:
            return "no such table" in str(error)
        return True


def _is_whole(row: dict[str, Any], column: str, model: type[BaseModel]) -> bool:
    try:
        model.model_validate_json(row[column])
    except ValidationError:
        return False
    return None not in row.values()


def _set_aside(path: Path, is_salvaged: bool) -> None:
    """Delete a damaged file, or rename it if it may hold signed heads that could not be read."""
    moved_path = f"{path}.damaged-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            if is_salvaged:
                Path(f"{path}{suffix}").unlink()
            else:
                Path(f"{path}{suffix}").rename(moved_path + suffix)
    if not is_salvaged:
        logger.warning(
            "some signed heads could not be read, so the old file is kept", file=moved_path
        )


def _put_back(connection: Connection, rows: Rows) -> None:
    for table, table_rows in rows.items():
        insert_missing(connection, table, table_rows)


def damage_in(error: BaseException) -> str | None:
    """Return the cause if the error means that the database has to be repaired, or else None."""
    if isinstance(error, DamagedDatabaseError):
        return str(error)
    if isinstance(error, DBAPIError) and databases.means_damage(error):
        return databases.cause_of(error)
    return None
