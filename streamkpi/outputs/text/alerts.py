"""A summary's alerts, rules and drift, as tables for a terminal."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from streamkpi.errors import printable
from streamkpi.metrics.base import Figures
from streamkpi.outputs.text.formatting import minute, new_table, number, origin, short_name

_MOST_ALERTS = 20
_MOST_SLICES = 5
_MOST_CAUSES = 2
_STYLES = {
    "firing": "bold red",
    "pending": "yellow",
    "no data": "yellow",
    "learning": "cyan",
    "ok": "green",
}

STATES = list(_STYLES)  # of a rule, in the order that they are shown


def alert_sections(summary: Figures, zone: str) -> Iterator[RenderableType]:
    if summary["alerts"]:
        yield alerts_table(summary["alerts"], zone)
    if "rules" in summary:
        yield _rules_table(summary["rules"])
    if "drift" in summary:
        yield _drift_table(summary["drift"], zone)


def alerts_table(alerts: list[Figures], zone: str = "UTC") -> RenderableType:
    table = _prose_table("alert", f"opened ({zone})", "resolved", "when it opened")
    shown = sorted(alerts, key=lambda alert: alert["resolved"] is None)[-_MOST_ALERTS:]
    for alert in shown:
        end = (
            Text(minute(alert["resolved"], zone))
            if alert["resolved"]
            else Text("firing" + ", muted" * bool(alert.get("muted_until")), "bold red")
        )
        closed = f" Closed by {alert['closed_by']}." if alert["closed_by"] else ""
        summary = Text(printable(alert["summary"]) + closed)
        own = alert["segment"]  # its summary has said as much as that cause would
        causes = [x for x in alert["causes"] if not own or x.get("segment", own) != own]
        for cause in causes[:_MOST_CAUSES]:
            summary.append(f"\n{cause['summary']}", "cyan")
        if alert.get("runbook") and not alert["resolved"]:
            summary.append(f"\nRunbook: {printable(alert['runbook'])}", "dim")
        table.add_row(_title(alert), minute(alert["opened"], zone), end, summary)
    if len(shown) == len(alerts):
        return table
    return Group(table, Text(f"{len(shown)} of {len(alerts):,} alerts. JSON has them all.", "dim"))


def _rules_table(rules: list[Figures]) -> Table:
    table = _prose_table("rule", "state", "now")
    for name, group in groupby(rules, key=itemgetter("name")):
        slices = sorted(group, key=lambda each: STATES.index(each["state"]))
        for each in slices[:_MOST_SLICES]:
            state = Text(each["state"], _STYLES[each["state"]])
            table.add_row(_title(each), state, Text(printable(each["detail"])))
        if rest := Counter(each["state"] for each in slices[_MOST_SLICES:]):
            states = ", ".join(f"{count:,} {state}" for state, count in rest.items())
            table.add_row(Text(short_name(name)), "", Text(f"The other values: {states}.", "dim"))
    return table


def _drift_table(rows: list[Figures], zone: str) -> Table:
    named = f" ({zone})" * any("start" in row["baseline"] for row in rows)
    table = new_table(["drift", "count", "psi", "ks", "js", f"against the baseline{named}"])
    for row in rows:
        distances = (number(row[name]) for name in ("psi", "ks", "js"))
        baseline = Text(origin(row["baseline"], zone))
        table.add_row(Text(short_name(row["field"])), f"{row['count']:,}", *distances, baseline)
    return table


def _prose_table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, header in enumerate(headers):
        table.add_column(header, overflow="fold", no_wrap=0 < at < len(headers) - 1)
    return table


def _title(row: Figures) -> Text:
    values = (f", {short_name(f'{field} = {value}')}" for field, value in row["segment"].items())
    return Text(short_name(row["name"]) + "".join(values))
