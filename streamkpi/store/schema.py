"""The layout of a store, and how one is opened, made and locked."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamkpi.errors import StoreError, StoreInUse

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"SKPI")

_TABLES = (
    # Settings, positions, clocks, classes, gaps, rules, alerts and the outbox, as JSON.
    "CREATE TABLE progress (kind TEXT, name TEXT, value TEXT, crc INTEGER,"
    " PRIMARY KEY (kind, name)) WITHOUT ROWID",
    # A pane is the merge of its parts: a base, and the deltas appended since.
    "CREATE TABLE panes (kind INTEGER, start INTEGER, field TEXT, value TEXT, base_size INTEGER,"
    " delta_size INTEGER, PRIMARY KEY (start, field, value, kind)) WITHOUT ROWID",
    "CREATE INDEX outweighed ON panes (start) WHERE delta_size > base_size",
    # Each can be read and checked without those that follow it.
    "CREATE TABLE parts (kind INTEGER, start INTEGER, field TEXT, value TEXT, predictions INTEGER,"
    " sums_crc INTEGER, sums BLOB, histogram_crc INTEGER, histogram BLOB,"
    " extras_crc INTEGER, extras BLOB)",
    "CREATE INDEX parts_of_pane ON parts (start, field, value)",
    "CREATE TABLE tallies (start INTEGER, fate TEXT, count INTEGER, PRIMARY KEY (start, fate))"
    " WITHOUT ROWID",
    "CREATE TABLE rejects (id INTEGER PRIMARY KEY, place TEXT, reason TEXT, text TEXT)",
    # The label join's, whose values are MessagePack.
    "CREATE TABLE entries (key BLOB PRIMARY KEY, crc INTEGER, value BLOB) WITHOUT ROWID",
    *(
        f"CREATE TABLE {table} (key INTEGER PRIMARY KEY, crc INTEGER, value BLOB)"
        for table in ("journal", "cohorts", "rows", "matches", "voided", "verdicts")
    ),
)


@contextmanager
def store_errors(name: object) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_CORRUPT:
            raise damaged(name, error) from error
        # A quota, or a limit on the size of files, shows as an I/O error.
        advice = ". Check that the disk has room: the last checkpoint is whole"
        is_disk = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
        raise StoreError(f"{name}: {error}{advice if is_disk else ''}") from error


def damaged(name: object, cause: object) -> StoreError:
    return StoreError(f"{name} is damaged: {cause}. Restore a backup, or start a new state")


def lock(path: Path) -> sqlite3.Connection:
    """Holds the right to write until it is closed, or the process ends in any way."""
    if not path.parent.is_dir():
        raise StoreError(f"{path}: the folder {path.parent} does not exist")
    # SQLite's locks work on every platform, and a forked child does not inherit them.
    held = sqlite3.connect(
        f"{path.resolve()}-lock", timeout=1, isolation_level=None, check_same_thread=False
    )
    try:
        held.execute("PRAGMA journal_mode = OFF")
        held.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        held.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise StoreInUse(f"{path} is in use: another monitor is writing to it") from None
        raise
    return held


def connect(path: Path | None, *, writing: bool) -> sqlite3.Connection:
    """With no path, a private database that SQLite deletes."""
    address = f"{path.absolute().as_uri()}?mode={'rwc' if writing else 'ro'}" if path else ""
    return sqlite3.connect(
        address, uri=True, timeout=30, isolation_level=None, check_same_thread=False
    )


def is_new(database: sqlite3.Connection, name: object) -> bool:
    """Whether the database is empty. Refuses one that holds anything but a store that we read."""
    application, version, tables = database.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not tables:
        return True
    if application != _APPLICATION_ID:
        raise StoreError(f"{name} is a database, but not a streamkpi store")
    if version != FORMAT:
        raise StoreError(
            f"{name} is in format {version}, and this streamkpi reads format {FORMAT}: upgrade it"
        )
    return False


def create(database: sqlite3.Connection) -> None:
    for statement in _TABLES:
        database.execute(statement)
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {FORMAT}")
