"""Each row's predicted class: the one that is given, or else that with the highest score."""

from typing import Any

import numpy as np

from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import NO_LABEL


def predicted_classes(given: ClassRows, scores: ClassRows) -> ClassRows:
    names = list(dict.fromkeys([*given.names, *scores.names]))
    places = {name: place for place, name in enumerate(names)}
    codes = np.full(len(given), NO_LABEL)
    scored = scores.is_filled & ~given.is_filled
    for rows, chosen in ((given.is_filled, given), (scored, _highest(scores, scored))):
        place_of = np.array([places[name] for name in chosen.names], np.int64)
        codes[rows] = place_of[chosen[rows].entry_codes()]
    return ClassRows.single(names, codes)


def _highest(scores: ClassRows, rows: Any) -> ClassRows:
    """The first of the highest scores, in each of the chosen rows."""
    starts = scores.starts.copy()
    if rows.any():
        assert scores.values is not None
        entries, lengths = scores[rows].entries(), (scores.stops - scores.starts)[rows]
        values, firsts = np.nan_to_num(scores.values[entries]), np.cumsum(lengths) - lengths
        tops = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, firsts), lengths))
        starts[rows] = entries[tops[np.searchsorted(tops, firsts)]]
    return ClassRows(scores.names, starts, starts + 1, scores.codes)
