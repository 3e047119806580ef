"""Takes predictions and labels in either order, and matches them by key."""

from collections.abc import Mapping

import numpy as np

from streamkpi.metrics.columns import Coded
from streamkpi.monitor.folding import Rows
from streamkpi.monitor.join.cohorts import Cohorts
from streamkpi.monitor.join.entries import Bookkeeper, Entry
from streamkpi.monitor.join.index import Index
from streamkpi.monitor.join.reading import LabelReading
from streamkpi.monitor.join.rows import Row, RowFormat, encode_row
from streamkpi.monitor.keys import keys_of
from streamkpi.monitor.panes import Changes
from streamkpi.monitor.reading import Reading
from streamkpi.monitor.segments import Admission
from streamkpi.monitor.store import Store

_OF_AN_ID = b"\xff"  # no UTF-8 text starts with it, so ids and join keys can share the index


class Join:
    """It reads the store, but only a checkpoint writes it. Until then, changes wait in memory."""

    def __init__(self, store: Store) -> None:
        self._config = config = store.config
        self.index = Index(store.blobs)
        self.cohorts = Cohorts(store.blobs)
        self.format = RowFormat(config, store.segment_fields())
        self.serves_many = bool(config.labels and config.labels.on)
        self._books = Bookkeeper(config.window_length, config.wait_length)

    def add_predictions(
        self, reading: Reading, admission: Admission, changes: Changes
    ) -> tuple[Rows, Mapping[str, Coded]]:
        """Returns the rows that are no repeats, and their slices."""
        rows = np.flatnonzero(reading.usable).tolist()
        keys = keys_of([reading.joined_on[row] for row in rows])
        id_keys = self._id_keys(reading, rows)
        entries = self.index.load([*keys, *filter(None, id_keys)])
        starts = self._config.start_of(reading.times[rows]).tolist()

        new, seen = [], set()
        for at, identity in enumerate(id_keys if self.serves_many else keys):
            if identity and (identity in seen or entries[identity].rows):
                changes.tallies[starts[at], "duplicate"] += 1
            else:
                seen.add(identity)
                new.append(at)
        if len(new) < len(rows):
            rows, starts = [rows[at] for at in new], [starts[at] for at in new]
            keys, id_keys = [keys[at] for at in new], [id_keys[at] for at in new]

        kept = np.array(rows, np.intp)
        slices = admission.slices(reading.segments, kept)
        packed = self.format.pack(reading.events, kept, slices, keys, id_keys)
        for key, id_key, start, data in zip(keys, id_keys, starts, packed, strict=True):
            row = self.cohorts.add_row(start, data)
            self._add_prediction(entries[key], row, start, changes)
            if id_key:
                entries[id_key].rows[row] = None
        self.index.store(entries)
        return kept, slices

    def add_labels(self, reading: LabelReading, changes: Changes) -> None:
        keys = keys_of(reading.ids)
        entries, book = self.index.load(keys), self._books.book
        starts = self._config.start_of(reading.times[reading.usable]).tolist()
        for key, label, start in zip(keys, reading.labels, starts, strict=True):
            entry = entries[key]
            if entry.labels:
                book(entry, changes.tallies, -1)
                entry.add_label(label)
                book(entry, changes.tallies, 1)
                entry.trim()
            else:
                entry.labels.append(label)
                book(entry, changes.tallies, 1)
            if entry.marker is None and (self.serves_many or not entry.rows):
                entry.marker = self.cohorts.add_row(start, encode_row(Row(key)))
            for row in entry.rows:
                self._match(entry, row, changes)
        self.index.store(entries)

    def stage(self, changes: Changes) -> None:
        self.cohorts.stage(changes.blobs)
        self.index.stage(changes.blobs)

    def _id_keys(self, reading: Reading, rows: list[int]) -> list[bytes | None]:
        if reading.ids is None:
            return [None] * len(rows)
        ids = [reading.ids[row] for row in rows]
        keys = keys_of(ids, prefix=_OF_AN_ID)
        return [key if text else None for text, key in zip(ids, keys, strict=True)]

    def _add_prediction(self, entry: Entry, row: int, start: int, changes: Changes) -> None:
        entry.rows[row] = None
        latest = start if entry.window is None else max(start, entry.window)
        if not entry.labels:
            entry.window = latest
            return
        self._books.book(entry, changes.tallies, -1)
        entry.window = latest
        self._books.book(entry, changes.tallies, 1)
        self._match(entry, row, changes)

    def _match(self, entry: Entry, row: int, changes: Changes) -> None:
        cohort = self.cohorts.of_row(row)
        label, earlier = entry.label_by(cohort.start + self._books.span), entry.rows[row]
        if label is None or (earlier and earlier[1] == label):
            return
        if earlier:
            self.cohorts.void(cohort, earlier[0])
            if earlier[0] < cohort.folded:
                # Nothing is ever subtracted from a pane, so the window is folded afresh.
                changes.discard_drafts(cohort.start)
                cohort.folded = 0
        entry.rows[row] = self.cohorts.add_match(cohort, row, label), label
