"""The result of `report` and `Monitor.query`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec

from streamkpi.errors import ConfigError
from streamkpi.format1_pickles import LoadsFormat1
from streamkpi.outputs.export import FlatTable, flat_table
from streamkpi.outputs.frames import SegmentPanes, as_frame
from streamkpi.outputs.pickling import VersionedPickle
from streamkpi.query.ranges import slice_of
from streamkpi.query.summary.history import History
from streamkpi.query.summary.summary import summarise
from streamkpi.query.trends.trends import Trends, trends_of
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store

if TYPE_CHECKING:
    from streamkpi.outputs.explanation import Explanation

Explainer = Callable[
    [object, object, object, object, str | None], "Explanation"
]  # since, until, against, where, metric


class Report(LoadsFormat1, VersionedPickle):
    """Metrics overall, by window and by segment. `print` shows them as tables."""

    _explainer: Explainer | None = None
    _range: tuple[object, object] = None, None
    _history: History | None = None  # until the page's trends are worked out from it
    _trends: Trends | None = None

    def __init__(
        self,
        store: Store,
        since: object = None,
        until: object = None,
        where: object = None,
        window: object = None,
        *,
        for_frames: bool = True,
        for_page: bool = False,
        most_windows: int | None = None,
        explainer: Explainer | None = None,
    ) -> None:
        """`for_frames` keeps panes, for frames and a page. `for_page` reads a page's at once."""
        self._explainer, self._range = explainer, (since, until)
        self._panes = SegmentPanes(store.config)
        which = slice_of(store.config, where)
        with store.transaction():
            self.summary, self._metrics, history = summarise(
                store, since, until, which, window, most_windows=most_windows
            )
            if for_page:
                self._trends = trends_of(history, self.summary)
            elif for_frames:
                self._history = self._kept(history)

    def _kept(self, history: History) -> History:
        """One that reads copies of the panes, as the store may move on or be deleted."""
        config, segments, overall = (
            self._panes.config,
            self._panes,
            SegmentPanes(self._panes.config),
        )
        if history.which.fields:
            segments.copy(history, Selection.of(history.which))
        else:
            segments.copy(history, Selection(config.all_segments))
            if config.window:
                overall.copy(history, Selection(components=history.components))

        def scan(selection: Selection, *rest: Any) -> Any:
            return (segments if any(selection.segments) else overall).scan(selection, *rest)

        return replace(history, scan=scan)

    def _page_trends(self) -> Trends | None:
        if history := self._history:
            self._trends, self._history = trends_of(history, self.summary), None
        return self._trends

    @property
    def zone(self) -> str:
        """In which its text and its page show times."""
        return self._panes.config.shown_zone

    def to_dict(self) -> dict[str, Any]:
        """What the commands print as JSON. An undefined metric is None."""
        return {key: _copied(value) for key, value in self.summary.items()}

    def to_frame(self, by: str | Sequence[str] | None = None) -> Any:
        """A pandas DataFrame with a row for each "window", each value of a segment, or each pair.

        By default it is by window, or has one row if the report has no windows.
        """
        return as_frame(self.summary, self._panes, by)

    def flattened(self) -> FlatTable:
        """What the commands write as CSV or Parquet."""
        return flat_table(self.summary, self._panes)

    def explain(
        self,
        since: object = None,
        until: object = None,
        *,
        against: object = None,
        where: Mapping[str, object] | None = None,
        metric: str | None = None,
    ) -> "Explanation":
        """As `Monitor.explain`. Its defaults are the query's range and slice, or the last day."""
        if not self._explainer:
            raise ConfigError(
                "this report keeps no windows to explain. It needs `window` or `reference`, and "
                "must not be from Spark or from a pickle"
            )
        since, until = (
            (self._range[0], until or self._range[1]) if since is None else (since, until)
        )
        return self._explainer(
            since or "24h", until, against, where or self.summary.get("where"), metric
        )

    def __getstate__(self) -> dict[str, Any]:
        # As plain data, so that the pickle names none of the trends' classes.
        trends = msgspec.to_builtins(self._page_trends(), enc_hook=lambda number: number.item())
        kept = {key: x for key, x in vars(self).items() if key not in ("_explainer", "_range")}
        return kept | {"_trends": trends}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._trends = msgspec.convert(self._trends, Trends | None)

    def to_html(self, *, metric: str | None = None) -> str:
        """A page with charts that needs no other file and no network. It opens on `metric`."""
        from streamkpi.outputs.html.files import report_page

        return report_page(
            self._panes.config, self.summary, self._metrics, self._page_trends(), metric
        )

    def _repr_html_(self) -> str:
        from streamkpi.outputs.html.files import notebook_cell

        return notebook_cell(self._panes.config, self.summary, self._metrics)

    def __str__(self) -> str:
        from streamkpi.outputs.text import formatting, summary  # rich is slow to import

        return formatting.as_plain_text(summary.render(self.summary, self.zone))

    __repr__ = __str__


def _copied(value: Any) -> Any:
    """Many times as quick as `deepcopy`."""
    if isinstance(value, dict):
        return {key: _copied(child) for key, child in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value
