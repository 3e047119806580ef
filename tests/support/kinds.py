"""The four tasks behind one interface, with strategies for their events."""

from dataclasses import dataclass

import pytest
from hypothesis import strategies as st

from streamkpi import BinaryMetrics, MulticlassMetrics, MultilabelMetrics, RegressionMetrics
from support import reference

SCORES = st.one_of(
    st.floats(0, 1),
    st.integers(0, 10).map(lambda tenths: tenths / 10),
    st.integers(1, 60).map(lambda power: 1 - 2.0**-power),
)
ANY_SCORES = SCORES | st.floats(-1e290, 1e290)
AMOUNTS = st.one_of(st.integers(-5, 20), st.integers(-(10**6), 10**6).map(lambda n: n / 1000))
CLASSES = st.sampled_from("abcdef")
LABEL_SETS = st.lists(CLASSES, max_size=4, unique=True)
WHOLE_WEIGHTS = st.sampled_from([1, 1, 1, 0, 2, 7])
# Halves and quarters add without rounding, so that bins can be compared for equality.
WEIGHTS = st.sampled_from([1, 1, 1, 0, 2, 0.5, 0.25, 300])
BINS = st.sampled_from([2, 3, 8, 16, 16384])


def rows_of(*columns):
    return st.lists(st.tuples(*columns), min_size=1, max_size=60)


def by_class(scores):
    return st.dictionaries(CLASSES, scores, min_size=1)


@dataclass
class Kind:
    task: type
    output: str
    reference: object
    rows: object  # of (truth, output, weight), on which the reference's own rounding is small
    wild_rows: object

    @property
    def binned(self):
        return self.task.task.binned

    def make(self, bins=16384):
        return self.task(bins=bins) if self.binned else self.task()

    def feed(self, metrics, rows):
        for truth, output, weight in rows:
            metrics.update(truth, **{self.output: output}, weight=weight)
        return metrics

    def fed(self, rows, bins=16384):
        return self.feed(self.make(bins), rows)


_LABELLED_ROWS = rows_of(LABEL_SETS, LABEL_SETS, WEIGHTS).map(
    lambda rows: [(["a", "b"], rows[0][1], 1), *rows[1:]]
)
KINDS = {
    "binary": Kind(
        BinaryMetrics,
        "y_score",
        reference.binary,
        rows_of(st.integers(0, 1), SCORES, WEIGHTS),
        rows_of(st.integers(0, 1), ANY_SCORES, WEIGHTS),
    ),
    "multiclass": Kind(
        MulticlassMetrics,
        "y_score",
        reference.multiclass,
        rows_of(CLASSES, by_class(SCORES), WEIGHTS),
        rows_of(CLASSES, by_class(ANY_SCORES), WEIGHTS),
    ),
    "multilabel": Kind(
        MultilabelMetrics, "y_pred", reference.multilabel, _LABELLED_ROWS, _LABELLED_ROWS
    ),
    "regression": Kind(
        RegressionMetrics,
        "y_pred",
        reference.regression,
        rows_of(AMOUNTS, AMOUNTS, WHOLE_WEIGHTS),
        rows_of(AMOUNTS | st.floats(-1e100, 1e100), AMOUNTS, WHOLE_WEIGHTS),
    ),
}


def for_kinds(*names):
    return pytest.mark.parametrize("kind", [KINDS[name] for name in names], ids=names)


every_kind = for_kinds(*KINDS)
