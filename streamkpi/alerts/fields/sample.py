"""What a rule is given of a field: its distribution in a window, and in the whole baseline."""

from collections.abc import Container
from typing import NamedTuple

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.fields.vocabulary import Vocabulary
from streamkpi.analysis.fields import MISSING, OTHER


class FieldSample(NamedTuple):
    sketch: FieldSketch
    positive_rate: float | None = None  # for a binary model's prediction: its decisions
    # Inside the baseline: the categories that count as unseen, since no other window has them.
    novel: Container[str] | None = None

    def unseen(self, vocabulary: Vocabulary) -> list[str]:
        names = self.sketch.categories.keys() - {MISSING, OTHER}
        if self.novel is None:
            return vocabulary.unseen(names)
        return [name for name in names if name in self.novel]


class Census(NamedTuple):
    """All of a baseline's windows together."""

    total: FieldSketch
    vocabulary: Vocabulary
    has_decisions: bool
