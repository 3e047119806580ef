"""A summary as tables for a terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from streamkpi.analysis.estimates import ESTIMATED
from streamkpi.config.custom_metrics import task_of
from streamkpi.config.segments import segment_title
from streamkpi.errors import counted, printable
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import TASKS
from streamkpi.outputs.text.alerts import alert_sections
from streamkpi.outputs.text.classification import classification_report
from streamkpi.outputs.text.comparison import comparison_sections, own_notes
from streamkpi.outputs.text.formatting import (
    UNDEFINED,
    counted_windows,
    listed_windows,
    metric_text,
    minute,
    new_table,
    notes_text,
    number,
    origin,
    percent,
    short_name,
    spaced,
)
from streamkpi.outputs.text.quantiles import quantile_report

MOST_WINDOWS = 1000  # past this, the trend is drawn from hours or days

_MOST_ROWS = 24
_MOST_ESTIMATES = 12
_MOST_COLUMNS = 8  # of metrics, in one table
_FEW_LABELS = 0.9
_TREND_WIDTH = 48
_BARS = "▁▂▃▄▅▆▇█"


def render(summary: Figures, zone: str = "UTC") -> RenderableType:
    return spaced(_sections(summary, zone))


def windows_table(names: Sequence[str], windows: list[Figures], zone: str = "UTC") -> Table:
    edges = [minute(window[edge], zone) for edge in ("start", "end") for window in windows]
    if all(edge.endswith(" 00:00") for edge in edges):
        edges = [edge[:10] for edge in edges]
    elif any(len(edge) == 19 for edge in edges):
        edges = [edge + ":00" * (len(edge) == 16) for edge in edges]
    return _slices_table(names, f"window ({zone})", list(zip(edges, windows, strict=False)))


def _sections(summary: Figures, zone: str) -> Iterator[RenderableType]:
    yield _heading(summary, zone)
    if summary["metrics"]["count"]:
        yield _metrics(summary)
        if bounds := _bounds(summary):
            yield bounds
        if "classes" in summary:
            yield from classification_report(summary)
        if "levels" in summary:
            yield from quantile_report(summary)
    if "custom_metrics" in summary:
        yield _custom_metrics(summary)
    latest, column_sets = _latest_windows(summary), _column_sets(summary)
    everything = summary.get("abridged", {}).get("count", len(latest))
    windows, count = listed_windows(summary) if counted_windows(summary) else (latest, everything)
    if windows:
        table = spaced(windows_table(x, windows[-_MOST_ROWS:], zone) for x in column_sets)
        yield _with_caption(
            table, "latest", count, "windows" if count == everything else "mature windows"
        )
        if count > _MOST_ROWS and summary["metrics"]["count"]:
            yield _trends(task_of(summary).trends, counted_windows(summary))
    for fields, group in groupby(summary["segments"], key=lambda row: tuple(row["segment"])):
        rows = sorted(group, key=lambda row: -row["metrics"]["count"])
        named = [(segment_title(row["segment"].values()), row) for row in rows[:_MOST_ROWS]]
        title = short_name(segment_title(fields))
        table = spaced(_slices_table(names, title, named) for names in column_sets)
        yield _with_caption(table, "largest", len(rows), "values")
    yield from _estimates(summary, zone)
    if comparison := summary.get("comparison"):
        yield from comparison_sections(comparison)
    yield from alert_sections(summary, zone)
    yield from notes_text(_notes(summary) + (own_notes(comparison) if comparison else []))


def _latest_windows(summary: Figures) -> list[Figures]:
    windows: list[Figures] = summary.get("abridged", {}).get("latest", summary["windows"])
    return windows


def _heading(summary: Figures, zone: str) -> Text:
    events, windows = summary["events"], counted_windows(summary)
    count = summary["metrics"]["count"]
    title = f"{summary['task'].capitalize()} model, {counted(count, 'event')}"
    heading = Text.assemble((title, "bold"), f" at k = {summary['k']}" if "k" in summary else "")
    if where := summary.get("where"):
        values = (f"{short_name(field)} = {short_name(value)}" for field, value in where.items())
        heading.append(f" with {' and '.join(values)}{',' * bool(windows)}")
    if windows:
        span = {"start": windows[0]["start"], "end": windows[-1]["end"]}
        heading.append(f" from {origin(span, zone)} {zone}")
    if "matched" in events and summary["coverage"] not in (None, 1):
        heading.append(f"\n{percent(summary['coverage'])} of the predictions have a label")
    if last_label := summary.get("last_label"):
        heading.append(f"\nThe last label came at {minute(last_label, zone)} {zone}")
    if events["read"] != count:
        others = [f"{n:,} {kind}" for kind, n in events.items() if n and kind != "read"]
        heading.append(f"\nOf {events['read']:,} read: {', '.join(others)}", "yellow")
    if firing := sum(alert["resolved"] is None for alert in summary["alerts"]):
        heading.append(f"\n{counted(firing, 'alert')} firing: see the end", "bold red")
    return heading


def _metrics(summary: Figures) -> Columns:
    columns = []
    for names in TASKS[summary["task"]].groups.values():
        column = Table.grid(Column(style="cyan"), Column(justify="right"), padding=(0, 2))
        for name in names:
            column.add_row(name, number(summary["metrics"][name]))
        columns.append(column)
    return Columns(columns, padding=(0, 4))


def _custom_metrics(summary: Figures) -> Table:
    grid = Table.grid(
        Column(style="cyan"), Column(justify="right"), Column(overflow="fold"), padding=(0, 2)
    )
    for each in summary["custom_metrics"]:
        kind = "sum" if "sum" in each else "mean"
        definition = Text(f"{kind} of {printable(' '.join(each[kind].split()))}", "dim")
        grid.add_row(each["name"], metric_text(summary, each["name"]), definition)
    return grid


def _column_sets(summary: Figures) -> list[Sequence[str]]:
    """Custom metrics get tables of their own, if they are too many to stand beside the others."""
    names, own = task_of(summary).headlines, TASKS[summary["task"]].headlines
    if len(names) <= max(_MOST_COLUMNS, len(own)):
        return [names]
    return [own, *(names[at : at + len(own)] for at in range(len(own), len(names), len(own)))]


def _bounds(summary: Figures) -> Text | None:
    margins = [
        f"{name} ±{max(high - summary['metrics'][name], summary['metrics'][name] - low):.2g}"
        for name, (low, high) in summary["bounds"].items()
        if low != high
    ]
    return Text("From bins, within: " + ", ".join(margins), "dim") if margins else None


def _slices_table(names: Sequence[str], title: str, rows: list[tuple[str, Figures]]) -> Table:
    partial = any(row["coverage"] != 1 for _, row in rows)
    waiting = not all(row.get("mature", True) for _, row in rows)
    headers = ["count", *["labelled"] * partial, *["mature"] * waiting, *names]
    table = new_table([title, *headers])
    for name, row in rows:
        coverage = [percent(row["coverage"] or 0)] if partial else []
        coverage += ["yes" if row["mature"] else "no"] if waiting else []
        figures = (metric_text(row, each) for each in names)
        table.add_row(Text(short_name(name)), metric_text(row, "count"), *coverage, *figures)
    return table


def _with_caption(table: RenderableType, which: str, count: int, noun: str) -> RenderableType:
    if count <= _MOST_ROWS:
        return table
    caption = f"The {which} {_MOST_ROWS} of {count:,} {noun}. JSON has them all."
    return Group(table, Text(caption, "dim"))


def _trends(names: Sequence[str], windows: list[Figures]) -> Table:
    grid = Table.grid(padding=(0, 2))
    step = -(-len(windows) // _TREND_WIDTH)
    for metric in names:
        means = [_mean(windows[at : at + step], metric) for at in range(0, len(windows), step)]
        if known := [mean for mean in means if mean is not None]:
            low, high = min(known), max(known)
            reach = high / 2 - low / 2 or 1  # halves, since the whole may overflow
            heights = [None if mean is None else (mean / 2 - low / 2) / reach for mean in means]
            bars = (" " if at is None else _BARS[round(at * (len(_BARS) - 1))] for at in heights)
            grid.add_row(Text(metric, "cyan"), "".join(bars), f"{number(low)} to {number(high)}")
    return grid


def _mean(windows: list[Figures], metric: str) -> float | None:
    known = [window["metrics"] for window in windows if window["metrics"][metric] is not None]
    count = sum(metrics["count"] for metrics in known)
    return sum(each[metric] * (each["count"] / count) for each in known) if count else None


def _estimates(summary: Figures, zone: str) -> Iterator[RenderableType]:
    windows = [
        x for x in _latest_windows(summary) if "estimates" in x and (x["coverage"] < _FEW_LABELS)
    ]
    if not (windows and (basis := summary.get("estimate_baseline"))):
        return
    table = new_table([f"estimated ({zone})", *ESTIMATED])
    for window in windows[-_MOST_ESTIMATES:]:
        table.add_row(
            minute(window["start"], zone), *(_estimate(window, name) for name in ESTIMATED)
        )
    caption = (
        "These are estimates from the scores alone, with 95% intervals, for the latest windows "
        f"that lack labels. Their baseline is {basis['count']:,} events from "
        f"{origin(basis, zone)}. {basis['caveat']}"
    )
    yield Group(table, Text(caption, "dim"))


def _estimate(window: Figures, name: str) -> str:
    if (value := window["estimates"][name]) is None:
        return UNDEFINED
    low, high = window["estimate_intervals"][name]
    return f"≈{value:.3f} ±{max(high - value, value - low):.3f}"


def _notes(summary: Figures) -> list[str]:
    notes: list[str] = summary["notes"]
    shown_rows = listed_windows(summary)[0][-_MOST_ROWS:] + summary["segments"]
    task = TASKS[summary["task"]]
    defined = [name for name in task.headlines if summary["metrics"][name] is not None]
    if any(row["metrics"][name] is None for row in shown_rows for name in defined):
        lacks = task.undefined_without
        return [*notes, f"{UNDEFINED} in a row is a division by zero: its events lack {lacks}."]
    return notes
