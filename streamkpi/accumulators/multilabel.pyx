"""The state of a multilabel classifier: counts for each label, and sums over events."""

from cpython.object cimport PyObject
from libc.stdint cimport int32_t

from streamkpi.accumulators.accumulator cimport LARGEST, plain_number
from streamkpi.accumulators.classes cimport (
    COMMON_COLUMNS, COMMON_TOTALS, CORRECT, EVENTS, FALSE_NEGATIVES, FALSE_POSITIVES, SEEN,
    TRUE_POSITIVES, WEIGHT, BoundRows, ClassAccumulator, Entries, Gathered, class_at, entries_at,
    known_id, sums_of,
)
from streamkpi.accumulators.labels cimport UNKNOWN
from streamkpi.accumulators.sums cimport Sum, add

# The order of these is part of the stored format.
cdef enum:
    PRECISION = COMMON_TOTALS
    RECALL
    F1
    JACCARD
    TOTAL_COUNT

TOTALS = {
    "events": EVENTS,
    "weight": WEIGHT,
    "correct": CORRECT,
    "precision": PRECISION,
    "recall": RECALL,
    "f1": F1,
    "jaccard": JACCARD,
}


cdef struct Columns:
    PyObject* truth
    PyObject* prediction
    const double* weight  # may be NULL


cdef class MultilabelAccumulator(ClassAccumulator):
    """Subclasses supply `_read_event`, which makes an event plain or refuses it."""

    def __cinit__(self):
        self.lay_out(TOTAL_COUNT, COMMON_COLUMNS)

    def update(self, y_true, y_pred, *, weight=1.0):
        """Counts one event, from the collections of its true and its predicted labels.

        Raises InvalidEvent, and changes nothing, if a value cannot be counted.
        """
        if not self.update_if_plain(y_true, y_pred, weight):
            y_true, y_pred, weight = self._read_event(y_true, y_pred, weight)
            if not self.update_if_plain(y_true, y_pred, weight):
                raise SystemError("an event that was read is still not plain")

    cdef bint update_if_plain(self, y_true, y_pred, weight) except -1:
        cdef Gathered truth = self.gather(y_true), prediction = self.gather(y_pred)
        cdef double mass = plain_number(weight)
        if truth is None or prediction is None or not 0 <= mass <= LARGEST:
            return False
        self.histogram.refuse_if_busy()
        if not (self.mark_once(truth.entries) and self.mark_once(prediction.entries)):
            return False
        step(self, truth.entries, prediction.entries, mass)
        return True

    cdef Gathered gather(self, labels):
        if not isinstance(labels, (list, tuple, set, frozenset)):
            return None
        cdef tuple fixed = tuple(labels)
        cdef Gathered gathered = Gathered.__new__(Gathered)
        gathered.reserve(len(fixed))
        for label in fixed:
            gathered.ids[gathered.entries.count] = known_id(self, label)
            if gathered.ids[gathered.entries.count] == UNKNOWN:
                return None
            gathered.entries.count += 1
        return gathered

    def _add_rows(self, truth, prediction, const double[::1] weight):
        """Counts columns that have been checked."""
        cdef Py_ssize_t count = len(truth) if weight is None else weight.shape[0]
        bound = BoundRows(self, truth, count), BoundRows(self, prediction, count)
        cdef Columns columns = Columns(<PyObject*>bound[0], <PyObject*>bound[1], NULL)
        if weight is not None:
            columns.weight = &weight[0]
        self.run_rows(&columns, count)

    cdef int step_rows(self, const void* pointer, Py_ssize_t count) noexcept nogil:
        cdef Columns columns = (<const Columns*>pointer)[0]
        cdef Py_ssize_t row
        for row in range(count):
            step(
                self,
                entries_at(<BoundRows>columns.truth, row),
                entries_at(<BoundRows>columns.prediction, row),
                columns.weight[row] if columns.weight else 1,
            )
        return 0


cdef inline void step(
    MultilabelAccumulator self, Entries truth, Entries prediction, double weight
) noexcept nogil:
    """The one step behind `update` and `update_many`. Neither side lists a label twice."""
    cdef Py_ssize_t at
    cdef int32_t label
    cdef double hits = 0
    cdef bint hit
    self.mark_once(truth)
    for at in range(prediction.count):
        label = class_at(prediction, at)
        hit = self.marks[label] == self.serial
        hits += hit
        self.marks[label] = 0
        tally(sums_of(self, label), TRUE_POSITIVES if hit else FALSE_POSITIVES, weight)
    for at in range(truth.count):
        label = class_at(truth, at)
        if self.marks[label] == self.serial:
            tally(sums_of(self, label), FALSE_NEGATIVES, weight)

    cdef double listed = truth.count + prediction.count
    self.sums[EVENTS].high += 1
    add(&self.sums[WEIGHT], weight)
    if 2 * hits == listed:
        add(&self.sums[CORRECT], weight)
    if hits:
        add(&self.sums[PRECISION], weight * hits / prediction.count)
        add(&self.sums[RECALL], weight * hits / truth.count)
        add(&self.sums[F1], weight * 2 * hits / listed)
        add(&self.sums[JACCARD], weight * hits / (listed - hits))


cdef inline void tally(Sum* row, int column, double weight) noexcept nogil:
    row[SEEN].high += 1
    add(&row[column], weight)
