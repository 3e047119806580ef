"""The dashboard's page, and the two parts of it that refresh."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlencode

from streamkpi.config.schema import Config
from streamkpi.config.segments import with_fields
from streamkpi.config.serve import SPANS
from streamkpi.outputs.html.classes import with_class_first
from streamkpi.outputs.html.details import details
from streamkpi.outputs.html.headline import headline
from streamkpi.outputs.html.health import live_banner, live_figures
from streamkpi.outputs.html.rendering import CHART_SCRIPTS, fill, prepare, script
from streamkpi.outputs.html.scores import score_figures
from streamkpi.outputs.html.segments import segment_tables
from streamkpi.query.overview import has_labels, overview_figures
from streamkpi.query.ranges import mature_before
from streamkpi.query.summary.summary import summarise
from streamkpi.query.trends.trends import MOST_POINTS, trends_of
from streamkpi.state.windows import OVERALL, Slice, Windowing
from streamkpi.store.store import Store
from streamkpi.times import LONGEST_DURATION, format_duration, format_time, parse_duration

SCRIPTS = (*CHART_SCRIPTS, "live.js")

_FIRST_SCREEN = (
    "page.html",
    "page.css",
    "report.css",
    "trends.css",
    "live.css",
    "dashboard.html",
    "title.html",
    "overview.html",
    "parts.html",
    "failure.html",
)
ALL = "all"
_FEWEST_WINDOWS, _MOST_RANGES = 6, 4


class View(NamedTuple):
    """What an address asks for."""

    since: str
    until: str | None
    which: Slice

    @property
    def range(self) -> tuple[str | None, str | None]:
        return None if self.since == ALL else self.since, self.until

    def link(self, **changes: Any) -> str:
        """`where` is a mapping of fields to values."""
        where = changes.pop("where", self.which.to_json()) or {}
        keys = {"since": self.since, "until": self.until, **changes}
        keys["where"] = list(map("=".join, where.items()))
        return "?" + urlencode({key: value for key, value in keys.items() if value}, doseq=True)


def script_addresses(root: str, names: Iterable[str]) -> list[str]:
    return [f"{root}scripts/{name}?{urlencode({'v': script(name).digest[:12]})}" for name in names]


class Dashboard:
    def __init__(self, config: Config, span: str, root: str) -> None:
        """`root` leads from the page to the fleet's overview, and is empty without one."""
        self._config, self._root = config, root
        prepare(config.shown_zone, *_FIRST_SCREEN)
        self._scripts = script_addresses(root, SCRIPTS)
        self._span = self._with_wait = span
        if config.wait_length:
            length = min(parse_duration(span) + config.wait_length, LONGEST_DURATION)
            self._with_wait = format_duration(length)
        shortest = _FEWEST_WINDOWS * Windowing.of(config).length
        standard = [each for each in SPANS if parse_duration(each) >= shortest][:_MOST_RANGES]
        by_length = {parse_duration(each): each for each in (*standard, self._with_wait, span)}
        self._ranges = [*(by_length[length] for length in sorted(by_length)), ALL]

    def opening_range(self, store: Store) -> str:
        """Where labels are slow, or only mature windows count, it reaches back past the wait."""
        config = self._config
        is_slow = config.has_default or (config.labels and not has_labels(store, self._span))
        return self._with_wait if is_slow else self._span

    def page(self, view: View, overview: str) -> str:
        return self._fill(
            "dashboard.html",
            view,
            overview=overview,
            ranges=self._ranges,
            root=self._root,
            addresses=self._scripts,
        )

    def overview(self, view: View, store: Store, failure: str | None) -> str:
        figures, status = overview_figures(store, *view.range, view.which)
        status = status.with_failure(failure)
        values = headline(self._config, figures, status.firing, status.rules)
        live = live_figures(self._config, status)
        values["banner"] = live_banner(values["banner"], status, live["trouble"])
        if figures.get("final_until"):
            start = store.windows.before(mature_before(store), parse_duration(self._span))
            live["final_link"] = view.link(since=format_time(start), until=figures["final_until"])
        return self._fill("overview.html", view, **values, live=live)

    def details(self, view: View, store: Store, wanted_class: str | None = None) -> str:
        with store.transaction():
            summary, metrics, history = summarise(
                store, *view.range, view.which, most_windows=MOST_POINTS
            )
            trends = trends_of(history, summary)
        values = details(self._config, summary, metrics, trends)
        scores = values["scores"]
        if scores and wanted_class in summary["classes"].keys() - set(scores["names"]):
            values["scores"] = score_figures(with_class_first(summary, wanted_class), metrics)
        if view.which != OVERALL:  # the other values stay, to choose from
            values["segments"] = segment_tables(
                summarise(store, *view.range, most_windows=0).figures
            )
        return self._fill("details.html", view, **values, live=True)

    def _fill(self, template: str, view: View, **values: Any) -> str:
        return fill(
            template,
            config=self._config,
            heading=self._config.name,
            since=view.since,
            until=view.until,
            where=view.which.to_json(),
            can_filter=partial(with_fields, self._config.all_segments),
            link=view.link,
            **values,
        )
