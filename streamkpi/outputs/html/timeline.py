"""The chart of any metric over time."""

import re
from typing import Any

from streamkpi.config.schema import Config
from streamkpi.errors import legible
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import TASKS
from streamkpi.outputs.html.charts import UNIT, Chart, axis, chart, mark, series
from streamkpi.outputs.text.formatting import counted_windows, minute
from streamkpi.query.trends.declines import Decline
from streamkpi.query.trends.trends import Trends, is_waiting
from streamkpi.times import format_time, latest_credible, now

_MOST_BANDS = 40
_ENOUGH_LABELS = 0.9  # the share of a final window's predictions, for it to need no estimate
_MOST_MARKS = 10
_NO_ESTIMATES = "Estimates are for the whole model, so they do not show under a filter."
_OFFSET = re.compile(r"[-+][0-9]{2}:[0-9]{2}$")


def lead_metric(summary: Figures) -> str:
    """The metric that a page plots first, and ranks segments by."""
    known = summary["metrics"] if summary["metrics"]["count"] else summary.get("estimates", {})
    leads = TASKS[summary["task"]].leads
    return next((name for name in leads if known.get(name) is not None), leads[0])


def metric_over_time(
    config: Config, summary: Figures, trends: Trends | None
) -> dict[str, Any] | None:
    if not summary["windows"]:
        return None
    points, declines = (trends.points, trends.declines) if trends else (None, [])
    times = _TimeAxis(summary, points, config.shown_zone)
    names = [*summary["metrics"], "coverage"]
    variants = [
        {
            "y": axis(name),
            "series": _lines(times, name),
            "marks": _marks(config, summary, name)
            + times.threshold_marks()
            + times.decline_marks([x for x in declines if x.metric == name]),
        }
        for name in names
    ]
    is_labelled = summary["metrics"]["count"] or "estimates" in summary
    usual = lead_metric(summary) if is_labelled else "coverage"
    variants[-1]["y"] = axis("share of the predictions with a label", range=UNIT)
    variants[0]["y"] = axis("events with a label", rangemode="tozero")
    is_estimated = any(x is not None for name in names for x in times.estimates(name))
    has_estimates = config.has_baselines and TASKS[config.task].has_positive_class
    notes = [_NO_ESTIMATES] if has_estimates and "where" in summary else []
    return {
        "names": names,
        "left_out": times.left_out,
        "is_estimated": is_estimated,
        "count": summary.get("abridged", {}).get("count", len(summary["windows"])),
        "length": trends.point_length if trends and points else None,
        "first": declines[0].metric if declines else usual,
        "chart": times.chart(
            axis(""), choice="kpi", variants=variants, notes=notes, bands=times.waiting_bands()
        ),
    }


