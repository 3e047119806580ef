"""The optional sections of a summary. Each has figures for the range, and for each window."""

from collections.abc import Collection, Iterable
from typing import Protocol

from streamkpi.alerts.distances import DistanceMeter
from streamkpi.config.rules import PREDICTION
from streamkpi.errors import counted, shown
from streamkpi.metrics.base import Figures
from streamkpi.metrics.classifier import lookalike_warning
from streamkpi.query.baseline import Baseline
from streamkpi.query.reader import PaneReader
from streamkpi.state.baselines import PINS, field_owner
from streamkpi.state.components import ChallengerComparison
from streamkpi.state.panes import DISTRIBUTIONS, Pane
from streamkpi.state.windows import OVERALL, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME


class Section(Protocol):
    @property
    def components(self) -> Collection[str]:
        """Those that it needs of each pane."""

    def of_window(self, start: int, pane: Pane, *, is_counted: bool) -> Figures:
        """The figures of a window's overall pane. One that is not counted is not in the range's."""

    def figures(self, events: int) -> Figures:
        """Those of the whole range, which has so many events with a label."""

    def notes(self) -> Iterable[str]: ...


def compared_fields(store: Store) -> list[str]:
    """The fields whose distributions are compared with a baseline."""
    is_asked_for = store.config.features or any(rule.drift for rule in store.config.alerts)
    return store.config.sketched_fields() if is_asked_for else []


class DriftSection:
    """The distances from its baseline of each field, in the windows that follow that baseline."""

    def __init__(self, store: Store, span: Window) -> None:
        stored, selection = store.state.read(PINS), Selection(components=[DISTRIBUTIONS])
        pins = {x: pin for x in compared_fields(store) if (pin := stored.get(field_owner(x)))}
        shared = {pin.id: pin for pin in pins.values()}
        loaded = {name: Baseline.load(store, pin, selection) for name, pin in shared.items()}
        self._baselines = {field: loaded[pin.id] for field, pin in pins.items()}
        self._meters = {
            field: DistanceMeter(baseline.overall.distribution(field))
            for field, baseline in self._baselines.items()
        }
        self._total = store.schema.new_pane()
        self.components = [DISTRIBUTIONS] if pins else []
        for end in {pin.span.end for pin in pins.values()}:
            later = PaneReader(store, selection).overall(span.overlap(Window(end, END_OF_TIME)))
            for field, own in later.sketches().items():
                if field in pins and pins[field].span.end == end:
                    self._total.distribution(field).merge(own)

    def of_window(self, start: int, pane: Pane, *, is_counted: bool) -> Figures:
        figures = {}
        for field, meter in self._meters.items():
            own = pane.sketches().get(field)
            if own and start >= self._baselines[field].span.end:
                figures[field] = meter.distances(own)
        return {"drift": figures} if figures else {}

    def figures(self, events: int) -> Figures:
        rows = [
            {"field": field, "count": int(total.total_weight())}
            | self._meters[field].distances(total)
            | {"baseline": baseline.span.to_json()}
            for field, baseline in self._baselines.items()
            if (total := self._total.sketches().get(field))
        ]
        return {"drift": rows} if rows else {}

    def notes(self) -> Iterable[str]:
        for field, baseline in self._baselines.items():
            # The predicted classes have a warning of their own.
            if (total := self._total.sketches().get(field)) and field != PREDICTION:
                names = {*total.categories, *baseline.overall.distribution(field).categories}
                yield from lookalike_warning(list(names), f"values of the feature {field!r}")


class ComparisonSection:
    """The model against its challenger."""

    def __init__(self, store: Store, counted: Window, field: str) -> None:
        self._field = field
        self.components = [ChallengerComparison.named(field)]
        self._total = ChallengerComparison(store.schema.new_pane().metrics, field).comparison
        for start, panes in PaneReader(store, Selection(components=self.components)).scan(counted):
            if own := panes[OVERALL].get(ChallengerComparison, field):
                self._total.merge_window(own.comparison, None if store.windows.is_global else start)

    def of_window(self, start: int, pane: Pane, *, is_counted: bool) -> Figures:
        if not (is_counted and (own := pane.get(ChallengerComparison, self._field))):
            return {}
        return {"comparison": own.comparison.sides()}

    def figures(self, events: int) -> Figures:
        figures = self._total.result()
        if left_out := events - figures["baseline"]["metrics"]["count"]:
            figures["notes"].append(
                f"The comparison leaves out {counted(left_out, 'event')} without a usable "
                f"{shown(self._field)}, for both models."
            )
        return {"comparison": figures}

    def notes(self) -> Iterable[str]:
        return ()  # its figures have their own
