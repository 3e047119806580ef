"""The merged panes of some windows, and the breakdowns that causes are found in."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, partial
from typing import NamedTuple, Self, TypeAlias

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.drift_state import DriftState, readings
from streamkpi.alerts.fields.sample import FieldSample
from streamkpi.alerts.incidents import Span
from streamkpi.analysis.causes.breakdown import Breakdown
from streamkpi.analysis.causes.finding import Finding
from streamkpi.analysis.causes.pairs.search import with_pairs
from streamkpi.analysis.causes.slice_tests import explain
from streamkpi.analysis.fields import OTHER
from streamkpi.analysis.sketch import DISTRIBUTION_BINS, LOSS_BINS, Pair, SketchDump, with_missing
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import Loss
from streamkpi.query.custom.evidence import PeriodValues, confirmed
from streamkpi.query.custom.losses import CustomLoss, loss_sketches, loss_totals
from streamkpi.query.reader import PaneReader
from streamkpi.query.samples import PeriodSample, read_sample
from streamkpi.state.components import EventWeights
from streamkpi.state.panes import COUNTED, DISTRIBUTIONS, METRICS, Pane, PaneKind, Panes
from streamkpi.state.windows import OVERALL, Segment, Slice, Window, segments_of
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME

_WINDOWS_BEFORE = 24
_NEARLY_ALL = 0.99

_Cells: TypeAlias = dict[tuple[str, ...], Pair]  # by the values of some fields


class Explained(NamedTuple):
    before: Breakdown
    after: Breakdown
    finding: Finding
    is_new: bool  # the baseline lacks the slice, so `before` is of all its events


def for_breakdowns(store: Store, kinds: Collection[PaneKind] = COUNTED) -> Selection:
    """All that a period needs for any of its breakdowns."""
    components = [METRICS, EventWeights.TYPE, DISTRIBUTIONS, *store.schema.feature_losses()]
    components += store.schema.feature_values()
    return Selection(segments_of(store.config), components, kinds)


@dataclass
class Period:
    store: Store
    span: Window | None  # from its first window to its last, or None if it has none
    panes: Panes
    _: KW_ONLY
    which: Slice = OVERALL  # its breakdowns take this slice for all there is
    kinds: Collection[PaneKind] = COUNTED
    # Reads its sample when that is first needed.
    sampled: Callable[[], PeriodSample] | None = None

    @classmethod
    def read(
        cls, store: Store, span: Window, selection: Selection, without: Sequence[Span] = ()
    ) -> Self:
        reader, panes, starts = PaneReader(store, selection), Panes(), []
        for start, parts in reader.parts(span):
            if not any(first <= start <= last for first, last in without):
                reader.merge(parts, panes)
                starts.append(start)
        overall = panes.get(OVERALL) or store.schema.new_pane()
        sampled = cache(partial(read_sample, store, span, overall, selection.kinds, without))
        own = store.windows.span(starts[0], starts[-1]) if starts else None
        return cls(store, own, panes, kinds=selection.kinds, sampled=sampled)

    @property
    def overall(self) -> Pane:
        return self.store.schema.pane_in(self.panes, self.which)

    def within(self, which: Slice) -> Self:
        return replace(self, which=which)

    def just_before(self) -> "Period":
        assert self.span
        start = max(self.store.windows.shifted(self.span.start, -_WINDOWS_BEFORE), NO_TIME)
        selection = for_breakdowns(self.store, self.kinds)
        return Period.read(self.store, Window(start, self.span.start), selection).within(self.which)

    def sample(self) -> PeriodSample:
        whole = self.sampled() if self.sampled else PeriodSample(self.store.schema, {})
        return whole.within(self.which)

    def origin(self) -> Figures:
        """Where its events are from."""
        is_timed = self.span and not self.store.windows.is_global
        return self.span.to_json() if self.span and is_timed else {"start": None, "end": None}

    def figures(self, which: Slice) -> Figures | None:
        """The slice's metrics, if it has a label."""
        pane = self.panes.get(which)
        return pane.metric_figures() if pane and pane.labelled else None

    def losses(self, loss: Loss) -> Breakdown | None:
        """None if the loss is undefined."""
        if not (found := loss_totals(self.overall, loss)):
            return None
        weight, weights = found.weight, self.panes[OVERALL].get(EventWeights)
        events = found.events * (weights.sums.effective_share if weights else 1)

        def measure(pane: Pane) -> Pair | None:
            if not (own := loss_totals(pane, loss)):
                return None
            size = own.weight / weight * events
            return size, size * own.mean

        sketches = loss_sketches(self.overall, loss)
        features = self._features(sketches, LOSS_BINS, (weight, weight * found.mean))
        spread = found.variance and found.variance / max(found.mean**2, 1e-300)
        (segments, crosses), count = self._by_segment(measure), int(found.events)
        total = events * found.mean
        return Breakdown(events, total, spread, segments, features, found.largest, count, crosses)

    def traffic(self, only: Collection[str] | None = None) -> Breakdown | None:
        """The number of predictions, with a label or without. `only` chooses fields."""
        if not (overall := self.overall).predictions:
            return None
        features = self._features(
            overall.sketches(), DISTRIBUTION_BINS, (overall.predictions, 0), only
        )
        segments, _ = self._by_segment(lambda x: (x.predictions, 0) if x.predictions else None)
        segments = {name: x for name, x in segments.items() if only is None or name in only}
        return Breakdown(overall.predictions, 0, None, segments, features)

    def bin_share(self, field: str, drift: DriftState, at: int) -> Breakdown:
        """The share that one of the drift state's CUSUMs watches, in place of a loss."""

        def measure(pane: Pane) -> Pair | None:
            if not (sketch := self.store.schema.sketch(pane, field)):
                return None
            count, shares = readings(drift.reader, FieldSample(sketch, pane.outputs.positive_rate))
            return count, count * shares[at]

        segments, crosses = self._by_segment(measure)
        segments = {name: x for name, x in segments.items() if name != field}
        crosses = {fields: x for fields, x in crosses.items() if field not in fields}
        count, share = measure(self.overall) or (0, 0)
        return Breakdown(count, share, None, segments, crosses=crosses)

    def _features(
        self,
        found: Mapping[str, FieldSketch],
        bins: int,
        totals: Pair,
        only: Collection[str] | None = None,
    ) -> dict[str, SketchDump]:
        if self.which != OVERALL:  # only the sample has a slice's features
            return {}
        features, dumps = self.store.schema.features, {}
        for name in features.among(found if only is None else only):
            sketch = found.get(name)
            if (
                sketch := with_missing(sketch, bins, totals)
                if features.is_matched(name)
                else sketch
            ):
                dumps[name] = sketch.dump()
        return dumps

    def _by_segment(
        self, measure: Callable[[Pane], Pair | None]
    ) -> tuple[dict[str, dict[str, Pair]], dict[Segment, _Cells]]:
        """By each field, and by each cross. A field that is only in a cross has that one's sums.

        A cross is left out if it lacks events, as when it is newer, or has pooled some.
        """
        own, all_segments = self.which.to_json(), self.store.config.all_segments
        cells: dict[Segment, _Cells] = {x: {} for x in all_segments if own.keys() < set(x)}
        held = Counter[Segment]()
        for which, pane in sorted(self.panes.items()):
            values = which.to_json()
            if which.fields in cells and own.items() <= values.items():
                held[which.fields] += (pane.predictions or pane.labelled) * (which.key != OTHER)
                if pair := measure(pane):
                    cells[which.fields][tuple(values[x] for x in values if x not in own)] = pair
        least = _NEARLY_ALL * (self.overall.predictions or self.overall.labelled)
        crosses = {
            tuple(field for field in each if field not in own): table
            for each, table in cells.items()
            if len(each) == 1 or held[each] >= least
        }
        by_field: dict[str, dict[str, Pair]] = {}
        for fields in sorted(crosses, key=len):
            for at, field in enumerate(fields):
                by_field[field] = by_field.get(field) or _margin(crosses[fields], at)
        return by_field, {fields: table for fields, table in crosses.items() if len(fields) > 1}


