"""The result of `explain`."""

import copy
import html

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from streamkpi.analysis.sentences import Subject, percent, slice_name
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import loss_named
from streamkpi.outputs.text.formatting import (
    UNDEFINED,
    as_plain_text,
    new_table,
    notes_text,
    number,
    origin,
    spaced,
)

_KINDS = {"decline": "got worse", "new": "is new", "mix": "changed its share"}


class Explanation:
    """Where a model has got worse since its baseline. `print` shows it as tables."""

    _zone = "UTC"  # for a pickle that has none

    def __init__(self, figures: Figures, zone: str = "UTC") -> None:
        self._figures, self._zone = figures, zone

    def to_dict(self) -> Figures:
        """What `streamkpi explain` prints as JSON."""
        return copy.deepcopy(self._figures)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def __str__(self) -> str:
        return as_plain_text(render(self._figures, self._zone))

    __repr__ = __str__


def render(figures: Figures, zone: str) -> RenderableType:
    sections: list[RenderableType] = [Text(figures["summary"], "bold"), _periods(figures, zone)]
    if figures["causes"]:
        sections.append(_causes(figures["causes"], Subject.of_loss(loss_named(figures["loss"]))))
    if figures["shifts"]:
        rows = ([_name(each), *_shares_and_gain(each)] for each in figures["shifts"])
        sections.append(new_table(["traffic", "share before", "after", "gain"], rows))
    return spaced([*sections, *notes_text(figures["notes"])])


def _periods(figures: Figures, zone: str) -> Table:
    grid = Table.grid(padding=(0, 2))
    for name in ("baseline", "recent"):
        each = figures[name]
        span = (
            origin(each, zone) + f" {zone}" * ("start" in each) if each.get("start", True) else ""
        )
        grid.add_row(Text(name, "cyan"), Text(span), f"{each['count']:,} events")
    return grid


def _causes(causes: list[Figures], subject: Subject) -> Table:
    headers = ["cause", "", f"{subject.name} before", "after", "share before", "after", "gain"]
    rows = []
    for each in causes:
        rates = each["before"], each["after"]
        cells = [UNDEFINED if rate is None else subject.write(rate) for rate in rates]
        rows.append([_name(each), _KINDS[each["kind"]], *cells, *_shares_and_gain(each)])
    return new_table(headers, rows)


def _name(cause: Figures) -> str:
    return slice_name(cause["field"], cause["value"], cause["range"])


def _shares_and_gain(cause: Figures) -> list[str]:
    return [percent(cause["share_before"]), percent(cause["share_after"]), number(cause["gain"])]
