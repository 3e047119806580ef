"""A query's rows as a source. Its cursor is a column that rises as rows are written."""

import logging
import time
import zlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from typing import Any

from streamkpi.connectors.formats.column_names import choose_columns, merged_columns
from streamkpi.connectors.sql.database import DatabaseAway, SqlDatabase
from streamkpi.connectors.sql.position import KEY, SqlPosition, UnusableCursor, loaded, with_digests
from streamkpi.errors import ConfigError, SourceError, counted, shown, suggestion
from streamkpi.ingest.paths import routes_of
from streamkpi.ingest.projection import folded
from streamkpi.ingest.source import Batch, ReadRequest, Side, Source, pause
from streamkpi.times import now

POLL_SECONDS = 1.0
_MOST_BACKOFF = 5
# To spare the database, the next read waits this many times as long as the last one took.
_REST_AFTER_POLL, _REST_AFTER_SWEEP = 4, 50

log = logging.getLogger("streamkpi")


class SqlSource(Source):
    def __init__(
        self, address: str, query: str, cursor: str | None, side: Side, *, until_end: bool
    ) -> None:
        self._database = SqlDatabase(address, query, f"{side}.source")
        self._query, self._cursor, self._side = zlib.crc32(query.encode()), cursor, side
        self.name, self.waits_for_more = self._database.name, not until_end

    def batches(self, request: ReadRequest) -> Iterator[Batch | None]:
        if request.config.is_report or request.sample_projection:
            yield from self._read_once(request)
        elif not self._cursor:
            raise ConfigError(
                f"{self._side}.cursor: name a column that rises as rows are written, such as an "
                "id or updated_at, so that the monitor can resume"
            )
        else:
            yield from self._follow(request)

    def close(self) -> None:
        self._database.close()

    def _read_once(self, request: ReadRequest) -> Generator[Batch, None, None]:
        try:
            header, done = self._database.columns(), 0
            wanted = choose_columns(request.projection, f"the query of {self.name}", header)
            for rows in self._database.rows(None, is_brief=bool(request.sample_projection)):
                places = [f"row {done + at + 1}" for at in range(len(rows))]
                batch = self._batch(rows, wanted, places)
                yield replace(batch, reread=partial(self._read_once, request))
                done += len(rows)
        except DatabaseAway as error:
            raise SourceError(error) from None

    def _follow(self, request: ReadRequest) -> Iterator[Batch | None]:
        position, failures, sweep_at = SqlPosition(request.positions), 0, 0.0
        has_answered = False
        while True:
            started, drained_at = time.monotonic(), now()
            is_sweep = started >= sweep_at
            try:
                header = self._database.columns()
                if failures:
                    log.warning("%s answers again.", self.name[0].upper() + self.name[1:])
                has_answered, failures = True, 0
                yield from self._poll(request, position, header, is_sweep=is_sweep)
            except DatabaseAway as error:
                if not (has_answered or self.waits_for_more):
                    raise SourceError(error) from None
                if not failures:
                    log.warning("Pausing, since %s. Nothing is lost.", error)
                failures, sweep_at = failures + 1, 0.0
                yield Batch(source=self.name, is_unavailable=True)
                yield from pause(min(POLL_SECONDS * failures, _MOST_BACKOFF))
                continue
            except UnusableCursor as error:
                raise SourceError(f"{self._side}.cursor: {error}") from None
            except TypeError as error:
                if "not supported between" not in str(error):
                    raise
                raise SourceError(f"{self._side}.cursor: its values are of mixed types") from None
            yield Batch(source=self.name, drained_at=drained_at)
            if not self.waits_for_more:
                return
            took = min(time.monotonic() - started, 10)
            sweep_at = time.monotonic() + _REST_AFTER_SWEEP * took if is_sweep else sweep_at
            yield from pause(max(POLL_SECONDS, 0 if is_sweep else _REST_AFTER_POLL * took))

    def _poll(
        self, request: ReadRequest, position: SqlPosition, header: list[str], *, is_sweep: bool
    ) -> Iterator[Batch | None]:
        """A sweep reads all the rows above the floor, and other polls those after the latest."""
        wanted = choose_columns(request.projection, f"the query of {self.name}", header)
        cursor, gaps = self._cursor_in(header), list[str]()
        if is_sweep:
            gaps += self._restarted(request, position, cursor)
            gaps += self._settle_identity(request, position, header, wanted)
            gaps += self._missed(position, cursor)
            position.start_sweep()
            yield Batch(source=self.name, positions=position.changes(), gaps=tuple(gaps))
        at, identifying = header.index(cursor), list(map(header.index, position.saved["columns"]))
        after = position.floor if is_sweep else position.latest
        found = self._database.rows(cursor, after)
        for rows, cursors, digests in with_digests(found, at, identifying, after):
            is_new = position.are_new(digests)
            if rows := list(compress(rows, is_new)):
                new = list(compress(cursors, is_new))
                position.add(digests[is_new], new[0], new[-1])
            if is_sweep:
                position.forget(cursors[-1])
            batch = self._batch(rows, wanted, [f"{cursor} {row[at]}" for row in rows])
            yield replace(batch, positions=position.changes(), behind=frozenset([KEY]))
        if is_sweep:
            self._recount(request, position, cursor)
            yield Batch(source=self.name, positions=position.changes())

    def _cursor_in(self, header: list[str]) -> str:
        found = (x for x in header if folded(x) == folded(self._cursor or ""))
        if not (cursor := self._cursor if self._cursor in header else next(found, None)):
            advice = suggestion(self._cursor, header)
            raise ConfigError(
                f"{self._side}.cursor: the query has no column {shown(self._cursor)}: {advice}"
            )
        return cursor

    def _settle_identity(
        self,
        request: ReadRequest,
        position: SqlPosition,
        header: list[str],
        wanted: dict[str, list[int]],
    ) -> Iterator[str]:
        """Settles for good which columns tell rows apart, so that others can be added freely."""
        saved = position.saved
        if saved and (saved["cursor"] != self._cursor or not set(saved["columns"]) <= set(header)):
            yield request.gap(
                f"The state knows the rows of {self.name} by the cursor {shown(saved['cursor'])} "
                f"and the columns {shown(saved['columns'])}, which the query no longer has",
                "count all of its rows again",
            )
            position.reset()
        elif saved and saved["query"] != self._query:
            request.warn(f"{self._side}.query has changed. It is read on from the saved cursor.")
            saved.pop("counted", None)
        config = request.config
        if self._side == "labels":
            keys, truth, stamp = config.label_fields()
            fields = [*keys, truth, stamp]
        else:
            outputs = (config.metric_fields().get(role) for role in ("y_score", "y_pred"))
            fields = [*config.id_fields(), *filter(None, [config.timestamp_field(), *outputs])]
        fields += [route.root for field in fields for route in routes_of(field)]
        columns = [header[wanted[field][0]] for field in dict.fromkeys(fields) if field in wanted]
        position.saved = (
            {"columns": columns} | position.saved | {"cursor": self._cursor, "query": self._query}
        )

    def _restarted(self, request: ReadRequest, position: SqlPosition, cursor: str) -> Iterator[str]:
        """A table that was emptied may give out its ids again, and those are below the floor."""
        floor, database = position.floor, self._database
        if floor is None or position.saved["cursor"] != self._cursor:
            return
        if not database.has_rows(cursor, floor) and database.has_rows(cursor, None):
            yield request.gap(
                f"{self.name} was read up to {cursor} {position.latest}, and now has only rows "
                f"up to {floor}, so it seems to have started again",
                "count all of its rows",
            )
            position.reset()

    def _missed(self, position: SqlPosition, cursor: str) -> Iterator[str]:
        floor, count = position.saved.get("counted", (None, 0))
        if floor is not None and (more := self._database.count(cursor, loaded(floor)) - count) > 0:
            del position.saved["counted"]
            missed = (
                f"{counted(more, 'row')} of {self.name} came too late to be read, with {cursor} "
                f"at most {loaded(floor)}"
            )
            log.warning("%s.", missed)
            yield missed

    def _recount(self, request: ReadRequest, position: SqlPosition, cursor: str) -> None:
        if position.floor is not None:
            position.saved["counted"] = [
                position.saved["floor"],
                self._database.count(cursor, position.floor),
            ]
        if lacking := self._database.count(cursor, None):
            about = f"no {cursor}, and are read only once they have one"
            request.warn(f"In {self.name}, {lacking:,} rows have {about}.", about=about)

    def _batch(self, rows: Sequence[Any], wanted: dict[str, list[int]], places: list[str]) -> Batch:
        columns = ([row[at] for row in rows] for at in chain.from_iterable(wanted.values()))
        return Batch(
            source=self.name,
            partition=KEY,
            size=len(rows),
            columns=merged_columns(wanted, columns, f"the query of {self.name}"),
            place=lambda row: f"{self.name}, {places[row]}",
            is_table=True,
        )
