"""Describes causes in sentences."""

from collections.abc import Callable, Mapping
from itertools import starmap
from typing import NamedTuple

from msgspec.structs import replace

from streamkpi.analysis.causes.finding import Cause, Ends
from streamkpi.errors import legible
from streamkpi.metrics.task import Loss

_LONGEST_NAME = 60
_NEW = "these events are new."


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def percent(value: float) -> str:
    return f"{value:.1%}" if value >= 0.01 or not value else f"{value * 100:.2g}%"


class Subject(NamedTuple):
    """The quantity that a sentence is about, and how to format its values."""

    name: str
    write: Callable[[float], str] = percent
    as_figure: Callable[[float], float] = float  # from the loss in which causes are found

    @classmethod
    def of_loss(cls, loss: Loss) -> "Subject":
        return cls(loss.title, percent if loss.is_zero_one else figure, loss.as_figure)


def slice_name(segment: Mapping[str, str], ranges: Mapping[str, Ends]) -> str:
    def condition(field: str, value: str) -> str:
        is_range = (ends := ranges.get(field)) and ends[0] != ends[1]
        return (" is " if is_range else " = ").join(
            legible(x[:_LONGEST_NAME]) for x in (field, value)
        )

    return " and ".join(starmap(condition, segment.items()))


def with_summaries(causes: list[Cause], subject: Subject) -> list[Cause]:
    """The causes, each with its `summary`."""
    causes = [each if each.kind == "shift" else _in_figures(each, subject) for each in causes]
    return [replace(each, summary=_summary(each, subject)) for each in causes]


def _in_figures(cause: Cause, subject: Subject) -> Cause:
    before, after = (x if x is None else subject.as_figure(x) for x in (cause.before, cause.after))
    return replace(cause, before=before, after=after)


def _summary(cause: Cause, subject: Subject) -> str:
    source = " (estimated from a sample)" * cause.estimated
    return f"{slice_name(cause.segment, cause.ranges)}: {_description(cause, subject)}{source}."


def _description(cause: Cause, subject: Subject) -> str:
    before, after = ("none" if x is None else subject.write(x) for x in (cause.before, cause.after))
    if cause.share_before is None or cause.share_after is None:
        if cause.kind == "new":
            return f"{_NEW} Their {subject.name} is {after}, against {before} for the others"
        return f"the {subject.name} went from {before} to {after}"
    was, now = percent(cause.share_before), percent(cause.share_after)
    moved = f"these events went from {was} to {now} of the traffic"
    if cause.kind == "shift":
        return moved
    if cause.kind == "mix":
        return f"{moved}, and their {subject.name} was already {before}"
    if cause.kind == "new" or cause.before is None:
        return f"{_NEW} They are {now} of the traffic, and their {subject.name} is {after}"
    return f"the {subject.name} went from {before} to {after}, in {now} of the events"
