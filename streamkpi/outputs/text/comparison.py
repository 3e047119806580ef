"""Two models side by side, for a terminal."""

from collections.abc import Iterator

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from streamkpi.analysis.comparison import SIDES
from streamkpi.config.custom_metrics import task_of
from streamkpi.errors import counted
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import TASKS
from streamkpi.outputs.text.formatting import UNDEFINED, new_table, notes_text, number, spaced

_LEVELS = (0.5, 0.75, 0.9, 0.95, 0.99)


def render(figures: Figures) -> RenderableType:
    notes = _rejected_notes(figures) + figures["notes"]
    return spaced([*comparison_sections(figures), *notes_text(notes)])


def comparison_sections(figures: Figures) -> Iterator[RenderableType]:
    sentences = verdict_sentences(figures, *SIDES)
    yield Text("\n").join(map(Text, sentences, ("bold", "", "dim")))
    if figures["baseline"]["metrics"]["count"]:
        table = new_table(["", *SIDES, "difference"])
        for name, *cells in compared_metrics(figures):
            table.add_row(Text(name, "cyan"), *cells)
        yield table
    if "error_cdf" in figures:
        yield _errors(figures["error_cdf"], error_definition(figures))


def error_definition(figures: Figures) -> str | None:
    error = TASKS[figures["task"]].error_size
    return error.definition if error else None


def _rejected_notes(figures: Figures) -> list[str]:
    rejected = figures["events"]["rejected"]
    return [f"{counted(rejected, 'record')} had to be rejected."] if rejected else []


def own_notes(figures: Figures) -> list[str]:
    """The comparison's notes, without those that a summary already has for the champion."""
    return [note for note in figures["notes"] if not note.startswith(("Both", "Baseline"))]


def verdict_sentences(
    figures: Figures, baseline: str, candidate: str, fields: tuple[str, str] | None = None
) -> list[str]:
    """The verdict and, if there are events, the difference and its interval's assumptions."""
    better = {"baseline": baseline, "candidate": candidate}.get(figures["verdict"])
    if better and fields:
        better += f", {fields[SIDES.index(figures['verdict'])]},"
    title = f"The {better} is better" if better else "Neither model is shown to be better"
    sentences = [f"{title}, on {counted(figures['baseline']['metrics']['count'], 'event')}."]
    if (difference := figures["difference"]) is None:
        return sentences
    (low, high), windows = figures["interval"], figures["window_count"]
    interval = "" if low is None else f", and lies between {low:+.3g} and {high:+.3g}"
    units = f"its {counted(windows, 'window')}" if windows else "the events"
    advice = "" if windows else " If neighbours are alike, give a window."
    loss = TASKS[figures["task"]].loss(figures["loss"])
    return [
        *sentences,
        f"The {candidate}'s {loss.title} less the {baseline}'s is {difference:+.3g}{interval}.",
        "That holds with 95% confidence however often you look, if "
        f"{units} are independent and the difference is steady.{advice}",
    ]


def compared_metrics(figures: Figures) -> list[tuple[str, str, str, str]]:
    """Each metric's name, its two values and their difference."""
    firsts, seconds = (figures[side]["metrics"] for side in SIDES)
    task, rows = task_of(figures), []
    for name in (*task.headlines, *task.also_compared):
        first, second = firsts[name], seconds[name]
        if (first, second) != (None, None):
            gap = None if None in (first, second) else second - first
            change = UNDEFINED if gap is None else "+" * (gap > 0) + number(gap)
            rows.append((name, number(first), number(second), change))
    return rows


def _errors(cdf: Figures, definition: str | None) -> RenderableType:
    places = np.searchsorted(np.add(cdf["baseline"][:-1], 1e-12), _LEVELS)
    table = new_table(["errors up to", *SIDES])
    for at in dict.fromkeys(places.tolist()):
        table.add_row(f"{cdf['error'][at]:.4g}", *(f"{cdf[side][at]:.1%}" for side in SIDES))
    at = int(places[_LEVELS.index(0.95)])
    sentence = (
        f"{cdf['baseline'][at]:.1%} of the baseline's errors are at most {cdf['error'][at]:.4g}, "
        f"against {cdf['candidate'][at]:.1%} of the candidate's."
    )
    meaning = f" An error is {definition}." if definition else ""
    return Group(table, Text.assemble(sentence, (meaning, "dim")))
