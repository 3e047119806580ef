"""The result of `explain`."""

import copy
import html

import msgspec
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from streamkpi.analysis.causes.finding import Cause
from streamkpi.analysis.causes.sentences import Subject, figure, percent, slice_name
from streamkpi.errors import printable
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import loss_named
from streamkpi.outputs.pickling import VersionedPickle
from streamkpi.outputs.text.formatting import (
    UNDEFINED,
    as_plain_text,
    new_table,
    notes_text,
    number,
    origin,
    spaced,
)
from streamkpi.query.custom.losses import title_of

_ROLES = ("y_true", "y_pred", "y_score")
_KINDS = {"decline": "got worse", "new": "is new", "mix": "changed its share"}


class Explanation(VersionedPickle):
    """Where a model has got worse since its baseline. `print` shows it as tables."""

    _zone = "UTC"  # for a pickle that has none

    def __init__(self, figures: Figures, zone: str = "UTC") -> None:
        self._figures, self._zone = figures, zone

    def to_dict(self) -> Figures:
        """What `streamkpi explain` prints as JSON."""
        return copy.deepcopy(self._figures)

    def _repr_html_(self) -> str:
        """Without the examples, since a notebook is saved and passed on."""
        text = as_plain_text(render(self._figures, self._zone, has_examples=False))
        return f"<pre>{html.escape(text)}</pre>"

    def __str__(self) -> str:
        return as_plain_text(render(self._figures, self._zone))

    __repr__ = __str__


def render(figures: Figures, zone: str, *, has_examples: bool = True) -> RenderableType:
    where = f"With {slice_name(figures['where'], {})}: " if "where" in figures else ""
    heading = Text(where + figures["summary"], "bold")
    sections: list[RenderableType] = [heading, _periods(figures, zone)]
    if figures["causes"]:
        sections.append(_causes(figures["causes"], _subject(figures)))
    if has_examples:
        named = [(f"Examples of {_name(x)}", x.get("examples")) for x in figures["causes"]]
        named = [x for x in named if x[1]] or [
            ("The highest losses in the sample", figures.get("examples"))
        ]
        sections += [_examples(title, records) for title, records in named if records]
    if figures["shifts"]:
        rows = ([_name(each), *_shares_and_gain(each)] for each in figures["shifts"])
        sections.append(new_table(["traffic", "share before", "after", "gain"], rows))
    return spaced([*sections, *notes_text(figures["notes"])])


def _subject(figures: Figures) -> Subject:
    if custom := figures.get("custom_metric"):
        return Subject(title_of(custom["name"], is_sum="sum" in custom), figure)
    return Subject.of_loss(loss_named(figures["loss"]))


def _periods(figures: Figures, zone: str) -> Table:
    grid = Table.grid(padding=(0, 2))
    for name in ("baseline", "recent"):
        each = figures[name]
        span = (
            origin(each, zone) + f" {zone}" * ("start" in each) if each.get("start", True) else ""
        )
        total = [f"{number(each['sum'])} in all"] if "sum" in each else []
        grid.add_row(Text(name, "cyan"), Text(span), f"{each['count']:,} events", *total)
    return grid


def _causes(causes: list[Figures], subject: Subject) -> RenderableType:
    headers = ["cause", "", f"{subject.name} before", "after", "share before", "after", "gain"]
    rows = []
    for each in causes:
        rates = each["before"], each["after"]
        about = "~" if each.get("estimated") else ""
        cells = [UNDEFINED if rate is None else about + subject.write(rate) for rate in rates]
        rows.append([_name(each), _KINDS[each["kind"]], *cells, *_shares_and_gain(each)])
    table = new_table(headers, rows)
    if any(each.get("estimated") for each in causes):
        return Group(table, Text("~ estimated from a sample", "dim"))
    return table


def _examples(title: str, records: list[Figures]) -> RenderableType:
    """A line each, since a table would cut a long id."""
    lines = [Text(f"{title}:", "cyan")]
    for each in records:
        roles = [f"{role} {_value(each[role])}" for role in _ROLES if each.get(role) is not None]
        cells = filter(None, [each["id"], each["timestamp"], *roles])
        lines.append(Text(printable("  " + "  ".join(cells))))
    if not any(each["id"] for each in records):
        lines.append(Text("  They have no ids. Name that field in fields.id.", "dim"))
    return Group(*lines)


def _value(value: object) -> str:
    return figure(value) if isinstance(value, float) else str(value)


def _name(cause: Figures) -> str:
    own = msgspec.convert(cause, Cause)
    return slice_name(own.segment, own.ranges)


def _shares_and_gain(cause: Figures) -> list[str]:
    return [percent(cause["share_before"]), percent(cause["share_after"]), number(cause["gain"])]
