"""Charts as plain data. `charts.js` draws them, in the page's own colours."""

from typing import Any

import numpy as np

from streamkpi.errors import legible

Chart = dict[str, Any]

UNIT = [-0.02, 1.02]


def series(name: str, x: Any, y: Any, **style: Any) -> Chart:
    """`x` defaults to the chart's. `style` may give a `kind`, a `tone`, a `dash` or `text`."""
    x, y = (each.tolist() if isinstance(each, np.ndarray) else each for each in (x, y))
    if "text" in style:
        style["text"] = list(map(legible, style["text"]))
    return {"name": legible(name), "x": x, "y": y} | style


def mark(axis: str, at: float | str, label: str, tone: str = "faint") -> Chart:
    """A line across the chart, at a number or a time."""
    return {"axis": axis, "at": at, "label": legible(label), "tone": tone}


def chart(x: Chart, y: Chart, *lines: Chart, **more: Any) -> Chart:
    """`x` and `y` are the axes."""
    return {"x": x, "y": y, "series": list(lines)} | more


def axis(title: str, **more: Any) -> Chart:
    return {"title": title} | more
