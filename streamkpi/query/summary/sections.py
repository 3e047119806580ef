"""The optional sections of a summary. Each has figures for the range, and for each window."""

from collections.abc import Collection, Iterable
from typing import Protocol

from streamkpi.errors import counted, shown
from streamkpi.metrics.base import Figures
from streamkpi.query.custom.figures import add_to_sides, comparison_notes
from streamkpi.query.reader import PaneReader
from streamkpi.state.components import ChallengerComparison
from streamkpi.state.panes import CUSTOM, Pane
from streamkpi.state.windows import OVERALL, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store


class Section(Protocol):
    @property
    def components(self) -> Collection[str]:
        """Those that it needs of each pane."""

    def of_window(self, start: int, pane: Pane, *, is_counted: bool) -> Figures:
        """The figures of a window's overall pane. One that is not counted is not in the range's."""

    def figures(self, events: int) -> Figures:
        """Those of the whole range, which has so many events with a label."""

    def notes(self) -> Iterable[str]: ...


class ComparisonSection:
    """The model against its challenger."""

    def __init__(self, store: Store, counted: Window, field: str) -> None:
        self._config, self._field, self._custom = store.config, field, store.schema.new_pane()
        self.components = [ChallengerComparison.named(field), CUSTOM]
        self._total = ChallengerComparison(store.schema.new_pane().metrics, field).comparison
        for start, panes in PaneReader(store, Selection(components=self.components)).scan(counted):
            if own := panes[OVERALL].get(ChallengerComparison, field):
                self._total.merge_window(own.comparison, None if store.windows.is_global else start)
                self._custom.component(CUSTOM).merge(panes[OVERALL].component(CUSTOM))

    def of_window(self, start: int, pane: Pane, *, is_counted: bool) -> Figures:
        if not (is_counted and (own := pane.get(ChallengerComparison, self._field))):
            return {}
        return {"comparison": add_to_sides(self._config, pane, own.comparison.sides())}

    def figures(self, events: int) -> Figures:
        figures = add_to_sides(self._config, self._custom, self._total.result())
        compared = figures["baseline"]["metrics"]["count"]
        if self._config.metrics:
            figures["custom_metrics"] = [metric.definition() for metric in self._config.metrics]
            figures["notes"] += comparison_notes(self._config, self._custom, compared)
        if left_out := events - compared:
            figures["notes"].append(
                f"The comparison leaves out {counted(left_out, 'event')} without a usable "
                f"{shown(self._field)}, for both models."
            )
        return {"comparison": figures}

    def notes(self) -> Iterable[str]:
        return ()  # its figures have their own
