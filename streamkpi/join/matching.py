"""Takes predictions and labels in either order, and matches them by key."""

from collections.abc import Mapping
from itertools import repeat

import numpy as np

from streamkpi.ingest.parsing.ids import KEY, OF_AN_ID, keys_of
from streamkpi.ingest.validation.labels import LabelReading
from streamkpi.ingest.validation.predictions import Reading
from streamkpi.ingest.validation.segments import Admission
from streamkpi.join.entries import Bookkeeper, Entry, Label, is_late
from streamkpi.join.index import Index
from streamkpi.join.match_log import Verdicts, keeps_verdicts
from streamkpi.join.pending import Cohort, Cohorts, Row
from streamkpi.join.rows import RowFormat
from streamkpi.metrics.inputs.columns import Coded
from streamkpi.state.aggregation import Rows
from streamkpi.state.panes import Changes
from streamkpi.store.store import Store
from streamkpi.times import SECOND, Times

_KEPT = 0  # an id's entry has no row of its own, and goes when its prediction does


class Join:
    """It reads the store, but only a checkpoint writes it. Until then, changes wait in memory."""

    def __init__(self, store: Store) -> None:
        self._config = config = store.config
        self.index = Index(store.blobs)
        self.cohorts = Cohorts(store.blobs)
        self.format = RowFormat.of(store)
        self.serves_many = bool(config.labels and config.labels.on)
        self._books = Bookkeeper(config)
        self.verdicts = Verdicts(store)
        self.keeps_verdicts = keeps_verdicts(config)

    def add_predictions(
        self, reading: Reading, slots: Times | None, admission: Admission, changes: Changes
    ) -> tuple[Rows, Mapping[str, Coded]]:
        """Returns the rows that are no repeats, and their slices."""
        rows = np.flatnonzero(reading.usable)
        keys = keys_of([reading.joined_on[row] for row in rows.tolist()])
        id_keys, is_new = self._take_ids(reading, rows)
        starts = self._config.start_of(reading.times[rows]).tolist()
        windows = slots[rows].tolist() if self.keeps_verdicts and slots is not None else starts
        slices = admission.slices(reading.segments, rows)
        packed = self.format.pack(reading, rows, slices, keys.tolist(), id_keys)
        add_row, serves_many = self.cohorts.add_row, self.serves_many
        for at, entry in enumerate(self.index.edit(keys)):
            start = starts[at]
            if not is_new[at] or (entry.rows and not serves_many):
                is_new[at] = False
                changes.tallies[start, "duplicate"] += 1
            elif entry.labels or entry.rows or windows[at] != start:
                self._add_to_known(entry, add_row(start, packed[at]), start, windows[at], changes)
            else:
                entry.rows[add_row(start, packed[at])], entry.window = None, start
        new = np.array(is_new, np.bool_)
        return rows[new], {field: Coded(of.distinct, of.codes[new]) for field, of in slices.items()}

    def add_labels(self, reading: LabelReading, slots: Times | None, changes: Changes) -> None:
        keys, span = keys_of(reading.ids), self._books.span
        of_row, add_match = self.cohorts.of_row, self.cohorts.add_match
        entries, matched = self.index.edit(keys), []
        labels, tells_rules = reading.labels(slots), self.keeps_verdicts
        for entry, key, label in zip(entries, keys.tolist(), labels, strict=True):
            start = entry.window
            is_odd = self.serves_many or entry.labels or entry.slots
            if is_odd or start is None or is_late(label, start + span):
                self._add_label(entry, key, label, changes)
                continue
            # What that comes to for nearly every label: the first, in time, of one prediction.
            (row,) = entry.rows
            entry.rows[row] = add_match(of_row(row), row, label[2]), label[2]
            entry.labels, entry.span = (label,), span // SECOND
            matched.append(start)
            if tells_rules:
                self.verdicts.add(row, start, label)
        changes.tallies.update(zip(matched, repeat("matched")))
        changes.outcomes["labelled"] += len(matched)

    def release(self, rows: list[tuple[int, Row]]) -> list[int]:
        """Takes rows out of the index, and returns the predictions that never had a label."""
        unlabelled = []
        keys = np.array([row.key for _, row in rows], KEY)
        for entry, (number, row) in zip(self.index.edit(keys), rows, strict=True):
            if entry.marker == number:
                entry.marker = None
            if not row.values:
                continue
            if entry.slots:
                entry.slots.pop(number, None)
            if not entry.rows.pop(number):
                unlabelled.append(number)
            if entry.marker is not None and not self.serves_many:
                # A label that has served its one prediction must not serve a late repeat too.
                entry.labels, entry.window = entry.unmatched(), None
        for entry in self.index.edit(np.array([row.id_key for _, row in rows if row.id_key], KEY)):
            entry.marker = None
        return unlabelled

    def stage(self, changes: Changes) -> None:
        self.cohorts.stage(changes.blobs)
        self.index.stage(changes.blobs)
        self.verdicts.stage(changes)

    def _take_ids(self, reading: Reading, rows: Rows) -> tuple[list[bytes | None], list[bool]]:
        """Where the join is on other fields: the key of each new id, and which are no repeats."""
        id_keys: list[bytes | None] = [None] * len(rows)
        is_new = [True] * len(rows)
        ids = [reading.ids[row] for row in rows.tolist()] if reading.ids else []
        known = [at for at, text in enumerate(ids) if text]
        keys = keys_of([ids[at] for at in known], prefix=OF_AN_ID)
        for entry, key, at in zip(self.index.edit(keys), keys.tolist(), known, strict=True):
            id_keys[at], is_new[at] = key, entry.marker is None
            entry.marker = _KEPT
        return id_keys, is_new

    def _add_label(self, entry: Entry, key: bytes, label: Label, changes: Changes) -> None:
        span, before = self._books.span, Entry(labels=entry.labels)
        self._books.unbook(entry, changes.tallies)
        entry.add_label(label)
        self._books.book(entry, changes.tallies)
        entry.trim()
        may_serve = self.serves_many or entry.window is None or is_late(label, entry.window + span)
        if may_serve and (entry.marker is None or entry.labels[-1] is label):
            entry.marker = self.cohorts.add_row(self._config.start_of(label[0]), Row(key))
        for row in entry.rows:
            cohort = self.cohorts.of_row(row)
            if not is_late(label, cohort.start + span):
                self._match(entry, cohort, row, changes)
                self._tell_rules(before, entry, row, cohort.start)

    def _add_to_known(
        self, entry: Entry, row: int, start: int, slot: int, changes: Changes
    ) -> None:
        if slot != start:
            entry.slots = (entry.slots or {}) | {row: slot}
        self._books.unbook(entry, changes.tallies)
        entry.rows[row] = None
        entry.window = start if entry.window is None else max(start, entry.window)
        self._books.book(entry, changes.tallies)
        self._match(entry, self.cohorts.of_row(row), row, changes)
        self._tell_rules(Entry(), entry, row, start)

    def _tell_rules(self, before: Entry, entry: Entry, row: int, start: int) -> None:
        if self.keeps_verdicts:
            slot, deadline = (entry.slots or {}).get(row, start), start + self._books.span
            labels = before.in_time(deadline), entry.in_time(deadline)
            self.verdicts.change(row, start, slot, *labels)

    def _match(self, entry: Entry, cohort: Cohort, row: int, changes: Changes) -> None:
        label, earlier = entry.label_by(cohort.start + self._books.span), entry.rows[row]
        if label is None or (earlier and earlier[1] == label):
            return
        if earlier:
            self.cohorts.void(cohort, earlier[0])
            if earlier[0] < cohort.folded:
                # Nothing is ever subtracted from a pane, so the window is folded afresh.
                changes.discard_drafts(cohort.start)
                cohort.folded = 0
        else:
            changes.outcomes["labelled"] += 1
        entry.rows[row] = self.cohorts.add_match(cohort, row, label), label
