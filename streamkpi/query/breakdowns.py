"""Reads a period's panes into the form that explanations take."""

from collections.abc import Callable, Iterable
from typing import Any

from streamkpi.alerts.losses import losses_of
from streamkpi.analysis.ledger import Pair
from streamkpi.analysis.slices import Breakdown
from streamkpi.state.components import worth
from streamkpi.state.panes import OVERALL, WEIGHTS, Extra, Pane, loss_ledger, pane_in
from streamkpi.store.parts import Part
from streamkpi.store.store import Store


class Period:
    """The panes of some windows, merged slice by slice."""

    def __init__(self, store: Store, parts: Iterable[Part]) -> None:
        self._config = config = store.config
        self.overall = Pane.empty(config, OVERALL)
        self.segments: dict[str, dict[str, Pane]] = {field: {} for field in config.segments}
        self.starts: set[int] = set()
        for part in parts:
            panes = {OVERALL: self.overall} if part.field == OVERALL else self.segments[part.field]
            pane = pane_in(panes, part.value, config, part.field)
            store.merge_part(part, pane, Extra.PROFILES | Extra.LOSSES)
            self.starts.add(part.start)

    def losses(self, loss: str) -> Breakdown | None:
        """None where the loss is undefined."""
        if not (found := losses_of(self.overall.metrics, self.overall.metrics.task.loss(loss))):
            return None
        weight, ledgers = self.overall.metrics.total_weight(), self.overall.ledgers
        spread = found.variance and found.variance / max(found.mean**2, 1e-300)
        names = {name: loss_ledger(loss, name) for name in self._config.features}

        events = found.events * worth(ledgers.get(WEIGHTS))

        def measure(pane: Pane) -> Pair | None:
            if not (own := losses_of(pane.metrics, pane.metrics.task.loss(loss))):
                return None
            size = pane.metrics.total_weight() / weight * events
            return size, size * own.mean

        features = {name: ledgers[key].dump() for name, key in names.items() if key in ledgers}
        largest = 0 if spread is None else float(found.values[found.weights > 0].max())
        segments, count = self.by_segment(measure), int(found.events)
        return Breakdown(events, events * found.mean, spread, segments, features, largest, count)

    def traffic(self) -> Breakdown | None:
        """Of every prediction, with a label or without, and so with no loss."""
        if not self.overall.predictions:
            return None
        features = {}
        for name in filter(self.overall.profiles.__contains__, self._config.features):
            numbers, categories = self.overall.profiles[name].dump()
            features[name] = numbers, {value: (float(n), 0.0) for value, n in categories.items()}
        segments = self.by_segment(lambda pane: (pane.predictions, 0) if pane.predictions else None)
        return Breakdown(self.overall.predictions, 0, None, segments, features)

    def figures(self) -> dict[str, dict[str, Any]]:
        """Of each slice that has a label, by field and value."""
        return {
            field: {
                value: x.metrics.figures() for value, x in panes.items() if x.metrics.get("count")
            }
            for field, panes in {OVERALL: {OVERALL: self.overall}, **self.segments}.items()
        }

    def by_segment(self, measure: Callable[[Pane], Pair | None]) -> dict[str, dict[str, Pair]]:
        return {
            field: {value: pair for value, pane in panes.items() if (pair := measure(pane))}
            for field, panes in self.segments.items()
        }
