"""Two models side by side: the verdict, their metrics and the sizes of their errors."""

from typing import Any

import numpy as np

from streamkpi.analysis.comparison import SIDES
from streamkpi.metrics.base import Figures
from streamkpi.outputs.html.charts import UNIT, Chart, axis, chart, series
from streamkpi.outputs.text import comparison

# Errors are skewed if the largest is _SKEW times the size that a share of _BULK stay within.
_BULK, _SKEW = 0.75, 15


def comparison_figures(
    figures: Figures, names: tuple[str, str], *, is_alone: bool
) -> dict[str, Any]:
    """`names` are the baseline's and the candidate's: their fields if alone, or else roles."""
    sentences = comparison.verdict_sentences(figures, *names)
    if is_alone:
        sentences = comparison.verdict_sentences(figures, *SIDES, fields=names)
        names = f"baseline: {names[0]}", f"candidate: {names[1]}"
    cdf = figures.get("error_cdf", {})
    lines = [
        series(name, cdf["error"], cdf[side], kind="steps", tone=f"series-{at}")
        for at, (side, name) in enumerate(zip(SIDES, names, strict=True))
        if cdf
    ]
    has_events = figures["baseline"]["metrics"]["count"]
    size = comparison.error_definition(figures) or "size"
    x, y = _size_axis(f"error: {size}", cdf), axis("share at or below", range=UNIT)
    return {
        "names": names,
        "sentences": sentences,
        "rows": comparison.compared_metrics(figures) if has_events else [],
        "chart": chart(x, y, *lines) if lines else None,
        "notes": figures["notes"] if is_alone else comparison.own_notes(figures),
    }


def _size_axis(title: str, cdf: Figures) -> Chart:
    """Logarithmic where a few large errors would press the rest against the left edge."""
    sizes = np.array(cdf.get("error", []), float)
    if len(positive := sizes[sizes > 0]) < 2:
        return axis(title)
    is_past_bulk = np.minimum(*(cdf[side] for side in SIDES)) >= _BULK
    bulk = max(sizes[np.argmax(is_past_bulk)], positive[0])
    if positive[-1] < _SKEW * bulk:
        return axis(title)
    ends = np.log10([max(positive[0], bulk / 1000), positive[-1]]) + np.array([-0.05, 0.05])
    return axis(f"{title} (log scale)", type="log", range=ends.tolist(), dtick=1)
