"""The state of a multiclass classifier: a sparse confusion matrix, losses, and scores by class.

The matrix is the accumulator's own histogram, with a limit that is never reached and a key for each
pair of classes. A class's histogram leaves out scores of 0, so an event costs only what it lists.
"""

import numpy as np

from cpython.object cimport PyObject
from libc.math cimport fabs, log
from libc.stdint cimport int32_t, int64_t, uint64_t

from streamkpi.accumulators.accumulator cimport LARGEST, clipped, plain_number
from streamkpi.accumulators.classes cimport (
    COMMON_COLUMNS, COMMON_TOTALS, CORRECT, EVENTS, FALSE_NEGATIVES, FALSE_POSITIVES, SEEN,
    TRUE_POSITIVES, WEIGHT, BoundRows, ClassAccumulator, Entries, Gathered, class_at, entries_at,
    known_id, sums_of,
)
from streamkpi.accumulators.histogram cimport Histogram, record
from streamkpi.accumulators.keys cimport score_key
from streamkpi.accumulators.labels cimport UNKNOWN
from streamkpi.accumulators.sums cimport Sum, add, plus, remainder, value_of

cdef extern from "Python.h":
    PyObject* item_of "PyList_GET_ITEM"(PyObject* items, Py_ssize_t at) nogil

# The order of these two is part of the stored format.
cdef enum:
    UNSCORED = COMMON_TOTALS
    IMPROBABLE
    UNEXPECTED  # events whose prior gives the true class 0
    SCORED_WEIGHT
    LOG_LOSS
    ABSOLUTE_ERROR
    SQUARED_ERROR
    PRIOR_ABSOLUTE_ERROR
    PRIOR_SQUARED_ERROR
    TOTAL_COUNT

cdef enum:
    LISTED = COMMON_COLUMNS  # events whose scores name the class
    SCORED  # the weight of the class's own events that have scores,
    WITHOUT_PRIOR  # of those that have no prior,
    OWN_ZEROS  # and of those that give it 0
    NONZERO  # the weight in its histogram
    WIDTH

cdef enum:
    ABSENT = -1
    CLASSES_WITH_ALL_BINS = 16
    FEWEST_BINS = 32

TOTALS = {
    "events": EVENTS,
    "weight": WEIGHT,
    "correct": CORRECT,
    "unscored": UNSCORED,
    "improbable": IMPROBABLE,
    "unexpected": UNEXPECTED,
    "scored_weight": SCORED_WEIGHT,
    "log_loss": LOG_LOSS,
    "absolute_error": ABSOLUTE_ERROR,
    "squared_error": SQUARED_ERROR,
    "prior_absolute_error": PRIOR_ABSOLUTE_ERROR,
    "prior_squared_error": PRIOR_SQUARED_ERROR,
}


cdef struct Columns:
    PyObject* truth
    PyObject* prediction
    PyObject* scores
    PyObject* prior
    const double* weight  # may be NULL


