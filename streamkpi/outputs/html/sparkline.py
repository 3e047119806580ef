"""A metric's trend, as the path of a small SVG."""

from collections.abc import Sequence
from typing import NamedTuple

from streamkpi.outputs.text.formatting import number

_WIDTH, _HEIGHT = 120, 28
# Of the values' size. Stretched over the whole height, a steady metric would look erratic.
_LEAST_RANGE = 0.2


class Sparkline(NamedTuple):
    path: str
    last: str  # a path of the latest point alone
    description: str


def sparkline(points: Sequence[tuple[int, float | None]]) -> Sparkline | None:
    """`points` are times in order, with their values. The line breaks at an undefined one."""
    values = [value for _, value in points if value is not None]
    if not values:
        return None
    low, high, first, last = min(values), max(values), points[0][0], points[-1][0]
    middle = low / 2 + high / 2
    height = max(high - low, _LEAST_RANGE * abs(middle)) or 1
    steps, place, is_joined = [], "", False
    for time, value in points:
        if value is not None:
            x = _WIDTH * (time - first) / (last - first) if last > first else _WIDTH
            place = f"{x:.1f} {_HEIGHT * (0.5 - (value - middle) / height):.1f}"
            steps.append(f"L{place}" if is_joined else f"M{place}h0")  # h0 shows a lone point
        is_joined = value is not None
    description = f"latest {number(values[-1])}, lowest {number(low)}, highest {number(high)}"
    return Sparkline("".join(steps), f"M{place}h0", description)
