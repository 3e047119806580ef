"""The SQLite store: panes, positions and rejected records, changed one transaction at a time."""

import json
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any

from streamkpi.config.schema import Config
from streamkpi.errors import StoreError
from streamkpi.ingest.validation.rejects import KEPT_REJECTS, Reject
from streamkpi.state.panes import COUNTED, OVERALL, Changes, Extra, Kind, Pane, PaneKey
from streamkpi.store import schema
from streamkpi.store.blobs import Blobs
from streamkpi.store.parts import Part
from streamkpi.store.settings import check_settings, compare_reading, settings_of
from streamkpi.times import EARLIEST, NO_TIME, format_time

# A name of this kind starts with the time when the alert was resolved, so that it can expire.
PAST_ALERT = "past alert"

# Gives the progress to keep of the windows before a time, which are about to expire.
Rescue = Callable[["Store", int], Mapping[tuple[str, str], Any]]

_OF_PANE = "kind = ? AND start = ? AND field = ? AND value = ?"
_PARTS = (
    "SELECT start, field, value, predictions, sums_crc, sums, histogram_crc, histogram, {extras}"
    " FROM parts WHERE {which} ORDER BY start, field, value, rowid"
)
_EXTRAS, _NO_EXTRAS = "extras_crc, extras", "0, x''"
_MERGE_SIZES = (
    "ON CONFLICT (start, field, value, kind)"
    " DO UPDATE SET delta_size = delta_size + excluded.base_size"
)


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
            self.blobs = Blobs(self._database)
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

    def save(self, changes: Changes, expire_before: int | None, rescue: Rescue) -> None:
        with self.transaction():
            self._append(starmap(Part.of, changes.panes.items()), Kind.FINAL)
            self._append(starmap(Part.of, changes.late.items()), Kind.LATE)
            self._append(starmap(Part.of, changes.for_rules.items()), Kind.FOR_RULES)
            self._save_drafts(changes)
            self.blobs.save(changes.blobs)
            self._save_tallies(changes)
            self._save_progress(changes.progress)
            if expire_before is not None:
                self._expire(expire_before, rescue)
            self._compact()

    def leave(self, kind: str, name: str, value: object) -> None:
        """For a reader: puts one item of progress where the writer will find it."""
        assert isinstance(self._name, Path)
        text = json.dumps(value)
        row = kind, name, text, _progress_checksum(kind, name, text)
        with (
            schema.store_errors(self._name),
            closing(schema.connect(self._name, writing=True)) as database,
        ):
            database.execute("INSERT INTO progress VALUES (?, ?, ?, ?)", row)

    def progress(self, kind: str) -> dict[str, Any]:
        query = "SELECT name, value, crc FROM progress WHERE kind = ?"
        rows = self._database.execute(query, [kind]).fetchall()
        if any(_progress_checksum(kind, name, value) != crc for name, value, crc in rows):
            raise schema.damaged(self._name, f"the checksum of a {kind} does not match")
        return {name: json.loads(value) for name, value, _ in rows}

    def expired_before(self) -> int:
        """Some window that started before this has been deleted."""
        return int(self.progress("time").get("expired", NO_TIME))

    def segment_fields(self) -> list[str]:
        """Every field that has ever been a segment, the oldest first."""
        return list(self.progress("segments").get("fields", []))

    def kept_by_rows(self) -> list[str]:
        """Likewise all else that the join's rows have ever kept."""
        return list(self.progress("segments").get("extras", []))

    def segment_values(self) -> list[tuple[str, str]]:
        query = "SELECT DISTINCT field, value FROM panes WHERE field != ?"
        return self._database.execute(query, [OVERALL]).fetchall()

    def latest_starts(self, count: int, until: int, kinds: Collection[Kind] = COUNTED) -> list[int]:
        """The starts of the last windows before `until`, latest first."""
        query = (
            f"SELECT DISTINCT start FROM panes WHERE start < ? AND {_of_kinds(kinds)}"
            " ORDER BY start DESC LIMIT ?"
        )
        return [start for (start,) in self._database.execute(query, [until, count])]

    def first_start(self, since: int, until: int, kinds: Collection[Kind]) -> int | None:
        """Of the first window in [since, until) that has a pane of these kinds."""
        query = (
            f"SELECT min(start) FROM panes WHERE start >= ? AND start < ? AND {_of_kinds(kinds)}"
        )
        start: int | None = self._database.execute(query, [since, until]).fetchone()[0]
        return start

    def parts(
        self,
        since: int,
        until: int,
        fields: list[str],
        kinds: Collection[Kind] = COUNTED,
        values: Collection[str] = (),
        *,
        with_extras: bool = True,
    ) -> Iterator[Part]:
        """The parts of the windows that start in [since, until), in order."""
        condition = f"start >= ? AND start < ? AND field IN ({', '.join('?' * len(fields))})"
        condition += f" AND value IN ({', '.join('?' * len(values))})" if values else ""
        extras = _EXTRAS if with_extras else _NO_EXTRAS
        query = _PARTS.format(which=f"{condition} AND {_of_kinds(kinds)}", extras=extras)
        return map(Part._make, self._database.execute(query, [since, until, *fields, *values]))

    def checksums(self, since: int, until: int) -> list[tuple[int, int]]:
        """Those of the overall parts in these windows."""
        query = (
            "SELECT sums_crc, histogram_crc FROM parts WHERE start >= ? AND start < ? AND field = ?"
            f" AND {_of_kinds(COUNTED)}"
        )
        return self._database.execute(query, [since, until, OVERALL]).fetchall()

    def tallies(self, since: int, until: int) -> Counter[str]:
        """The records that no pane counts, by fate."""
        query = "SELECT fate, sum(count) FROM tallies WHERE start >= ? AND start < ? GROUP BY fate"
        return Counter(dict(self._database.execute(query, [since, until])))

    def rejects(self, count: int) -> list[Reject]:
        """The latest records that were set aside, the oldest of them first."""
        query = "SELECT place, reason, text FROM rejects ORDER BY id DESC LIMIT ?"
        return [Reject._make(row) for row in self._database.execute(query, [count])][::-1]

    def merge_part(self, part: Part, pane: Pane, wanted: Extra) -> None:
        try:
            part.add_to(pane, wanted)
        except (ValueError, TypeError) as error:
            raise schema.damaged(self._name, error) from None

    def _expire(self, before: int, rescue: Rescue) -> None:
        if self.first_start(NO_TIME, before, list(Kind)) is not None:
            self._save_progress({("time", "expired"): max(before, self.expired_before())})
            self._save_progress(rescue(self, before))
        for table in ("panes", "parts", "tallies"):
            self._database.execute(f"DELETE FROM {table} WHERE start < ?", [before])
        self._database.execute(
            "DELETE FROM progress WHERE kind = ? AND name < ?",
            [PAST_ALERT, format_time(max(before, EARLIEST))],
        )

    def _prepare(self, *, writing: bool) -> None:
        is_new = schema.is_new(self._database, self._name)
        if is_new and not writing:
            raise StoreError(f"{self._name} is empty: no monitor has run with this state yet")
        if writing:
            if not (self.config.state or self.config.labels):  # it holds little but panes
                self._database.execute(f"PRAGMA page_size = {2**15}")
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute("PRAGMA secure_delete = FAST")  # freed pages cost no writes
            # Only the join comes back to pages that it has written.
            self._database.execute(
                f"PRAGMA cache_size = -{(32 if self.config.labels else 2) << 10}"
            )
            self._database.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")
        if is_new:
            with self.transaction():
                schema.create(self._database)
                settings = settings_of(self.config)
                self._save_progress({("setting", key): value for key, value in settings.items()})
        check_settings(self.config, self.progress("setting"), self._name)
        if writing:
            with self.transaction():
                reading = compare_reading(self.config, self.progress("reading"), self._name)
                fields = list(dict.fromkeys([*self.segment_fields(), *self.config.segments]))
                self._save_progress({("reading", key): value for key, value in reading.items()})
                extras = list(dict.fromkeys([*self.kept_by_rows(), *self.config.kept_by_rows()]))
                self._save_progress(
                    {("segments", "fields"): fields, ("segments", "extras"): extras}
                )

    def _append(self, parts: Iterable[Part], kind: int) -> None:
        sizes = []

        def noted(part: Part) -> tuple[object, ...]:
            sizes.append((int(kind), *part.key, part.size))
            return int(kind), *part

        self._database.executemany(
            "INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", map(noted, parts)
        )
        self._database.executemany(
            f"INSERT INTO panes VALUES (?, ?, ?, ?, ?, 0) {_MERGE_SIZES}", sizes
        )

    def _save_drafts(self, changes: Changes) -> None:
        def for_each(starts: set[int], *statements: str) -> None:
            for statement in statements:
                self._database.executemany(statement, zip(starts))

        drafts = f"WHERE kind = {Kind.DRAFT} AND start = ?"
        for_each(changes.discarded, f"DELETE FROM parts {drafts}", f"DELETE FROM panes {drafts}")
        self._append(starmap(Part.of, changes.drafts.items()), Kind.DRAFT)
        for_each(
            changes.finished,
            f"UPDATE parts SET kind = {Kind.FINAL} {drafts}",
            f"INSERT INTO panes SELECT {Kind.FINAL}, start, field, value, base_size + delta_size, 0"
            f" FROM panes {drafts} {_MERGE_SIZES}",
            f"DELETE FROM panes {drafts}",
        )

    def _compact(self) -> None:
        """Rewrites a pane only once its deltas outweigh it, so a checkpoint costs what arrived."""
        due = self._database.execute(
            "SELECT kind, start, field, value FROM panes INDEXED BY outweighed"
            " WHERE delta_size > base_size"
        ).fetchall()
        for which in due:
            key = PaneKey._make(which[1:])
            pane = Pane.empty(self.config, key.field)
            for row in self._database.execute(_PARTS.format(which=_OF_PANE, extras=_EXTRAS), which):
                self.merge_part(Part._make(row), pane, Extra.ALL)
            for table in ("panes", "parts"):
                self._database.execute(f"DELETE FROM {table} WHERE {_OF_PANE}", which)
            self._append([Part.of(key, pane)], which[0])

    def _save_tallies(self, changes: Changes) -> None:
        self._database.executemany(
            "INSERT INTO tallies VALUES (?, ?, ?)"
            " ON CONFLICT (start, fate) DO UPDATE SET count = count + excluded.count",
            [(*key, count) for key, count in changes.tallies.items() if count],
        )
        if changes.rejects:
            self._database.executemany(
                "INSERT INTO rejects VALUES (NULL, ?, ?, ?)", changes.rejects
            )
            self._database.execute(
                "DELETE FROM rejects WHERE id <= (SELECT max(id) FROM rejects) - ?", [KEPT_REJECTS]
            )

    def _save_progress(self, progress: Mapping[tuple[str, str], Any]) -> None:
        texts = {key: json.dumps(value) for key, value in progress.items() if value is not None}
        self._database.executemany(
            "INSERT OR REPLACE INTO progress VALUES (?, ?, ?, ?)",
            [(*key, text, _progress_checksum(*key, text)) for key, text in texts.items()],
        )
        self._database.executemany(
            "DELETE FROM progress WHERE kind = ? AND name = ?", progress.keys() - texts.keys()
        )


def _of_kinds(kinds: Collection[Kind]) -> str:
    return f"kind IN ({', '.join(map(str, kinds))})"


def _progress_checksum(kind: str, name: object, value: object) -> int:
    return zlib.crc32(f"{kind}\0{name}\0{value}".encode())
