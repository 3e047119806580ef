"""Reads the sketch of one field's distribution."""

import numpy as np

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.analysis.fields import MISSING
from streamkpi.metrics.inputs.columns import Floats, Mask

Pair = tuple[float, float]
SketchDump = tuple[bytes, dict[str, Pair]]

DISTRIBUTION_BINS = 2048
LOSS_BINS = 1024


def has_values(sketch: FieldSketch) -> bool:
    return sketch.total_weight() > sketch.weight_of(MISSING)


def are_alike(first: FieldSketch, second: FieldSketch) -> bool:
    """Whether both have numbers, or neither has."""
    return bool(len(first.numbers.bins())) == bool(len(second.numbers.bins()))


def with_missing(sketch: FieldSketch | None, bins: int, totals: Pair) -> FieldSketch | None:
    """The sketch with these total weights, of which all that it lacks is missing values.

    A batch has a column for a pattern's field only if one of its records has that field.
    """
    if (lacking := totals[0] - (sketch.total_weight() if sketch else 0)) <= 1e-9 * totals[0]:
        return sketch
    whole = FieldSketch(bins)
    if sketch:
        whole.merge(sketch)
    second = whole.numbers.bins()[:, 3].sum() + sum(x for _, x in whole.categories.values())
    whole.add_categories([(MISSING, (lacking, max(totals[1] - second, 0)))])
    return whole


def differ_in_float32(first: Floats, second: Floats) -> Mask:
    """Where they do not, a value has only passed through float32 on its way."""
    with np.errstate(over="ignore"):
        rounded = first.astype(np.float32)
        return np.asarray((rounded != second.astype(np.float32)) | np.isinf(rounded))
