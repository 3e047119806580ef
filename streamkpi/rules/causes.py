"""The causes that an alert carries, from the same panes that its rule has read."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from streamkpi.alerts.drift_state import DriftState
from streamkpi.alerts.incidents import Span
from streamkpi.analysis.causes import MOST_CAUSES, Cause, explain, own_cause, shifts
from streamkpi.analysis.ledger import Pair
from streamkpi.analysis.sentences import Subject, worded
from streamkpi.analysis.slices import Breakdown
from streamkpi.config.rules import RuleConfig
from streamkpi.metrics.task import TASKS
from streamkpi.query.breakdowns import Period
from streamkpi.state.panes import OVERALL, Kind, Pane
from streamkpi.store.store import Store

REFERENCE = "reference"


class Reference(msgspec.Struct):
    """A drift rule's baseline, by slice. It outlives the windows that it is from."""

    start: int
    end: int
    whole: Breakdown | None  # of the loss, or else of the traffic
    cells: list[Breakdown]  # for a distribution, of each share that is watched
    figures: dict[str, dict[str, dict[str, Any]]] = {}  # for a loss, the metrics by field and value


def stored_reference(store: Store, rule: str) -> Reference | None:
    stored = store.progress(REFERENCE).get(rule)
    return msgspec.convert(stored, Reference) if stored else None


class Causes:
    """For one rule."""

    def __init__(self, store: Store, keys: RuleConfig, kinds: Collection[Kind]) -> None:
        self._store, self._keys, self._kinds = store, keys, kinds
        self._config = config = store.config
        self._loss = keys.explained_loss(config.task)
        self.are_possible = bool(config.segments or config.features)

    def reference(self, span: tuple[int, int], gauge: DriftState) -> Reference:
        if self._loss:
            period = self._period(*span, gauge.incidents)
            return Reference(*span, period.losses(self._loss), [], period.figures())
        period = self._period(*span)
        return Reference(*span, period.traffic(), self._shares(period, gauge))

    def of_drift(
        self, reference: Reference, recent: tuple[int, int], gauge: DriftState
    ) -> list[Cause]:
        period = self._period(*recent)
        if self._loss:
            return _of_loss(
                reference.whole,
                period.losses(self._loss),
                TASKS[self._config.task].loss(self._loss),
            )
        cell, is_fall = gauge.subject(at := gauge.strongest())
        found = explain(reference.cells[at], self._shares(period, gauge)[at]).causes
        found = [replace(each, kind="change") if each.kind == "decline" else each for each in found]
        found = list(map(_complement, found)) if is_fall else found
        traffic = period.traffic()
        moved = shifts(reference.whole, traffic) if reference.whole and traffic else []
        fields = {each.field for each in found}
        found += [each for each in moved if each.field not in fields]
        return worded(found[:MOST_CAUSES], Subject(f"share of {cell}"))

    def of_threshold(
        self, earlier: tuple[int, int], recent: tuple[int, int], value: str, *, is_fall: bool
    ) -> list[Cause]:
        keys, usual = self._keys, TASKS[self._config.task].loss().name
        if not (self._loss and self.are_possible):
            return []
        if keys.by:
            periods = [self._slice(*span, value) for span in (earlier, recent)]
        else:
            periods = [self._period(*span) for span in (earlier, recent)]
        for loss in dict.fromkeys((self._loss, usual)):  # scores that are logits have no log loss
            before, after = (each.losses(loss) for each in periods)
            if before and after:
                break
        else:
            return []
        if keys.metric == "count":
            return [] if keys.by else worded(shifts(before, after, of_falls=is_fall), Subject(""))
        if keys.by:
            return worded(
                [own_cause(keys.by, value, before, after)],
                Subject.of_loss(TASKS[self._config.task].loss(loss)),
            )
        return _of_loss(before, after, TASKS[self._config.task].loss(loss))

    def of_slice(self, value: str, gauge: DriftState, baseline_events: float) -> list[Cause]:
        """Panes are by one field at a time, so a slice's alert can name only that slice."""
        cusum = gauge.cusums[at := gauge.strongest()]
        lines, recent = cusum.lines, cusum.recent
        spread = (
            None if self._loss in (None, "error") else lines.variance / max(lines.mean**2, 1e-300)
        )
        before = Breakdown(baseline_events, baseline_events * lines.mean, spread)
        after = Breakdown(recent.events, recent.events * recent.mean, spread)
        cause = own_cause(self._keys.by or "", value, before, after)
        if self._loss:
            return worded([cause], Subject.of_loss(TASKS[self._config.task].loss(self._loss)))
        cell, is_fall = gauge.subject(at)
        cause = replace(_complement(cause) if is_fall else cause, kind="change")
        return worded([cause], Subject(f"share of {cell}"))

    def _period(self, since: int, until: int, without: Sequence[Span] = ()) -> Period:
        parts = self._store.parts(since, until, [OVERALL, *self._config.segments], self._kinds)
        kept = (x for x in parts if not any(first <= x.start <= last for first, last in without))
        return Period(self._store, kept)

    def _slice(self, since: int, until: int, value: str) -> Period:
        """As if it were all there is."""
        field = self._keys.by or OVERALL
        period = Period(self._store, self._store.parts(since, until, [field], self._kinds, [value]))
        period.overall = period.segments[field].pop(value, period.overall)
        return period

    def _shares(self, period: Period, gauge: DriftState) -> list[Breakdown]:
        """Being in a cell takes the place of a loss."""
        name = self._keys.drift or ""

        def read(pane: Pane) -> list[Pair]:
            count, shares = gauge.read(pane.profiles[name])
            return [(count, count * share) for share in shares]

        cells = [Breakdown(*pair) for pair in read(period.overall)]
        for field, panes in period.segments.items():
            for value, pane in panes.items():
                if name in pane.profiles and field != name:
                    for cell, pair in zip(cells, read(pane), strict=True):
                        cell.segments.setdefault(field, {})[value] = pair
        return cells


def _of_loss(before: Breakdown | None, after: Breakdown | None, loss: Any) -> list[Cause]:
    return worded(explain(before, after).causes, Subject.of_loss(loss)) if before and after else []


def _complement(cause: Cause) -> Cause:
    """A share's fall is watched as the rise of the rest."""
    before, after = (None if x is None else round(1 - x, 9) for x in (cause.before, cause.after))
    return replace(cause, before=before, after=after)