def explain_losses(before: Period, after: Period, loss: Loss) -> Explained | None:
    """None unless both periods have the loss. A slice that is new is compared with everything."""
    if not (new := after.losses(loss)):
        return None
    if is_new := not (old := before.losses(loss)):
        if not (before.which.fields and (old := (before := before.within(OVERALL)).losses(loss))):
            return None
        old = Breakdown(old.events, old.loss, old.spread, largest=old.largest, count=old.count)
    assert old
    samples = None
    if recent := after.sample().events(loss):
        # A baseline that was pinned without a sample lasts for ever, so another must stand in.
        earlier = before.sample().events(loss) or after.just_before().sample().events(loss)
        samples = (earlier, recent) if earlier else None
    finding = explain(old, new)
    if isinstance(loss, CustomLoss):
        values = (
            PeriodValues(x.panes, x.which, y.events) for x, y in ((before, old), (after, new))
        )
        finding = confirmed(finding, loss, *values)
    return Explained(old, new, with_pairs(finding, old, new, samples), is_new)


def _margin(cells: _Cells, at: int) -> dict[str, Pair]:
    sums: dict[str, Pair] = {}
    for values, (events, loss) in cells.items():
        before = sums.get(values[at], (0, 0))
        sums[values[at]] = before[0] + events, before[1] + loss
    return sums