cdef class MulticlassAccumulator(ClassAccumulator):
    """Subclasses supply `_read_event`, which makes an event plain or refuses it."""

    cdef list histograms  # by class; None, or missing at the end, for one that no score has named
    cdef Py_ssize_t bins, limit, ranked

    def __cinit__(self):
        self.lay_out(TOTAL_COUNT, WIDTH)
        self.histogram = Histogram(2 ** 29, False)
        self.histograms = []
        self.bins = self.limit = 2

    def __init__(self, Py_ssize_t bins):
        self.bins = self.limit = bins

    def __sizeof__(self):
        ranked = sum(each.__sizeof__() for each in self.histograms if each is not None)
        return ClassAccumulator.__sizeof__(self) + self.histograms.__sizeof__() + ranked

    def update(self, y_true, y_pred=None, *, y_score=None, weight=1.0, prior=None):
        """Counts one event. It needs a predicted label, {label: probability}, or both.

        Raises InvalidEvent, and changes nothing, if a value cannot be counted.
        """
        if not self.update_if_plain(y_true, y_pred, y_score, prior, weight):
            y_true, y_pred, y_score, prior, weight = self._read_event(
                y_true, y_pred, y_score, prior, weight
            )
            if not self.update_if_plain(y_true, y_pred, y_score, prior, weight):
                raise SystemError("an event that was read is still not plain")

    cdef bint update_if_plain(self, y_true, y_pred, y_score, y_prior, weight) except -1:
        cdef int32_t truth = known_id(self, y_true)
        cdef int32_t prediction = ABSENT if y_pred is None else known_id(self, y_pred)
        cdef double mass = plain_number(weight)
        cdef Entries scores = Entries(0, NULL, NULL, NULL), prior = scores
        cdef Gathered held_scores, held_prior
        cdef Py_ssize_t at
        if truth == UNKNOWN or prediction == UNKNOWN or not 0 <= mass <= LARGEST:
            return False
        if y_prior is not None:
            if (held_prior := self.gather(y_prior, 0, 1)) is None:
                return False
            prior = held_prior.entries
        if y_score is not None:
            if (held_scores := self.gather(y_score, -LARGEST, LARGEST)) is None:
                return False
            scores = held_scores.entries
            for at in range(scores.count):
                self.histogram_of(scores.ids[at])
        if prediction == ABSENT and not scores.count:
            return False
        if self.histogram.busy:
            self.histogram.refuse_if_busy()
        if step(self, truth, prediction, scores, prior, mass) < 0:
            raise MemoryError
        return True

    cdef Gathered gather(self, values, double least, double most):
        if not isinstance(values, dict):
            return None
        cdef Py_ssize_t at = 0, count = len(<dict>values)
        cdef Gathered gathered = Gathered.__new__(Gathered)
        gathered.reserve(count)
        for label, value in (<dict>values).items():
            if at == count:
                return None
            gathered.ids[at] = known_id(self, label)
            gathered.values[at] = plain_number(value)
            if gathered.ids[at] == UNKNOWN or not least <= gathered.values[at] <= most:
                return None
            at += 1
        gathered.entries.count = at
        self.histogram.refuse_if_busy()
        return gathered if self.mark_once(gathered.entries) else None

    cdef Histogram histogram_of(self, Py_ssize_t class_id):
        """Makes it if need be. Each doubling of the classes past 16 halves their bins."""
        if class_id < len(self.histograms) and self.histograms[class_id] is not None:
            return self.histograms[class_id]
        cdef Histogram made = Histogram(self.limit, True, True)
        made.guard = self.histogram
        self.histogram.refuse_if_busy()
        while len(self.histograms) <= class_id:
            self.histograms.append(None)
        self.histograms[class_id] = made
        self.ranked += 1
        if self.ranked * self.limit > CLASSES_WITH_ALL_BINS * self.bins and self.limit > FEWEST_BINS:
            self.limit = max(self.limit // 2, FEWEST_BINS)
            for each in self.histograms:
                if each is not None:
                    (<Histogram>each).tighten(self.limit)
        return made

    def _add_rows(self, truth, prediction, scores, prior, const double[::1] weight):
        """Counts columns that have been checked."""
        cdef Py_ssize_t count = len(truth) if weight is None else weight.shape[0]
        bound = [BoundRows(self, rows, count) for rows in (truth, prediction, scores, prior)]
        if not ((<BoundRows>bound[2]).has_values and (<BoundRows>bound[3]).has_values):
            raise ValueError("the scores have no values")
        for class_id in (<BoundRows>bound[2]).used:
            self.histogram_of(class_id)
        cdef Columns columns = Columns(
            <PyObject*>bound[0], <PyObject*>bound[1], <PyObject*>bound[2], <PyObject*>bound[3], NULL
        )
        if weight is not None:
            columns.weight = &weight[0]
        self.run_rows(&columns, count)

    cdef int step_rows(self, const void* pointer, Py_ssize_t count) noexcept nogil:
        cdef Columns columns = (<const Columns*>pointer)[0]
        cdef Entries truth, prediction, scores
        cdef Py_ssize_t row
        for row in range(count):
            truth = entries_at(<BoundRows>columns.truth, row)
            prediction = entries_at(<BoundRows>columns.prediction, row)
            scores = entries_at(<BoundRows>columns.scores, row)
            if not (truth.count and (prediction.count or scores.count)) or step(
                self,
                class_at(truth, 0),
                class_at(prediction, 0) if prediction.count else ABSENT,
                scores,
                entries_at(<BoundRows>columns.prior, row),
                columns.weight[row] if columns.weight else 1,
            ) < 0:
                return -1
        return 0

    def _scored_classes(self):
        """For each class that an event has named: its name, the weight of its scored events and of
        those without a prior, whether a score named it, and the negative and positive weight at 0.
        """
        cdef Py_ssize_t at
        cdef Sum* row
        classes = []
        self.histogram.refuse_if_busy()
        for at in range(self.count):
            row = sums_of(self, at)
            if row[SEEN].high or row[LISTED].high:
                classes.append((
                    self._names[at],
                    value_of(row[SCORED]),
                    value_of(row[WITHOUT_PRIOR]),
                    row[LISTED].high > 0,
                    remainder(self.sums[SCORED_WEIGHT], plus(row[NONZERO], row[OWN_ZEROS])),
                    value_of(row[OWN_ZEROS]),
                ))
        return classes

    def _class_histograms(self):
        return {name: each for name, each in zip(self._names, self.histograms) if each is not None}

    def _histogram_for(self, str name not None):
        return self.histogram_of(self.intern(name))

    def _pairs(self):
        """The matrix's cells that are not 0: the true ids, the predicted ids and the weights."""
        rows = self.histogram._sorted()
        keys = rows[:, 0].astype(np.int64)
        return (keys >> 32) - 1, keys & 0xFFFFFFFF, rows[:, 2].copy().view(np.float64)

    def _add_pairs(
        self,
        const int64_t[::1] truths not None,
        const int64_t[::1] predictions not None,
        const double[::1] weights not None,
    ):
        cdef Py_ssize_t at
        self.histogram.refuse_if_busy()
        for at in range(min(truths.shape[0], predictions.shape[0], weights.shape[0])):
            if record(self.histogram, pair_key(truths[at], predictions[at]), 0, weights[at]) < 0:
                raise MemoryError


cdef inline uint64_t pair_key(int32_t truth, int32_t prediction) noexcept nogil:
    return (<uint64_t>truth + 1) << 32 | <uint64_t>prediction


cdef inline int step(
    MulticlassAccumulator self,
    int32_t truth,
    int32_t prediction,
    Entries scores,
    Entries prior,
    double weight,
) noexcept nogil:
    """The one step behind `update` and `update_many`. Returns -1 when memory runs out."""
    cdef Py_ssize_t at, best = 0
    for at in range(scores.count):
        sums_of(self, class_at(scores, at))[LISTED].high += 1
        if scores.values[at] > scores.values[best]:
            best = at
    if prediction == ABSENT:
        prediction = class_at(scores, best)
    cdef Sum* actual = sums_of(self, truth)
    cdef Sum* predicted = sums_of(self, prediction)
    self.sums[EVENTS].high += 1
    actual[SEEN].high += 1
    predicted[SEEN].high += 1
    if weight == 0:
        return 0
    add(&self.sums[WEIGHT], weight)
    if truth == prediction:
        add(&self.sums[CORRECT], weight)
        add(&actual[TRUE_POSITIVES], weight)
    else:
        add(&actual[FALSE_NEGATIVES], weight)
        add(&predicted[FALSE_POSITIVES], weight)
    if not scores.count:
        self.sums[UNSCORED].high += 1
    elif add_scores(self, truth, scores, prior, weight) < 0:
        return -1
    return record(self.histogram, pair_key(truth, prediction), 0, weight)


cdef struct Misses:
    double given  # to the true class
    double absolute
    double squared


cdef inline Misses misses_of(Entries entries, int32_t truth) noexcept nogil:
    """How far the values are from 1 for the true class and 0 for the others."""
    cdef Misses misses = Misses(0, 0, 0)
    cdef Py_ssize_t at
    for at in range(entries.count):
        if class_at(entries, at) == truth:
            misses.given = entries.values[at]
        else:
            misses.absolute += fabs(entries.values[at])
            misses.squared += entries.values[at] * entries.values[at]
    misses.absolute += fabs(1 - misses.given)
    misses.squared += (1 - misses.given) * (1 - misses.given)
    return misses


cdef int add_scores(
    MulticlassAccumulator self, int32_t truth, Entries scores, Entries prior, double weight
) noexcept nogil:
    cdef Py_ssize_t at
    cdef int32_t listed
    cdef double score
    cdef bint probable = True
    cdef PyObject* histogram
    for at in range(scores.count):
        listed, score = class_at(scores, at), scores.values[at]
        probable &= 0 <= score <= 1
        if score:
            add(&sums_of(self, listed)[NONZERO], weight)
            histogram = item_of(<PyObject*>self.histograms, listed)
            if record(<Histogram>histogram, score_key(score), listed == truth, weight) < 0:
                return -1

    cdef Sum* actual = sums_of(self, truth)
    cdef Misses misses = misses_of(scores, truth)
    add(&self.sums[SCORED_WEIGHT], weight)
    add(&actual[SCORED], weight)
    if not misses.given:
        add(&actual[OWN_ZEROS], weight)
    if not probable:
        self.sums[IMPROBABLE].high += 1
        return 0
    add(&self.sums[LOG_LOSS], -weight * log(clipped(misses.given)))
    add(&self.sums[ABSOLUTE_ERROR], weight * misses.absolute)
    add(&self.sums[SQUARED_ERROR], weight * misses.squared)
    if prior.count:
        misses = misses_of(prior, truth)
        self.sums[UNEXPECTED].high += misses.given == 0
        add(&self.sums[PRIOR_ABSOLUTE_ERROR], weight * misses.absolute)
        add(&self.sums[PRIOR_SQUARED_ERROR], weight * misses.squared)
    else:
        add(&actual[WITHOUT_PRIOR], weight)
    return 0
