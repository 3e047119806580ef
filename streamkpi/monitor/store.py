"""The SQLite store: panes, positions and rejected records, changed one transaction at a time."""

import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from streamkpi.errors import ConfigError, StoreError
from streamkpi.monitor import schema
from streamkpi.monitor.config import Config
from streamkpi.monitor.panes import KEPT_REJECTS, OVERALL, Changes, Pane, PaneKey
from streamkpi.monitor.times import format_duration

_OF_PANE = "start = ? AND field = ? AND value = ?"
_PARTS = "SELECT * FROM parts WHERE {} ORDER BY start, field, value, rowid"

log = logging.getLogger("streamkpi")


class Part(NamedTuple):
    start: int
    field: str
    value: str
    predictions: int
    sums_crc: int
    sums: bytes
    histogram_crc: int
    histogram: bytes

    @classmethod
    def of(cls, key: PaneKey, pane: Pane) -> "Part":
        sums, histogram = pane.metrics._dump()
        sums_crc = _checksum(key, pane.predictions, sums)
        return cls(*key, pane.predictions, sums_crc, sums, zlib.crc32(histogram), histogram)

    def add_to(self, pane: Pane) -> None:
        checksums = _checksum(self.key, self.predictions, self.sums), zlib.crc32(self.histogram)
        if checksums != (self.sums_crc, self.histogram_crc):
            raise ValueError("a pane's checksum does not match")
        pane.metrics._merge_dump(self.sums, self.histogram)
        pane.predictions += self.predictions

    @property
    def key(self) -> PaneKey:
        return PaneKey(self.start, self.field, self.value)

    @property
    def size(self) -> int:
        return len(self.sums) + len(self.histogram)


