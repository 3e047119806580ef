"""River's detectors in a rule. They take events, and a window has only its distribution.

So each window is played to them as a sample in a seeded order, which no batch size changes.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamkpi.alerts.drift_state import Sample
from streamkpi.alerts.losses import Losses

# Not FHDDM, which in River 0.27 detects a fall in errors.
FOR_ERRORS = ["DDM", "EDDM", "HDDMA", "HDDMW"]
DETECTORS = ["ADWIN", "KSWIN", "PageHinkley", *FOR_ERRORS]

_MOST_EVENTS = 1000


class RiverDetector:
    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        from river import drift  # slow to import

        kind = getattr(drift.binary if name in FOR_ERRORS else drift, name)
        seeded = {"seed": 0} if "seed" in inspect.signature(kind).parameters else {}
        self._detector = kind(**seeded | dict(options))
        self._convert = bool if name in FOR_ERRORS else float

    def rehearse(self) -> None:
        """Some wrong options show only once events come."""
        self.detects(Losses(200, 0.5, None, np.array([0.0, 1.0]), np.ones(2)), 0)

    def detects(self, sample: Sample, start: int) -> bool:
        detector, detected = self._detector, False
        for value in map(self._convert, _events(sample, start)):
            detector.update(value)
            detected |= detector.drift_detected
        return detected


def _events(sample: Sample, start: int) -> list[float]:
    if isinstance(sample, Losses):
        count, values, weights = sample.events, sample.values, sample.weights
    else:
        _, values, weights, _ = sample.sketch.numbers.bins().T
        count = float(weights.sum())
    if not (size := int(min(count, _MOST_EVENTS))):
        return []
    random = np.random.default_rng(abs(start))
    # Evenly spaced ranks: every event once, or as near to the window's own mix as a sample gets.
    ranks = (random.permutation(size) + random.uniform(0.001, 0.999)) / size
    ends = np.cumsum(weights)
    return list(values[np.searchsorted(ends, ranks * ends[-1])].tolist())
