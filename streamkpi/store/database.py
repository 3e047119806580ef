"""How a store's SQLite file is opened and locked, and how its failures are worded."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamkpi.errors import StoreError, StoreInUse

# The first version to take 32,766 variables in a statement, which the label join needs.
_MIN_SQLITE = (3, 32)


class Database(sqlite3.Connection):
    name: object  # for messages
    unlocked: tuple[Path, int] | None = None  # a file that is read without locks, and its mtime

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[None]:
        """All or nothing for a writer, and one unchanging view for a reader. They may nest.

        With `writing` it waits for the lock at once: after a read, SQLite would not wait for it.
        """
        with store_errors(self.name):
            if self.in_transaction:
                yield
                return
            self.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            try:
                yield
                self.execute("COMMIT")
            finally:
                self.rollback()
                if self.unlocked and self.unlocked[0].stat().st_mtime_ns != self.unlocked[1]:
                    raise StoreError(f"{self.name} was written to during the read: try again")

    def damaged(self, cause: object) -> StoreError:
        return _damaged(self.name, cause)


def connect(path: Path | None, *, writing: bool) -> Database:
    """With no path, a private database that SQLite deletes."""
    if sqlite3.sqlite_version_info < _MIN_SQLITE:
        raise StoreError(
            f"streamkpi needs SQLite {_MIN_SQLITE[0]}.{_MIN_SQLITE[1]} or later, and this Python "
            f"has {sqlite3.sqlite_version}: upgrade the system's SQLite, or use another Python"
        )
    address = f"{path.absolute().as_uri()}?mode={'rwc' if writing else 'ro'}" if path else ""
    unlocked = (
        (path, path.stat().st_mtime_ns) if path and not writing and _is_at_rest(path) else None
    )
    database = sqlite3.connect(
        address + "&immutable=1" * bool(unlocked),
        timeout=30,
        uri=True,
        isolation_level=None,
        check_same_thread=False,
        factory=Database,
    )
    database.name, database.unlocked = name_of(path), unlocked
    return database


def _is_at_rest(path: Path) -> bool:
    """Whether no monitor has it open, and we may not make the files that SQLite locks with.

    If we made them beside another user's store, that user's monitor could not write to them.
    """
    path = path.resolve()
    may_write = all(os.access(each, os.W_OK) for each in (path, path.parent))
    return not (may_write or Path(f"{path}-wal").exists())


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


def name_of(path: Path | None) -> object:
    return path or "the temporary store"


def placeholders(count: int) -> str:
    return ", ".join("?" * count)


@contextmanager
def store_errors(name: object) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_CORRUPT:
            raise _damaged(name, error) from error
        # A quota, or a limit on the size of files, shows as an I/O error.
        advice = ". Check that the disk has room: the last checkpoint is whole"
        is_disk = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
        raise StoreError(f"{name}: {error}{advice if is_disk else ''}") from error


def _damaged(name: object, cause: object) -> StoreError:
    return StoreError(f"{name} is damaged: {cause}. Restore a backup, or start a new state")
