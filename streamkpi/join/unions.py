"""The rules of the label join where labels add up, as clicks do.

A prediction's truth is the union of its key's labels that are in time. So a history keeps every
label that may matter, where that of accumulators/histories.pyx keeps a few. This has the same
interface, and its answers too depend on the set of records alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamkpi.accumulators.histories import COUNTS, LABEL, LOGGED, OUTCOMES, Groups
from streamkpi.join.arrays import Addresses, Items
from streamkpi.join.index import edges_of
from streamkpi.join.label_codes import Codes, LabelCodes
from streamkpi.join.match_log import AS_IT_WAS
from streamkpi.metrics.inputs.items import Grades, united
from streamkpi.state.windows import Windowing
from streamkpi.times import NO_TIME, Times

_MATCHED, _UNMATCHED, _OVERDUE, _DUPLICATE = map(
    OUTCOMES.index, ("matched", "unmatched", "overdue", "duplicate")
)


class _Label(NamedTuple):
    time: int
    is_dated: bool  # the time is the record's own
    code: int
    start: int  # of the window of that time


class _Prediction(NamedTuple):
    row: int
    start: int
    is_new: bool


class _History(NamedTuple):
    labels: list[_Label]  # by time
    window: int  # the start of the latest window among the key's predictions
    span: int  # from a window's start to its deadline, when the labels were counted


class UnionUpdate:
    """Adds new labels and predictions to some keys' histories, and gathers all that follows."""

    def __init__(
        self,
        codes: LabelCodes,
        windows: Windowing,
        span: int,
        serves_many: bool,
        timeline: tuple[int, bool] | None,
        swept: int,
    ) -> None:
        """`swept` is the start of a window whose wait is over, or NO_TIME."""
        self._codes, self._windows, self._span = codes, windows, span
        self._serves_many, self._timeline, self._swept = serves_many, timeline, swept
        self._excess: dict[int, int] = {}
        self._counts: dict[int, list[int]] = defaultdict(lambda: [0] * len(OUTCOMES))
        self._changed: dict[int, Grades] = {}  # by the prediction's place
        self._logged: list[tuple[int, int, int, bool, bool, int]] = []  # as LOGGED, with no value
        self._logged_truths: list[Grades] = []

    def set_uneven(self, starts: Times, excess: Times) -> None:
        self._excess = dict(zip(starts.tolist(), excess.tolist(), strict=True))

    def run(self, known: Groups, new: Groups, predictions: Groups) -> tuple[Items, Addresses]:
        """Marks the predictions whose truth has changed, and returns the new histories."""
        is_known = np.diff(known.edges) > 0
        firsts = np.zeros(len(is_known), LABEL)
        firsts["window"], firsts["span"] = NO_TIME, self._span
        firsts[is_known] = known.records[known.edges[:-1][is_known]]
        firsts["key"][~is_known] = new.records["key"][new.edges[:-1][~is_known]]
        before = map(_History, self._labels_of(known), *_lists(firsts, "window", "span"))
        waiting = list(map(_Prediction, *_lists(predictions.records, *_Prediction._fields)))
        spans = pairwise(predictions.edges.tolist())
        histories = [
            self._update(history, labels, waiting[start:stop], start)
            for history, labels, (start, stop) in zip(
                before, self._labels_of(new), spans, strict=True
            )
        ]
        changed = list(self._changed)
        predictions.records["has_changed"][changed] = True
        predictions.records["value"][changed] = self._encode(self._changed.values())
        return _as_records(firsts["key"], histories)

    def outcomes(self) -> Items:
        return np.array([(start, of, True) for start, of in self._counts.items()], COUNTS)

    def log(self) -> Items:
        logged = np.array(self._logged, LOGGED)
        logged["value"][logged["has_value"]] = self._encode(self._logged_truths)
        return logged

    def _labels_of(self, groups: Groups) -> Iterator[list[_Label]]:
        starts = self._windows.start_of(groups.records["time"].copy()).tolist()
        labels = list(map(_Label, *_lists(groups.records, "time", "is_dated", "value"), starts))
        return (labels[start:stop] for start, stop in pairwise(groups.edges.tolist()))

    def _encode(self, truths: Iterable[Grades]) -> Codes:
        return self._codes.encode_plain(list(truths))

    def _update(
        self, old: _History, labels: list[_Label], predictions: list[_Prediction], first: int
    ) -> _History:
        """`first` is the place of the first of the predictions."""
        news = sum(each.is_new for each in predictions)
        if old.labels:
            old = self._still_of_use(old, predictions, has_served=news == len(predictions))
        if not (news or labels):
            return old
        window = max([old.window, *(each.start for each in predictions)])
        new = _History(self._without_repeats(old.labels + labels), window, self._span)
        self._count(old, -1)
        self._count(new, 1)
        for place, prediction in enumerate(predictions, first):
            before = [] if prediction.is_new else self._serving(old, prediction.start)
            after = self._serving(new, prediction.start)
            if not after or after == before:
                continue
            truth = self._union(after)
            if not before or truth != self._union(before):
                self._changed[place] = truth
            if self._timeline:
                self._log_change(prediction, before, after, *self._timeline)
        return new

    def _still_of_use(
        self, history: _History, predictions: list[_Prediction], *, has_served: bool
    ) -> _History:
        """The labels that are left out stay counted."""
        labels, window, span = history
        if self._serves_many:  # a key that is always busy must not keep its labels for ever
            earliest = min([self._swept, *(each.start for each in predictions)])
            return history._replace(labels=[x for x in labels if x.start + span > earliest])
        if has_served and window != NO_TIME:  # they must not serve a late repeat too
            deadline = self._deadline(window, span)
            return _History([x for x in labels if _is_late(x, deadline)], NO_TIME, span)
        return history

    def _without_repeats(self, labels: list[_Label]) -> list[_Label]:
        """Of equal labels in one window, the first serves every prediction that any would."""
        if len(labels) == 1:
            return labels
        firsts: dict[tuple[bool, int, int], _Label] = {}
        for label in sorted(labels):
            if (key := label[1:]) in firsts:
                self._counts[label.start][_DUPLICATE] += 1
            else:
                firsts[key] = label
        return list(firsts.values())

    def _deadline(self, start: int, span: int) -> int:
        return start + span + self._excess.get(start, 0)

    def _serving(self, history: _History, start: int) -> list[_Label]:
        """A label that serves many does so for only as long as it would wait for the first."""
        deadline = self._deadline(start, history.span)
        oldest = start - history.span if self._serves_many else NO_TIME
        return [x for x in history.labels if x.start > oldest and not _is_late(x, deadline)]

    def _union(self, labels: list[_Label]) -> Grades:
        if len(labels) == 1:
            return self._codes.classes_of(labels[0].code)  # type: ignore[no-any-return]
        return united(self._codes.classes_of(label.code) for label in labels)

    def _count(self, history: _History, sign: int) -> None:
        """What became of each label's record."""
        labels, window, span = history
        deadline, seen = self._deadline(window, span), set()
        for label in labels:
            if window == NO_TIME:
                outcome, start = _UNMATCHED, label.start
            elif _is_late(label, deadline):
                outcome, start = _OVERDUE, label.start
            else:
                outcome, start = _MATCHED, window
            self._counts[start][_DUPLICATE if (outcome, label.code) in seen else outcome] += sign
            seen.add((outcome, label.code))

    def _log_change(
        self,
        prediction: _Prediction,
        before: list[_Label],
        after: list[_Label],
        closed_before: int,
        labels_keep_up: bool,
    ) -> None:
        """A prediction counts in the window of its first label, and again where its truth grows."""
        row, start, _ = prediction
        was_read = any(_window_of(label, start) < closed_before for label in before)
        old, new = (
            self._by_window(labels, start, closed_before, labels_keep_up)
            for labels in (before, after)
        )
        old_first, new_first = min(old, default=NO_TIME), min(new)
        for window, truth in new.items():
            is_first = window == new_first
            has_moved = old_first != new_first and (is_first or window == old_first)
            if is_first and not old:
                self._logged.append((window, row, 0, True, False, True))
            elif old.get(window) != truth or has_moved:
                self._logged.append(
                    (window, row, 0, True, True, AS_IT_WAS if was_read else is_first)
                )
            else:
                continue
            self._logged_truths.append(truth)
        for window in old.keys() - new.keys():
            self._logged.append((window, row, 0, False, True, AS_IT_WAS if was_read else False))

    def _by_window(
        self, labels: list[_Label], start: int, closed_before: int, labels_keep_up: bool
    ) -> dict[int, Grades]:
        """The truth at the end of each window in which it grew."""
        grouped: dict[int, list[_Label]] = defaultdict(list)
        for label in labels:
            # A label counts when it came, if its own time does not say when it was given.
            floor = NO_TIME if label.is_dated and labels_keep_up else closed_before
            grouped[max(_window_of(label, start), floor)].append(label)
        truths: dict[int, Grades] = {}
        truth: Grades = {}
        for window in sorted(grouped):
            if (grown := united([truth, self._union(grouped[window])])) != truth or not truths:
                truths[window] = truth = grown
        return truths


def _is_late(label: _Label, deadline: int) -> bool:
    """Only by its own timestamp, so that the answer is the same whenever it is read."""
    return label.is_dated and label.time >= deadline


def _window_of(label: _Label, start: int) -> int:
    return max(start, label.start) if label.is_dated else start


def _lists(records: Items, *fields: str) -> list[list[Any]]:
    return [records[field].tolist() for field in fields]


def _as_records(keys: Items, histories: list[_History]) -> tuple[Items, Addresses]:
    counts = np.array([len(each.labels) for each in histories], np.int64)
    edges = edges_of(counts)
    labels = [label for each in histories for label in each.labels]
    records, firsts = np.zeros(len(labels), LABEL), edges[:-1][counts > 0]
    for at, field in enumerate(("time", "is_dated", "value")):
        records[field] = np.array([label[at] for label in labels], LABEL[field])
    records["key"][firsts], records["count"][firsts] = keys[counts > 0], counts[counts > 0]
    records["window"][firsts] = [each.window for each in histories if each.labels]
    records["span"][firsts] = [each.span for each in histories if each.labels]
    return records, edges
