"""Converts the join's tables of format 1 into blocks of columns."""

from itertools import islice
from typing import Any

import numpy as np

from streamkpi.accumulators.histories import LABEL, LOGGED
from streamkpi.ingest.parsing.ids import KEY
from streamkpi.join.arrays import PLACE_BITS, Addresses, by_value
from streamkpi.join.digests import digests_of_keys
from streamkpi.join.format1.ids import LAST_WINDOW
from streamkpi.join.format1.tables import Format1Entry, Format1Tables, Format1Window
from streamkpi.join.match_log import MatchLog
from streamkpi.join.pending import OF_LABELS, PendingWindow, PendingWindows
from streamkpi.join.seen import SeenDigests
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.tables import TableCodec
from streamkpi.store.format1 import JOIN_TABLES
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, SECOND

_MOST_AT_ONCE = 2**14
# By window: the first pending window that it needs, and its chunks, amendments and chunks read.
_LOG: MapState[list[int]] = MapState("match log", list[int])


def migrate(store: Store, pending: PendingWindows, log: MatchLog, seen: SeenDigests) -> None:
    """If the store has such tables. Call it inside a transaction."""
    if old := Format1Tables.of(store):
        _Migration(store, old, pending, log, seen).run()


class _Migration:
    def __init__(
        self,
        store: Store,
        old: Format1Tables,
        pending: PendingWindows,
        log: MatchLog,
        seen: SeenDigests,
    ) -> None:
        self._store, self._old, self._pending, self._log = store, old, pending, log
        self._seen, self._codec = seen, TableCodec(store.config, store.thresholds)
        self._serves_many = bool(store.config.labels and store.config.labels.on)
        # By a window's old number: the new window, and the old address of each of its rows.
        self._moved: dict[int, tuple[PendingWindow, Addresses]] = {}

    def run(self) -> None:
        state = self._store.state
        for window in self._old.by_start.values():
            self._move_predictions(window)
        for entries in self._old.entries():
            self._move_labels({key: entry for key, entry in entries.items() if entry.labels})
        logged = state.read(_LOG)
        for start, (*_, first) in logged.items():
            for matches in self._old.logged(int(start), first):
                self._move_logged(int(start), matches)
        state.write(_LOG, dict.fromkeys(logged))
        last = max([*self._old.by_start, *self._pending.by_start], default=NO_TIME)
        state.write(LAST_WINDOW.map, {LAST_WINDOW.key: last})
        for table in JOIN_TABLES:
            self._store.blobs.drop(table)

    def _move_predictions(self, old: Format1Window) -> None:
        pending, found = self._pending, []
        for piece in filter(None, self._old.predictions(old)):
            rows = list(piece.values())
            table = self._codec.table_of(self._old.events(rows, None, old.start))
            keys = np.array([row.key for row in rows], KEY)
            pending.add_rows(pending.at(old.start), keys, table, len(keys))
            ids = np.array([row.id_key for row in rows if row.id_key], KEY)
            self._seen.add(digests_of_keys(ids), np.full(len(ids), old.start))
            found.append(np.array(list(piece)))
            self._save()
        if not found:
            return
        window, addresses = self._moved[old.number] = pending.at(old.start), np.concatenate(found)
        places = addresses - (old.number << PLACE_BITS)
        window.due, window.swept = places.searchsorted([old.due, old.swept]).tolist()
        matches = self._old.matches(old, 0)
        while some := list(islice(matches, _MOST_AT_ONCE)):
            at, old_rows, labels = zip(*some, strict=True)
            new_rows = self._addresses(np.array(old_rows))
            codes = pending.codes.encode_plain(list(labels))
            pending.codes.keep(new_rows, codes)
            pending.add_matches(pending.at(old.start), new_rows, codes)
            window.aggregated += sum(place < old.aggregated for place in at)
            self._save()
        self._save()

    def _move_labels(self, entries: dict[bytes, Format1Entry]) -> None:
        pending, records, values, homes = self._pending, [], [], []
        for key, entry in entries.items():
            window = NO_TIME if entry.window is None else entry.window
            home = self._store.windows.start_of(entry.labels[-1][0]) + OF_LABELS
            homes += [window if entry.rows and not self._serves_many else home] * len(entry.labels)
            for at, (time, is_dated, value, _) in enumerate(entry.labels):
                count = 0 if at else len(entry.labels)
                records.append((key, time, 0, is_dated, count, window, entry.span * SECOND))
                values.append(value)
        labels = np.array(records, LABEL)
        labels["value"] = pending.codes.encode_plain(values)
        for start, rows in by_value(np.array(homes, np.int64)):
            pending.add_labels(home := pending.at(start), labels[rows])
            pending.codes.keep(np.full(len(rows), home.address(0)), labels["value"][rows])
        self._save()

    def _move_logged(self, start: int, matches: list[Any]) -> None:
        """A first label is a row and a label. An amendment also says if it is the first."""
        logged = np.zeros(len(matches), LOGGED)
        logged["window"], logged["row"] = start, self._addresses(np.array([x[0] for x in matches]))
        logged["has_value"] = [each[1] is not None for each in matches]
        values = [each[1] for each in matches if each[1] is not None]
        logged["value"][logged["has_value"]] = self._pending.codes.encode_plain(values)
        logged["is_amendment"] = [len(each) > 2 for each in matches]
        logged["is_first"] = [1 if len(x) == 2 else -1 if x[2] is None else x[2] for x in matches]
        self._log.add(logged)
        self._save()

    def _addresses(self, old: Addresses) -> Addresses:
        new = np.empty(len(old), np.int64)
        for number, rows in by_value(old >> PLACE_BITS):
            window, addresses = self._moved[number]
            new[rows] = window.address(0) + addresses.searchsorted(old[rows])
        return new

    def _save(self) -> None:
        """Into the open transaction, so that memory stays small."""
        delta = Delta()
        self._pending.stage(delta.blobs)
        self._log.stage(delta)
        self._seen.stage(delta)
        self._store.blobs.save(delta.blobs)
        for state, values in delta.state.items():
            self._store.state.write(state, values)
        for part in (self._pending, self._log, self._seen):
            part.committed()
