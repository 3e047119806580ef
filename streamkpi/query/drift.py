"""How far each field's distribution has moved from its baseline."""

from collections.abc import Iterable
from functools import cache

from streamkpi.alerts.fields.distances import DistanceMeter
from streamkpi.analysis.sketch import are_alike
from streamkpi.config.rules import PREDICTION
from streamkpi.metrics.base import Figures
from streamkpi.metrics.classification.classifier import lookalike_warning
from streamkpi.query.baseline import Baseline
from streamkpi.query.reader import PaneReader
from streamkpi.state.baselines import PINS, field_owner
from streamkpi.state.panes import DISTRIBUTIONS, METRICS, Pane
from streamkpi.state.windows import OVERALL, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME


def compared_fields(store: Store) -> list[str]:
    """The fields and patterns whose distributions are compared with a baseline."""
    config = store.config
    is_asked_for = config.features or config.reference or any(x.has_baseline for x in config.alerts)
    return store.schema.sketched[OVERALL.fields] if is_asked_for else []


class DriftSection:
    """The distances from its baseline of each field, in the windows that follow that baseline."""

    def __init__(self, store: Store, span: Window) -> None:
        stored, selection = store.state.read(PINS), Selection(components=[METRICS, DISTRIBUTIONS])
        pins = {x: pin for x in compared_fields(store) if (pin := stored.get(field_owner(x)))}
        shared = {pin.id: pin for pin in pins.values()}
        loaded = {name: Baseline.load(store, pin, selection) for name, pin in shared.items()}
        self._schema, self._baselines = store.schema, dict[str, Baseline]()
        known = {name: store.schema.fields_in(each.overall) for name, each in loaded.items()}
        for choice, pin in pins.items():
            fields = store.schema.features.chosen([choice], known[pin.id])
            self._baselines |= {x: loaded[pin.id] for x in fields if x not in self._baselines}
        self.meters = {
            field: DistanceMeter(sketch)
            for field, baseline in self._baselines.items()
            if (sketch := store.schema.sketch(baseline.overall, field))
        }
        self.components = [DISTRIBUTIONS] if pins else []
        self.read = cache(PaneReader(store, selection).overall)  # every field's distribution
        later = {
            x.span.end: self.read(span.overlap(Window(x.span.end, END_OF_TIME)))
            for x in pins.values()
        }
        self.totals = {
            field: sketch
            for field in self.meters
            if (sketch := store.schema.sketch(later[self._baselines[field].span.end], field))
        }
        total, baseline = self.totals.get(PREDICTION), self._baselines.get(PREDICTION)
        before = baseline.overall.distribution(PREDICTION) if baseline and baseline.source else None
        self._is_unlike = bool(total and before and not are_alike(total, before))
        if self._is_unlike:
            del self.totals[PREDICTION], self.meters[PREDICTION]

    def of_window(self, start: int, pane: Pane, *, is_counted: bool) -> Figures:
        figures = {}
        for field, meter in self.meters.items():
            if start >= self._baselines[field].span.end and (
                own := self._schema.sketch(pane, field)
            ):
                figures[field] = meter.distances(own)
        return {"drift": figures} if figures else {}

    def figures(self, events: int) -> Figures:
        rows = [
            {"field": field, "count": int(total.total_weight())}
            | self.meters[field].distances(total)
            | {"baseline": self._baselines[field].origin()}
            for field, total in self.totals.items()
        ]
        return {"drift": rows} if rows else {}

    def notes(self) -> Iterable[str]:
        if self._is_unlike:
            yield "The reference or the stream has no scores, so predictions are not compared."
        for field, total in self.totals.items():
            if field != PREDICTION:  # the predicted classes have a warning of their own
                before = self._baselines[field].overall.distribution(field)
                names = list({*total.categories, *before.categories})
                yield from lookalike_warning(names, f"values of the feature {field!r}")
