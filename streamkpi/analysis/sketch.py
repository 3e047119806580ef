"""Reads the sketch of one field's distribution."""

import numpy as np

from streamkpi.accumulators.sketch import FieldSketch

Pair = tuple[float, float]
SketchDump = tuple[bytes, dict[str, Pair]]

DISTRIBUTION_BINS = 2048
LOSS_BINS = 1024


class NumberBins:
    """A sketch's numbers by their first weight, in bins of rising value."""

    def __init__(self, sketch: FieldSketch) -> None:
        bins = sketch.numbers.bins()
        self.least, self.greatest, self.counts = bins[:, 0], bins[:, 1], bins[:, 2]
        self.before = np.concatenate(([0], np.cumsum(self.counts)))
        self.count = float(self.before[-1])