class Store:
    """One writer at a time, and any number of readers beside it. Each is for one thread."""

    def __init__(self, config: Config, *, writing: bool) -> None:
        self.config = config
        path = Path(config.state) if config.state else None
        self._name = path or "the temporary store"
        if path and not writing and not path.exists():
            raise StoreError(f"{path} does not exist: no monitor has run with this state yet")
        with ExitStack() as opened, schema.store_errors(self._name):
            if path and writing:
                opened.enter_context(closing(schema.lock(path)))
            self._database = opened.enter_context(closing(schema.connect(path, writing=writing)))
            self._prepare(writing=writing)
            self._opened = opened.pop_all()

    def close(self) -> None:
        with schema.store_errors(self._name):
            self._opened.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing for a writer, and one unchanging view for a reader."""
        with schema.store_errors(self._name):
            self._database.execute("BEGIN")
            try:
                yield
                self._database.execute("COMMIT")
            finally:
                if self._database.in_transaction:
                    self._database.execute("ROLLBACK")

    def save(self, changes: Changes, expire_before: int | None) -> None:
        with self.transaction():
            self._append(Part.of(key, pane) for key, pane in changes.panes.items())
            self._save_skipped(changes)
            self._save_progress(changes.progress)
            if expire_before is not None:
                for table in ("panes", "parts", "skipped"):
                    self._database.execute(f"DELETE FROM {table} WHERE start < ?", [expire_before])
            self._compact()

    def progress(self, kind: str) -> dict[str, Any]:
        rows = self._database.execute("SELECT name, value FROM progress WHERE kind = ?", [kind])
        try:
            return {name: json.loads(value) for name, value in rows}
        except (ValueError, TypeError):
            raise StoreError(f"{self._name} is damaged: a {kind} is unreadable") from None

    def segment_values(self) -> list[tuple[str, str]]:
        query = "SELECT DISTINCT field, value FROM panes WHERE field != ?"
        return self._database.execute(query, [OVERALL]).fetchall()

    def latest_starts(self, count: int, until: int) -> list[int]:
        """The starts of the last windows before `until`, latest first."""
        query = "SELECT DISTINCT start FROM panes WHERE start < ? ORDER BY start DESC LIMIT ?"
        return [start for (start,) in self._database.execute(query, [until, count])]

    def parts(self, since: int, until: int, fields: list[str]) -> Iterator[Part]:
        """The parts of the windows that start in [since, until), in order."""
        condition = f"start >= ? AND start < ? AND field IN ({', '.join('?' * len(fields))})"
        rows = self._database.execute(_PARTS.format(condition), [since, until, *fields])
        return map(Part._make, rows)

    def skipped(self, since: int, until: int) -> tuple[int, int]:
        """How many records were rejected, and how many filtered."""
        rejected, filtered = self._database.execute(
            "SELECT sum(rejected), sum(filtered) FROM skipped WHERE start >= ? AND start < ?",
            [since, until],
        ).fetchone()
        return rejected or 0, filtered or 0

    def merge_part(self, part: Part, pane: Pane) -> None:
        try:
            part.add_to(pane)
        except (ValueError, TypeError) as error:
            raise StoreError(f"{self._name} is damaged: {error}") from None

    def _prepare(self, *, writing: bool) -> None:
        settings = _settings(self.config)
        is_new = schema.is_new(self._database, self._name)
        if is_new and not writing:
            raise StoreError(f"{self._name} is empty: no monitor has run with this state yet")
        if writing:
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")
        if is_new:
            with self.transaction():
                schema.create(self._database)
                self._save_progress({("setting", key): value for key, value in settings.items()})
        stored = self.progress("setting")
        for key, value in settings.items():
            if stored.get(key) != value:
                raise ConfigError(
                    f"{key} is {value!r}, but {self._name} was made with {stored.get(key)!r}: "
                    "change it back, or start a new state"
                )
        if writing:
            self._note_reading()

    def _note_reading(self) -> None:
        """A field may be renamed, but the user should know that the windows then mix the two."""
        reading = {f"fields.{role}": name for role, name in self.config.metric_fields().items()}
        reading["predictions.where"] = json.dumps(self.config.predictions.where, sort_keys=True)
        with self.transaction():
            for key, before in self.progress("reading").items():
                if reading.get(key, before) != before:
                    log.warning(
                        "%s has changed from %s to %s. What %s holds already stays as it was read.",
                        *(key, before, reading[key], self._name),
                    )
            self._save_progress({("reading", key): value for key, value in reading.items()})

    def _append(self, parts: Iterable[Part]) -> None:
        sizes = []

        def noted(part: Part) -> Part:
            sizes.append((*part.key, part.size))
            return part

        self._database.executemany(
            "INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?, ?, ?)", map(noted, parts)
        )
        self._database.executemany(
            "INSERT INTO panes VALUES (?, ?, ?, ?, 0) ON CONFLICT (start, field, value)"
            " DO UPDATE SET delta_size = delta_size + excluded.base_size",
            sizes,
        )

    def _compact(self) -> None:
        """Rewrites a pane only once its deltas outweigh it, so a checkpoint costs what arrived."""
        due = self._database.execute(
            "SELECT start, field, value FROM panes INDEXED BY outweighed"
            " WHERE delta_size > base_size"
        ).fetchall()
        for key in map(PaneKey._make, due):
            pane = Pane.empty(self.config, key.field)
            for row in self._database.execute(_PARTS.format(_OF_PANE), key):
                self.merge_part(Part._make(row), pane)
            for table in ("panes", "parts"):
                self._database.execute(f"DELETE FROM {table} WHERE {_OF_PANE}", key)
            self._append([Part.of(key, pane)])

    def _save_skipped(self, changes: Changes) -> None:
        self._database.executemany(
            "INSERT INTO skipped VALUES (?, ?, ?) ON CONFLICT (start) DO UPDATE SET"
            " rejected = rejected + excluded.rejected, filtered = filtered + excluded.filtered",
            [
                (start, changes.rejected[start], changes.filtered[start])
                for start in changes.rejected | changes.filtered
            ],
        )
        if changes.rejects:
            self._database.executemany(
                "INSERT INTO rejects VALUES (NULL, ?, ?, ?)", changes.rejects
            )
            self._database.execute(
                "DELETE FROM rejects WHERE id <= (SELECT max(id) FROM rejects) - ?", [KEPT_REJECTS]
            )

    def _save_progress(self, progress: Mapping[tuple[str, str], Any]) -> None:
        self._database.executemany(
            "INSERT OR REPLACE INTO progress VALUES (?, ?, ?)",
            [(kind, name, json.dumps(value)) for (kind, name), value in progress.items()],
        )


def _settings(config: Config) -> dict[str, Any]:
    """What the stored panes depend on."""
    length = config.window_length
    settings = config.new_metrics(bins=2)._settings
    return {
        "task": config.task,
        "window": format_duration(length) if length else None,
        "fields.weight": "set" if config.fields.weight else "not set",
        **{key: value for key, value in settings.items() if key != "bins"},
    }


def _checksum(key: PaneKey, predictions: int, sums: bytes) -> int:
    label = f"{key.start}\0{key.field}\0{key.value}\0{predictions}"
    return zlib.crc32(sums, zlib.crc32(label.encode()))
