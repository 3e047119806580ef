"""Runs the user's query. No message from here holds the password."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from streamkpi.config.loading import expand
from streamkpi.errors import ConfigError, MissingExtra, SourceError, printable

try:
    import sqlalchemy as sa
except ImportError:
    raise MissingExtra("Reading a database", "sql") from None

BATCH_ROWS = 2**13

_REFUSED = re.compile(
    r"authenticat|access denied|login failed|password|pg_hba|does not exist|invalid", re.I
)
# SQLSTATE classes, and SQLite's names, of a lost connection, a conflict or a lack of resources.
_PASSING = ("08", "40", "53", "55", "57", *(f"SQLITE_{x}" for x in ("BUSY", "LOCKED", "IOERR")))
# Without these, a host that has vanished is waited for for hours.
_LIBPQ = {"connect_timeout": "5", "keepalives_idle": "30", "tcp_user_timeout": "60000"}


class DatabaseAway(Exception):
    """A later attempt may succeed."""


class SqlDatabase:
    def __init__(self, address: str, query: str, key: str) -> None:
        """`key` is the address's, for messages."""
        login, at, rest = address.rpartition("@")
        place, mark, options = rest.partition("?")
        login, options = (expand(x, key, partial(quote, safe="")) for x in (login, options))
        address = login + at + expand(place, key) + mark + options
        try:
            url = sa.make_url(re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", address))
            if "@" in f"{url.host}{url.database}" and url.get_backend_name() != "sqlite":
                raise ValueError  # the rest of a password
            self._engine = sa.create_engine(_for_reading(url), hide_parameters=True)
        except ImportError as error:
            raise ConfigError(f"{key}: its driver is missing: pip install {error.name}") from None
        except (sa.exc.ArgumentError, ValueError):
            raise ConfigError(
                f"{key}: expected an address such as postgresql://USER:${{PASSWORD}}@HOST/NAME or "
                "sqlite:///PATH, of a kind that SQLAlchemy knows"
            ) from None
        self.name = printable(f"the database {Path(url.database or url.host or '').name}")
        self._secrets = [x for x in (url.password, url.query.get("password")) if isinstance(x, str)]
        # A colon would start a parameter, and a last comment would swallow the bracket.
        statement = query.strip().rstrip(";").replace(":", r"\:") + "\n"
        self._rows = sa.text(statement).columns().subquery("streamkpi_rows")
        self._has_connected = False

    def columns(self) -> list[str]:
        with self._connected() as connection:
            return list(connection.execute(self._select().where(sa.false())).keys())

    def rows(
        self, cursor: str | None, after: object = None, *, is_brief: bool = False
    ) -> Iterator[Sequence[Any]]:
        """In batches. With a cursor, in its order and without the rows that lack one."""
        statement = self._select()
        if cursor:
            statement = statement.where(_is_after(cursor, after)).order_by(sa.column(cursor))
        with self._connected() as connection:
            if not is_brief and _blocks_writers(connection):
                statement = _copied(statement, connection)
            result = connection.execution_options(yield_per=BATCH_ROWS).execute(statement)
            with result:
                yield from result.partitions(BATCH_ROWS)

    def has_rows(self, cursor: str, after: object) -> bool:
        with self._connected() as connection:
            statement = self._select().where(_is_after(cursor, after)).limit(1)
            return connection.execute(statement).first() is not None

    def count(self, cursor: str, up_to: object) -> int:
        """The rows whose cursor is at most that, or with None those that lack one."""
        column: Any = sa.column(cursor)
        test = column.is_(None) if up_to is None else column <= _bound(up_to)
        with self._connected() as connection:
            counting = sa.select(sa.func.count()).select_from(self._rows).where(test)
            return int(connection.execute(counting).scalar_one())

    def close(self) -> None:
        self._engine.dispose()

    def _select(self) -> Any:
        return sa.select(sa.literal_column("*")).select_from(self._rows)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        is_connected = False
        try:
            with self._engine.connect() as connection:
                is_connected = self._has_connected = True
                yield connection.execution_options(postgresql_readonly=True)
        except sa.exc.SQLAlchemyError as error:
            cause = getattr(error, "orig", None) or error
            text = printable(" ".join(str(cause).split("\n")[:1]))
            for secret in filter(None, self._secrets):
                text = text.replace(secret, "***")
            code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", "")
            is_refused = not self._has_connected and _REFUSED.search(text)
            is_lost = getattr(error, "connection_invalidated", False) or code.startswith(_PASSING)
            if is_lost if is_connected else not is_refused:
                self._engine.dispose()
                raise DatabaseAway(f"{self.name} does not answer ({text})") from None
            raise SourceError(f"cannot read {self.name}: {text}") from None


def _for_reading(url: Any) -> Any:
    if url.get_backend_name() == "sqlite":  # or a wrong path would make an empty database
        file = f"file:{quote(url.database or '')}"
        return url.set(database=file).update_query_dict({"mode": "ro", "uri": "true"})
    if url.get_driver_name().startswith("psycopg"):
        return url.set(query={**_LIBPQ, "application_name": "streamkpi", **url.query})
    return url


def _blocks_writers(connection: Any) -> bool:
    """Without a write-ahead log, SQLite lets nobody write while a statement is being read."""
    is_sqlite = connection.dialect.name == "sqlite"
    return bool(is_sqlite and connection.exec_driver_sql("PRAGMA journal_mode").scalar() != "wal")


def _copied(statement: Any, connection: Any) -> Any:
    """Reads the rows from a temporary table, so that the lock is held only to copy them."""
    compiled = statement.compile(connection)
    connection.exec_driver_sql("DROP TABLE IF EXISTS temp.streamkpi_copy")
    values = tuple(compiled.params.values())
    connection.exec_driver_sql(f"CREATE TEMP TABLE streamkpi_copy AS {compiled}", values)
    return sa.text("SELECT * FROM temp.streamkpi_copy ORDER BY _rowid_")


def _is_after(cursor: str, after: object) -> Any:
    column: Any = sa.column(cursor)
    return column.is_not(None) if after is None else column > _bound(after)


def _bound(value: object) -> Any:
    """As the driver gave it, whatever SQLAlchemy would take its type for."""
    return sa.bindparam(None, value, type_=sa.types.NullType())
