"""The causes that an alert carries, from the same panes that its rule has read."""

from collections.abc import Collection
from functools import partial

from msgspec.structs import replace

from streamkpi.alerts.drift_state import DriftState, Reader
from streamkpi.analysis.causes.breakdown import Breakdown
from streamkpi.analysis.causes.finding import MOST_CAUSES, Cause, rounded
from streamkpi.analysis.causes.pairs.search import with_pairs
from streamkpi.analysis.causes.sentences import Subject, with_summaries
from streamkpi.analysis.causes.slice_tests import explain, own_cause, shifts
from streamkpi.config.custom_metrics import CustomMetric
from streamkpi.config.rules import PREDICTION, PREDICTIONS, RuleConfig
from streamkpi.metrics.task import Loss
from streamkpi.query.baseline import Baseline
from streamkpi.query.custom.losses import custom_loss
from streamkpi.query.period import Period, explain_losses, for_breakdowns
from streamkpi.query.reader import PaneReader
from streamkpi.rules.rounds import Round
from streamkpi.state.baselines import REFERENCE_OWNER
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
        self._custom = store.config.custom_metric(rule.metric)
        self.has_fields = bool(store.config.segments or store.config.features)

    def of_drift(
        self, baseline: Period, span: Window, drift: DriftState, fields: list[str]
    ) -> list[Cause]:
        """`drift` is that of the first of the alert's fields."""
        recent = self._period(span, OVERALL)
        if self._loss:
            return _of_loss(baseline, recent, self._loss)
        # Any feature may have moved the prediction, but one feature does not explain another.
        moved = _shifts(baseline, recent, None if PREDICTION in fields else fields)
        if not drift.binning:  # quality checks follow the windows, and cannot read a whole period
            return with_summaries(moved, Subject(""))
        at, found = drift.strongest(), []
        before, after = (each.bin_share(fields[0], drift, at) for each in (baseline, recent))
        if before.events and after.events:
            found = with_pairs(explain(before, after), before, after).causes
        found = [replace(each, kind="change") if each.kind == "decline" else each for each in found]
        found = list(map(_complement, found)) if drift.binning.is_fall(at) else found
        named = {field for each in found for field in each.segment}
        found += [each for each in moved if each.field not in named]
        return with_summaries(found[:MOST_CAUSES], _share_of(drift.binning, at))

    def between(
        self, earlier: Window, recent: Window, which: Slice, *, is_fall: bool = False
    ) -> list[Cause]:
        """Of a change from one span to the next."""
        rule = self._rule
        if self._custom and self.has_fields:
            return self._of_custom(self._custom, earlier, recent, which, is_fall=is_fall)
        if not (self.has_fields and (self._loss or (rule.is_of_traffic and not rule.by))):
            return []
        periods = [self._period(span, which) for span in (earlier, recent)]
        if self._loss and not (periods[0].overall.labelled or rule.by):
            periods[0] = self._or_reference(periods[0])
        if not self._loss:
            is_count = rule.metric == PREDICTIONS
            found = _shifts(periods[0], periods[1], None, of_falls=is_fall and is_count)
            return with_summaries(found, Subject(""))
        # Scores that are logits have no log loss, so the default loss may have to do.
        for loss in (self._loss, self._store.schema.task.loss()):
            before, after = (each.losses(loss) for each in periods)
            if before and after:
                break
        else:
            is_new = rule.by and rule.metric != "count"
            found = self._inside(which, earlier, recent, self._loss) if is_new else []
            return with_summaries(found, Subject.of_loss(self._loss))
        by = rule.by
        if rule.metric == "count":
            found = [] if by else shifts(before, after, of_falls=is_fall)
            return with_summaries(found, Subject(""))
        if by:
            own = own_cause(which.to_json(), before, after)
            found = [*self._inside(which, earlier, recent, loss), own]
            return with_summaries(found, Subject.of_loss(loss))
        return _of_loss(periods[0], periods[1], loss)

    def of_slice(
        self, which: Slice, span: Window, drift: DriftState, baseline_events: float, *, is_new: bool
    ) -> list[Cause]:
        """For the alert of one slice, which has drifted in that span."""
        cusum = drift.cusums[at := drift.strongest()]
        limits, recent, spread = cusum.limits, cusum.recent, None
        if self._loss and not self._loss.is_zero_one:
            spread = limits.variance / max(limits.mean**2, 1e-300)
        before = Breakdown(baseline_events, baseline_events * limits.mean, spread)
        after = Breakdown(recent.events, recent.events * recent.mean, spread)
        cause = own_cause(which.to_json(), before, after)
        if self._loss:
            cause = replace(cause, kind="new") if is_new else cause
            found = self._inside(which, None, span, self._loss)  # a slice has no pinned baseline
            return with_summaries([*found, cause], Subject.of_loss(self._loss))
        assert drift.reader
        cause = replace(_complement(cause) if drift.reader.is_fall(at) else cause, kind="change")
        return with_summaries([cause], _share_of(drift.reader, at))

    def _of_custom(
        self, metric: CustomMetric, earlier: Window, recent: Window, which: Slice, *, is_fall: bool
    ) -> list[Cause]:
        before = self._or_reference(self._period(earlier, OVERALL))
        after = self._period(recent, OVERALL)
        loss = custom_loss(metric, [before.overall, after.overall], is_fall=is_fall)
        if self._rule.by:
            old, new = (each.within(which).losses(loss) for each in (before, after))
            own = [own_cause(which.to_json(), old, new)] if old and new else []
            found = [*self._inside(which, earlier, recent, loss), *own]
            return with_summaries(found, Subject.of_loss(loss))
        if (found := _of_loss(before, after, loss)) or not metric.is_sum:
            return found
        # A sum also moves with the number of events.
        old, new = before.losses(loss), after.losses(loss)
        found = shifts(old, new, of_falls=is_fall) if old and new else []
        return with_summaries(found, Subject(""))

    def _inside(
        self, which: Slice, earlier: Window | None, recent: Window, loss: Loss
    ) -> list[Cause]:
        """The parts of a slice that have got far worse than the rest of it."""
        config = self._store.config
        if len(config.segment_fields) == len(which.fields) and not config.features:
            return []
        if not (after := self._period(recent, OVERALL)).span:
            return []
        key = "before", recent, *self.selection.kinds
        before = self._period(earlier, OVERALL) if earlier else self._once(key, after.just_before)
        before = self._or_reference(before)
        if not (found := explain_losses(before.within(which), after.within(which), loss)):
            return []
        was, now = (
            self._weight(each.within(which)) / self._weight(each) for each in (before, after)
        )
        return [
            replace(
                each,
                segment=which.to_json() | each.segment,
                share_before=rounded(was * (each.share_before or 0)),
                share_after=rounded(now * (each.share_after or 0)),
            )
            for each in found.finding.causes[: MOST_CAUSES - 1]
            if each.kind != "mix"
        ]

    def _or_reference(self, earlier: Period) -> Period:
        """A stream may be broken from its first window."""
        load = partial(Baseline.of, self._store, REFERENCE_OWNER, for_breakdowns(self._store))
        has_events = self._weight(earlier) if self._custom else earlier.overall.labelled
        return earlier if has_events else self._once(("reference",), load) or earlier

    def _weight(self, period: Period) -> float:
        """Of the events that the rule's metric counts."""
        pane = period.overall
        return (
            pane.custom_sums(self._custom.key).weight
            if self._custom
            else pane.metrics.total_weight()
        )

    def _period(self, span: Window, which: Slice) -> Period:
        """The slice, as if it were all there is."""
        if which == OVERALL:
            read = partial(Period.read, self._store, span, self.selection)
            return self._once(("period", span, *self.selection.kinds), read)
        selection = Selection([which.fields], kinds=self.selection.kinds, keys=[which.key])
        panes = PaneReader(self._store, selection).merged(span)
        return Period(self._store, span, {OVERALL: panes[which]} if panes else {})


def _of_loss(before: Period, after: Period, loss: Loss) -> list[Cause]:
    found = explain_losses(before, after, loss)
    return with_summaries(found.finding.causes, Subject.of_loss(loss)) if found else []


def _shifts(
    baseline: Period, recent: Period, only: list[str] | None, *, of_falls: bool = False
) -> list[Cause]:
    before, after = baseline.traffic(only), recent.traffic(only)
    return shifts(before, after, of_falls=of_falls) if before and after else []


def _share_of(reader: Reader, at: int) -> Subject:
    return Subject(f"share of {reader.describe(at)}")


def _complement(cause: Cause) -> Cause:
    """A share's fall is watched as the rise of the rest."""
    before, after = (None if x is None else round(1 - x, 9) for x in (cause.before, cause.after))
    return replace(cause, before=before, after=after)