class _TimeAxis:
    """The windows in order, with a None wherever some are missing, so that a line breaks there."""

    def __init__(self, summary: Figures, points: list[Figures] | None, zone: str) -> None:
        """`points` are longer windows, to show in place of the summary's."""
        self._summary, self._zone = summary, zone
        self._windows: list[Figures | None] = []
        self._times: list[str] = []
        # One record dated years ahead would squeeze all the rest into a line.
        windows, tomorrow, end = summary["windows"], format_time(latest_credible(now())), ""
        shown = [each for each in windows if each["start"] <= tomorrow] or windows
        self.left_out, self._end = len(windows) - len(shown), shown[-1]["end"]
        shown = points or shown
        self._counted = {x["start"] for x in counted_windows(summary | {"windows": shown})}
        for window in shown:
            if end and end != window["start"]:
                self._windows.append(None)
                self._times.append(end)
            self._windows.append(window)
            self._times.append(window["start"])
            end = window["end"]

    def values(self, *path: str) -> list[Any]:
        return [_lookup(window, path) for window in self._windows]

    def counted(self, *path: str) -> list[Any]:
        """As `values`, without immature windows, which mislead where labels have a default."""
        return [
            _lookup(window, path) if window and window["start"] in self._counted else None
            for window in self._windows
        ]

    def split(self, *path: str) -> tuple[list[Any], list[Any]]:
        """As `counted`: the values that are final, and those of windows that wait for labels."""
        pairs = list(zip(self.counted(*path), map(_is_waiting, self._windows), strict=True))
        return [None if waits else x for x, waits in pairs], [
            x if waits else None for x, waits in pairs
        ]

    def estimates(self, name: str) -> list[Any]:
        """Only where labels are lacking, since elsewhere the metric itself is known."""
        return [
            estimate if x and (is_waiting(x) or (x["coverage"] or 0) < _ENOUGH_LABELS) else None
            for x, estimate in zip(self._windows, self.values("estimates", name), strict=True)
        ]

    def decline_marks(self, declines: list[Decline]) -> list[Chart]:
        marks = []
        for decline in declines:
            edges = zip(("worse from", "until"), map(format_time, decline.during), strict=True)
            marks += [
                mark("x", self._local(time), f"{word} {minute(time, self._zone)}", "warn")
                for word, time in list(edges)[: 1 + decline.has_ended]
            ]
        return marks

    def waiting_bands(self) -> list[Chart]:
        waiting = [window for window in self._windows if window and _is_waiting(window)]
        if not waiting:
            return []
        start, end = self._local(waiting[0]["start"]), self._local(waiting[-1]["end"])
        since = minute(waiting[0]["start"], self._zone)
        return [
            {"from": start, "to": end, "tone": "faint", "label": f"labels awaited from {since}"}
        ]

    def threshold_marks(self) -> list[Chart]:
        changes = self._summary.get("threshold_changes", [])
        shown = [each for each in changes if each["time"][:19] < self._end[:19]]
        return [
            mark("x", self._local(x["time"]), f"threshold {x['from']} → {x['to']}", "ink")
            for x in shown[-_MOST_MARKS:]
        ]

    def chart(self, y: Chart, *lines: Chart, **more: Any) -> Chart:
        first, last, zone, local = self._times[0], self._end, self._zone, self._local
        bands = [
            {
                "from": local(max(alert["opened"], first)),
                "to": local(min(alert["resolved"] or last, last)),
                "label": legible(" ".join([alert["name"], *alert["segment"].values()])),
            }
            for alert in self._summary["alerts"][-_MOST_BANDS:]
            if alert["opened"] <= last and (alert["resolved"] or last) > first
        ]
        bands += more.pop("bands", [])
        x = axis(f"window's start ({zone})", type="date")
        return chart(x, y, *lines, times=list(map(local, self._times)), bands=bands, **more)

    def _local(self, time: str) -> str:
        return time if self._zone == "UTC" else _OFFSET.sub("", minute(time, self._zone))


def _is_waiting(window: Figures | None) -> bool:
    return window is not None and is_waiting(window)


def _lookup(figures: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        figures = (figures or {}).get(key)
    return figures


def _lines(times: _TimeAxis, name: str) -> list[Chart]:
    if name == "coverage":
        return [series(name, None, times.values(name))]
    challenger = times.counted("comparison", "candidate", "metrics", name)
    estimates = times.estimates(name)
    final, waiting = times.split("metrics", name)
    others = [
        series("waiting for labels", None, waiting, kind="waiting", dash="dot", tone="faint"),
        series("challenger", None, challenger, tone="series-1"),
        series("estimate, without labels", None, estimates, dash="dash", tone="series-2"),
    ]
    shown = [each for each in others if any(value is not None for value in each["y"])]
    intervals, _ = times.split("intervals", name)
    drawn = {"intervals": intervals} if any(intervals) else {}
    return [series(name, None, final, **drawn), *shown]


def _marks(config: Config, summary: Figures, name: str) -> list[Chart]:
    baseline = summary.get("baseline", {}).get("metrics", {}).get(name)
    # A total's baseline and its rules have spans of their own, which need not be one window.
    if name == "count" or ((custom := config.custom_metric(name)) and custom.is_sum):
        return []
    marks = [] if baseline is None else [mark("y", baseline, "baseline")]
    for rule in config.alerts:
        if rule.metric == name and rule.segment == tuple(summary.get("where", ())):
            limits = (at for at in (rule.below, rule.above) if at is not None)
            marks += [mark("y", at, rule.name, "bad") for at in limits]
    return marks
