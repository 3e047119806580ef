"""Two models side by side, for a terminal."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from streamkpi.analysis.comparison import SIDES
from streamkpi.analysis.sentences import LOSS_NAMES
from streamkpi.metrics.base import counted
from streamkpi.metrics.tasks import TASKS
from streamkpi.outputs.cells import UNDEFINED, new_table, notes_text, number, spaced

Figures = dict[str, Any]

_LEVELS = (0.5, 0.75, 0.9, 0.95, 0.99)


def render(figures: Figures) -> RenderableType:
    notes = figures["notes"]
    if rejected := figures["events"]["rejected"]:
        notes = [f"{counted(rejected, 'record')} had to be rejected.", *notes]
    sections = list(comparison_sections(figures))
    return spaced([*sections, *notes_text(notes)])


def comparison_sections(figures: Figures) -> Iterator[RenderableType]:
    yield _verdict(figures)
    if figures["baseline"]["metrics"]["count"]:
        yield _metrics(figures)
    if "error_cdf" in figures:
        yield _errors(figures["error_cdf"], is_classifier=figures["loss"] == "brier")


def _verdict(figures: Figures) -> Text:
    events, (low, high) = (
        counted(figures["baseline"]["metrics"]["count"], "event"),
        figures["interval"],
    )
    verdict = figures["verdict"]
    title = (
        "Neither model is shown to be better"
        if verdict == "undecided"
        else f"The {verdict} is better"
    )
    text = Text.assemble((f"{title}, on {events}.", "bold"))
    if (difference := figures["difference"]) is not None:
        loss = LOSS_NAMES[figures["loss"]]
        text.append(f"\nThe candidate's {loss} less the baseline's is {difference:+.3g}")
        text.append("." if low is None else f", and lies between {low:+.3g} and {high:+.3g}.")
        units = (
            f"its {counted(figures['windows'], 'window')}" if figures["windows"] else "the events"
        )
        advice = "" if figures["windows"] else " If neighbours are alike, give a window."
        text.append(
            "\nThat holds with 95% confidence however often you look, if "
            f"{units} are independent and the difference is steady.{advice}",
            "dim",
        )
    return text


def _metrics(figures: Figures) -> Table:
    table = new_table("", [*SIDES, "difference"])
    firsts, seconds = (figures[side]["metrics"] for side in SIDES)
    for name in dict.fromkeys(
        [
            *TASKS[figures["task"]]._HEADLINES,
            *filter(firsts.__contains__, ("brier", "ece", "average_precision")),
        ]
    ):
        first, second = firsts[name], seconds[name]
        if (first, second) != (None, None):
            gap = None if None in (first, second) else second - first
            change = UNDEFINED if gap is None else "+" * (gap > 0) + number(gap)
            table.add_row(Text(name, "cyan"), number(first), number(second), change)
    return table


def _errors(cdf: Figures, *, is_classifier: bool) -> RenderableType:
    places = np.searchsorted(np.add(cdf["baseline"], 1e-12), _LEVELS).clip(
        max=len(cdf["error"]) - 1
    )
    table = new_table("errors up to", list(SIDES))
    for at in dict.fromkeys(places.tolist()):
        table.add_row(f"{cdf['error'][at]:.4g}", *(f"{cdf[side][at]:.1%}" for side in SIDES))
    at = int(places[_LEVELS.index(0.95)])
    sentence = (
        f"{cdf['baseline'][at]:.1%} of the baseline's errors are at most {cdf['error'][at]:.4g}, "
        f"against {cdf['candidate'][at]:.1%} of the candidate's."
    )
    meaning = " An error is 1 less the true class's probability." if is_classifier else ""
    return Group(table, Text.assemble(sentence, (meaning, "dim")))
