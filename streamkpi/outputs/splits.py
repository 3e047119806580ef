"""The result of `splits`, for a terminal and as a page."""

from collections.abc import Callable

from rich.console import RenderableType
from rich.text import Text

from streamkpi.analysis.causes.sentences import percent
from streamkpi.errors import counted, printable
from streamkpi.metrics.base import Figures
from streamkpi.outputs.html.provenance import Provenance
from streamkpi.outputs.html.rendering import fill
from streamkpi.outputs.text.formatting import new_table, notes_text, number, short_name, spaced

_UNITS = {"2": "bits", "e": "nats", "10": "hartleys"}
_MOST_NAMED = 3


def render(figures: Figures) -> RenderableType:
    table = new_table(*_table(figures, short_name))
    table.columns[4].justify, table.columns[4].no_wrap = "left", False
    return spaced(
        [Text(printable(_heading(figures)), "bold"), table, *notes_text(figures["notes"])]
    )


def page(figures: Figures, provenance: Provenance) -> str:
    headers, rows = _table(figures, str)  # a page has room for whole names
    gains = [each["gain"] for each in figures["splits"]]
    bars = [gain / (max(gains) or 1) for gain in gains]
    return fill(
        "splits.html",
        **figures,
        provenance=provenance,
        heading=_heading(figures),
        headers=headers,
        rows=rows,
        bars=bars,
    )


def _heading(figures: Figures) -> str:
    return (
        f"{figures['target']}, in {counted(figures['count'], 'row')}: entropy "
        f"{number(figures['entropy'])} {_UNITS[figures['base']]}, Gini {number(figures['gini'])}"
    )


def _table(figures: Figures, name: Callable[[str], str]) -> tuple[list[str], list[list[str]]]:
    classes = figures["classes"]
    rarer = "wrong" if "wrong" in classes else min(classes, key=classes.__getitem__)
    headers = ["field", "gain", "gain ratio", "Gini", "best split in two", "its Gini"]
    headers += [f"{name(rarer)} there", "elsewhere"] if len(classes) == 2 else []
    rows = []
    for each in figures["splits"]:
        scores = (number(each[key]) for key in ("gain", "gain_ratio", "gini"))
        row = [name(each["field"]), *scores]
        if "counts" in (halves := each.get("two_way", each)):
            row += [_side(halves, name), number(halves["gini"])]
            row += [percent(side[rarer] / sum(side.values())) for side in halves["counts"]]
        rows.append((row + [""] * len(headers))[: len(headers)])
    return headers, rows


def _side(halves: Figures, name: Callable[[str], str]) -> str:
    if "threshold" in halves:
        return f"<= {halves['threshold']:.15g}"
    names, more = halves["left"][:_MOST_NAMED], len(halves["left"]) - _MOST_NAMED
    return ", ".join(map(name, names)) + (f" and {more:,} more" if more > 0 else "")
