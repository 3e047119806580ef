"""The merged panes of some windows, and the breakdowns that causes are found in."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Self

from streamkpi.alerts.drift_state import DriftState, readings
from streamkpi.alerts.fields.sample import FieldSample
from streamkpi.alerts.incidents import Span
from streamkpi.alerts.losses import losses_of
from streamkpi.analysis.breakdown import Breakdown
from streamkpi.analysis.sketch import DISTRIBUTION_BINS, LOSS_BINS, Pair, SketchDump, with_missing
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import Loss
from streamkpi.query.reader import PaneReader
from streamkpi.state.components import EventWeights, FeatureLosses
from streamkpi.state.panes import COUNTED, DISTRIBUTIONS, METRICS, Pane, PaneKind, Panes
from streamkpi.state.windows import OVERALL, Slice, Window, segments_of
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store


def for_breakdowns(store: Store, kinds: Collection[PaneKind] = COUNTED) -> Selection:
    """All that a period needs for any of its breakdowns."""
    components = [METRICS, EventWeights.TYPE, DISTRIBUTIONS, *store.schema.feature_losses()]
    return Selection(segments_of(store.config), components, kinds)


@dataclass
class Period:
    store: Store
    span: Window | None  # from its first window to its last, or None if it has none
    panes: Panes

    @classmethod
    def read(
        cls, store: Store, span: Window, selection: Selection, without: Sequence[Span] = ()
    ) -> Self:
        reader, panes, starts = PaneReader(store, selection), Panes(), []
        for start, parts in reader.parts(span):
            if not any(first <= start <= last for first, last in without):
                reader.merge(parts, panes)
                starts.append(start)
        return cls(store, store.windows.span(starts[0], starts[-1]) if starts else None, panes)

    @property
    def overall(self) -> Pane:
        return self.store.schema.pane_in(self.panes, OVERALL)

    def origin(self) -> Figures:
        """Where its events are from."""
        is_timed = self.span and not self.store.windows.is_global
        return self.span.to_json() if self.span and is_timed else {"start": None, "end": None}

    def figures(self, which: Slice) -> Figures | None:
        """The slice's metrics, if it has a label."""
        pane = self.panes.get(which)
        return pane.metrics.figures() if pane and pane.labelled else None

    def losses(self, loss: Loss) -> Breakdown | None:
        """None if the loss is undefined."""
        overall = self.overall
        if not (found := losses_of(overall.metrics, loss)):
            return None
        weight, weights = overall.metrics.total_weight(), overall.get(EventWeights)
        events = found.events * (weights.sums.effective_share if weights else 1)

        def measure(pane: Pane) -> Pair | None:
            if not (own := losses_of(pane.metrics, loss)):
                return None
            size = pane.metrics.total_weight() / weight * events
            return size, size * own.mean

        features = self._features(FeatureLosses.named(loss.name), (weight, weight * found.mean))
        spread = found.variance and found.variance / max(found.mean**2, 1e-300)
        largest = 0 if spread is None else float(found.values[found.weights > 0].max())
        segments, count = self._by_segment(measure), int(found.events)
        return Breakdown(events, events * found.mean, spread, segments, features, largest, count)

    def traffic(self, only: Collection[str] | None = None) -> Breakdown | None:
        """The number of predictions, with a label or without. `only` chooses fields."""
        if not (overall := self.overall).predictions:
            return None
        features = self._features(DISTRIBUTIONS, (overall.predictions, 0), only)
        segments = self._by_segment(lambda x: (x.predictions, 0) if x.predictions else None)
        segments = {name: x for name, x in segments.items() if only is None or name in only}
        return Breakdown(overall.predictions, 0, None, segments, features)

    def bin_share(self, field: str, drift: DriftState, at: int) -> Breakdown:
        """The share that one of the drift state's CUSUMs watches, in place of a loss."""

        def measure(pane: Pane) -> Pair | None:
            if not (sketch := self.store.schema.sketch(pane, field)):
                return None
            count, shares = readings(drift.reader, FieldSample(sketch, pane.outputs.positive_rate))
            return count, count * shares[at]

        segments = {name: x for name, x in self._by_segment(measure).items() if name != field}
        count, share = measure(self.overall) or (0, 0)
        return Breakdown(count, share, None, segments)

    def _features(
        self, component: str, totals: Pair, only: Collection[str] | None = None
    ) -> dict[str, SketchDump]:
        found, features, dumps = self.overall.sketches(component), self.store.schema.features, {}
        bins = DISTRIBUTION_BINS if component == DISTRIBUTIONS else LOSS_BINS
        for name in features.among(found if only is None else only):
            sketch = found.get(name)
            if (
                sketch := with_missing(sketch, bins, totals)
                if features.is_matched(name)
                else sketch
            ):
                dumps[name] = sketch.dump()
        return dumps

    def _by_segment(self, measure: Callable[[Pane], Pair | None]) -> dict[str, dict[str, Pair]]:
        found: dict[str, dict[str, Pair]] = {field: {} for field in self.store.config.segments}
        for which, pane in self.panes.items():
            if which.fields and (pair := measure(pane)):
                found[which.fields[0]][which.key] = pair
        return found
