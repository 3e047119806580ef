"""The causes that an alert carries, from the same panes that its rule has read."""

from collections.abc import Collection
from functools import partial

from msgspec.structs import replace

from streamkpi.alerts.drift_state import DriftState
from streamkpi.analysis.breakdown import Breakdown
from streamkpi.analysis.causes import MOST_CAUSES, Cause, explain, own_cause, shifts
from streamkpi.analysis.sentences import Subject, with_summaries
from streamkpi.config.rules import RuleConfig
from streamkpi.metrics.task import Loss
from streamkpi.query.period import Period, for_breakdowns
from streamkpi.query.reader import PaneReader
from streamkpi.rules.rounds import Round
from streamkpi.state.panes import PaneKind
from streamkpi.state.windows import OVERALL, Slice, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store


class CauseFinder:
    """For one rule."""

    def __init__(
        self, store: Store, rule: RuleConfig, kinds: Collection[PaneKind], shared: Round
    ) -> None:
        self._once = shared.once
        self._store, self._rule, self.selection = store, rule, for_breakdowns(store, kinds)
        loss = rule.explained_loss(store.config.task)
        self._loss = store.schema.task.loss(loss) if loss else None
        self.has_fields = bool(store.config.segments or store.config.features)

    def of_drift(self, baseline: Period, span: Window, drift: DriftState) -> list[Cause]:
        recent = self._period(span, OVERALL)
        if self._loss:
            return _of_loss(baseline.losses(self._loss), recent.losses(self._loss), self._loss)
        subject, is_fall = drift.subject(at := drift.strongest())
        shares = (x.bin_share(self._rule.drift or "", drift, at) for x in (baseline, recent))
        found = explain(*shares).causes
        found = [replace(each, kind="change") if each.kind == "decline" else each for each in found]
        found = list(map(_complement, found)) if is_fall else found
        # When many features move at once, so many rules look for the same shifts.
        # The round keeps both periods, so their ids stay theirs.
        moved = self._once(("shifts", id(baseline), id(recent)), lambda: _shifts(baseline, recent))
        fields = {each.field for each in found}
        found += [each for each in moved if each.field not in fields]
        return with_summaries(found[:MOST_CAUSES], Subject(f"share of {subject}"))

    def of_threshold(
        self, earlier: Window, recent: Window, which: Slice, *, is_fall: bool
    ) -> list[Cause]:
        if not (self._loss and self.has_fields):
            return []
        periods = [self._period(span, which) for span in (earlier, recent)]
        # Scores that are logits have no log loss, so the default loss may have to do.
        for loss in (self._loss, self._store.schema.task.loss()):
            before, after = (each.losses(loss) for each in periods)
            if before and after:
                break
        else:
            return []
        by = self._rule.by
        if self._rule.metric == "count":
            found = [] if by else shifts(before, after, of_falls=is_fall)
            return with_summaries(found, Subject(""))
        if by:
            return with_summaries([own_cause(by, which.key, before, after)], Subject.of_loss(loss))
        return _of_loss(before, after, loss)

    def of_slice(self, which: Slice, drift: DriftState, baseline_events: float) -> list[Cause]:
        """Panes are by one field at a time, so a slice's alert can name only that slice."""
        cusum = drift.cusums[at := drift.strongest()]
        limits, recent, spread = cusum.limits, cusum.recent, None
        if self._loss and not self._loss.is_zero_one:
            spread = limits.variance / max(limits.mean**2, 1e-300)
        before = Breakdown(baseline_events, baseline_events * limits.mean, spread)
        after = Breakdown(recent.events, recent.events * recent.mean, spread)
        cause = own_cause(self._rule.by or "", which.key, before, after)
        if self._loss:
            return with_summaries([cause], Subject.of_loss(self._loss))
        subject, is_fall = drift.subject(at)
        cause = replace(_complement(cause) if is_fall else cause, kind="change")
        return with_summaries([cause], Subject(f"share of {subject}"))

    def _period(self, span: Window, which: Slice) -> Period:
        """The slice, as if it were all there is."""
        if which == OVERALL:
            read = partial(Period.read, self._store, span, self.selection)
            return self._once(("period", span, *self.selection.kinds), read)
        selection = Selection([which.fields], kinds=self.selection.kinds, keys=[which.key])
        panes = PaneReader(self._store, selection).merged(span)
        return Period(self._store, span, {OVERALL: panes[which]} if panes else {})


def _of_loss(before: Breakdown | None, after: Breakdown | None, loss: Loss) -> list[Cause]:
    found = explain(before, after).causes if before and after else []
    return with_summaries(found, Subject.of_loss(loss))


def _shifts(baseline: Period, recent: Period) -> list[Cause]:
    before, after = baseline.traffic(), recent.traffic()
    return shifts(before, after) if before and after else []


def _complement(cause: Cause) -> Cause:
    """A share's fall is watched as the rise of the rest."""
    before, after = (None if x is None else round(1 - x, 9) for x in (cause.before, cause.after))
    return replace(cause, before=before, after=after)
