"""The state of a ranker: sums of each list's measures, by trec_eval's rules. It keeps no items.

A ranking is a list of items' names, and the truth is a dict of grades by name. Values that have
these forms already are read in place. Any other goes through the reader's Python methods.
"""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError, PyDict_Next
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.math cimport fabs, log2
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport qsort
from libc.string cimport memset, strpbrk

from streamkpi.accumulators.accumulator cimport LARGEST, Accumulator, plain_number
from streamkpi.accumulators.sums cimport Sum, add, plus, value_of

import numpy as np

from streamkpi.errors import InvalidEvent

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)

# The order of these measures and fields is part of the stored format.
cdef enum:
    NDCG, PRECISION, RECALL, AVERAGE_PRECISION, RECIPROCAL_RANK, HIT, MEASURE_COUNT

MEASURES = "ndcg", "precision", "recall", "map", "mrr", "hit_rate"

cdef enum:
    STEPS = 20  # of NDCG from 0 to 1, for its distribution
    FEW = 32  # items, which are quicker to compare in pairs than to hash
    SMALL = 8  # whole grades below this are counted, and need no sorting
    TABULATED = 1024  # ranks


cdef struct Sums:
    double events
    double without_relevant  # these three count events that have a weight
    double short_lists
    double repeating
    Sum weight
    Sum[MEASURE_COUNT] totals
    Sum[MEASURE_COUNT] squares
    Sum[STEPS + 1] by_ndcg


cdef struct Score:
    double[MEASURE_COUNT] of
    bint has_relevant
    bint is_short
    bint repeats


cdef struct Ideal:
    double gain  # of the best k of all the graded items
    Py_ssize_t relevant


cdef double[TABULATED] DISCOUNTS
for _place in range(TABULATED):
    DISCOUNTS[_place] = 1 / log2(_place + 2)


cdef inline double discount(Py_ssize_t place) noexcept:
    return DISCOUNTS[place] if place < TABULATED else 1 / log2(place + 2)


cdef inline bint is_name(object item) noexcept:
    """Whether it is text that `item_name` would leave as it is."""
    if type(item) is not str or not PyUnicode_IS_ASCII(item):
        return False
    cdef const char* text = <const char*>PyUnicode_DATA(item)
    cdef Py_ssize_t last = PyUnicode_GET_LENGTH(item) - 1
    if last < 0 or text[0] <= c" " or text[last] <= c" ":
        return False
    while last and text[last] == c"0":
        last -= 1
    return text[last] != c"."  # as in 7.0


cpdef bint is_plain_item(object value) noexcept:
    """Whether it is one item: neither a list in a table's cell, nor a short word such as "null"."""
    if type(value) is int:
        return True
    if not is_name(value) or PyUnicode_GET_LENGTH(value) <= 4:
        return False
    return strpbrk(<const char*>PyUnicode_DATA(value), "[{(") == NULL


cdef class ItemReader:
    """Subclasses supply `read_item`, `read_grade`, `read_ranking` and `read_truth`."""

    cdef readonly Py_ssize_t k

    def __init__(self, Py_ssize_t k):
        self.k = k

    @cython.final
    cdef inline str name(self, str field, object item):
        if is_name(item):
            return <str>item
        if type(item) is int and fabs(plain_number(item)) <= LARGEST:
            return str(item)
        return self.read_item(field, item)

    @cython.final
    cdef list ranking(self, object value):
        """Its first k items are names. Any others are left unread."""
        cdef list given = value if type(value) is list else self.read_ranking(value)
        cdef Py_ssize_t place
        for place in range(min(len(given), self.k)):
            if not is_name(given[place]):
                return [self.name("y_pred", item) for item in given[: self.k]]
        return given

    @cython.final
    cdef dict truth(self, object value):
        """The items whose grade is above 0."""
        if type(value) not in (dict, list, set, tuple):
            value = (value,) if is_plain_item(value) else self.read_truth(value)
        if type(value) is not dict:
            return {self.name("y_true", item): 1.0 for item in value}
        cdef dict grades = {}
        cdef double grade
        for item, given in (<dict>value).items():
            name, grade = self.name("y_true", item), plain_number(given)
            if not fabs(grade) <= LARGEST:
                grade = self.read_grade(name, given)
            if grade > grades.get(name, 0):
                grades[name] = grade
        return grades

    def encode(self, list values not None, dict row_errors not None, bint are_truths):
        """The names, each row's edge, and each entry's code and grade. Grades of 0 are left out."""
        cdef dict names = {}
        cdef list codes = [], grades = []
        cdef Py_ssize_t row
        edges = np.zeros(len(values) + 1, np.int64)
        cdef int64_t[::1] ends = edges
        for row, value in enumerate(values[:]):
            try:
                if are_truths:
                    for name, grade in self.truth(value).items():
                        codes.append(names.setdefault(name, len(names)))
                        grades.append(grade)
                else:
                    for name in self.ranking(value)[: self.k]:
                        codes.append(names.setdefault(name, len(names)))
            except InvalidEvent as error:
                row_errors.setdefault(row, str(error))
            ends[row + 1] = len(codes)
        return list(names), edges, np.array(codes, np.int32), np.array(grades, np.float64)


@cython.final
cdef class _Rows:
    """A validated column of items, a row at a time. Its cost does not grow with its names."""

    cdef list names
    cdef const int64_t[:] starts, stops
    cdef const int32_t[:] codes
    cdef const double[:] grades

    def __cinit__(self, column, Py_ssize_t size):
        self.names, self.starts, self.stops = column.names, column.starts, column.stops
        self.codes = np.zeros(0, np.int32) if column.codes is None else column.codes
        self.grades = np.zeros(0) if column.values is None else column.values
        if not self.starts.shape[0] == self.stops.shape[0] == size:
            raise ValueError("the columns differ in length")

    @cython.boundscheck(True)
    cdef list ranking(self, Py_ssize_t row):
        cdef Py_ssize_t at
        return [<str?>self.names[self.codes[at]] for at in range(self.starts[row], self.stops[row])]

    @cython.boundscheck(True)
    cdef dict truth(self, Py_ssize_t row):
        cdef Py_ssize_t at
        return {
            self.names[self.codes[at]]: self.grades[at]
            for at in range(self.starts[row], self.stops[row])
        }


cdef class RankingAccumulator(Accumulator):
    """Subclasses supply `_read_weight`, which reads or refuses what the fast path does not know."""

    cdef Sums sums
    cdef readonly ItemReader _items
    cdef double* gains  # scratch space
    cdef Py_ssize_t room

    def __cinit__(self):
        self._items = ItemReader(1)

    def __init__(self, ItemReader items not None):
        self._items = items

    def __dealloc__(self):
        PyMem_Free(self.gains)

    def update(self, y_true, y_pred, *, weight=1.0):
        """Counts one event: its relevant items or their grades, and the items in rank order.

        Raises InvalidEvent, and changes nothing, if a value cannot be counted.
        """
        cdef double mass = plain_number(weight)
        cdef Score score
        if not 0 <= mass <= LARGEST:
            mass = self._read_weight(weight)
        self.measure_values(y_true, y_pred, &score)
        step(&self.sums, &score, mass)

    def _add_values(
        self, list truths not None, list rankings not None, const double[:] weights, dict row_errors
    ):
        """Counts lists of unchecked values, unless there are errors by the end."""
        cdef Sums sums
        cdef Score score
        cdef Py_ssize_t row
        memset(&sums, 0, sizeof(Sums))
        for row, (truth, ranking) in enumerate(zip(truths, rankings, strict=True)):
            try:
                self.measure_values(truth, ranking, &score)
            except InvalidEvent as error:
                row_errors.setdefault(row, str(error))
            else:
                step(&sums, &score, weight_at(weights, row))
        if not row_errors:
            self.merge_sums(&sums)

    def _add_rows(self, truth, ranking, const double[:] weights):
        """Counts columns that have been checked."""
        cdef Py_ssize_t row, size = len(truth)
        cdef _Rows truths = _Rows(truth, size), rankings = _Rows(ranking, size)
        cdef Score score
        for row in range(size):
            self.measure(truths.truth(row), rankings.ranking(row), &score)
            step(&self.sums, &score, weight_at(weights, row))

    def measures_of(self, truth, ranking):
        """For checked columns: a row for each event, with its MEASURES. Nothing is counted."""
        cdef Py_ssize_t row, at, size = len(truth)
        cdef _Rows truths = _Rows(truth, size), rankings = _Rows(ranking, size)
        cdef Score score
        table = np.empty((size, MEASURE_COUNT))
        cdef double[:, ::1] cells = table
        for row in range(size):
            self.measure(truths.truth(row), rankings.ranking(row), &score)
            for at in range(MEASURE_COUNT):
                cells[row, at] = score.of[at]
        return table

    def total_weight(self):
        return value_of(self.sums.weight)

    def sums_of(self, str measure):
        """The weighted sums of a measure and of its square."""
        cdef int at = MEASURES.index(measure)
        return value_of(self.sums.totals[at]), value_of(self.sums.squares[at])

    def counts(self):
        return {
            "events": int(self.sums.events),
            "without_relevant": int(self.sums.without_relevant),
            "short": int(self.sums.short_lists),
            "repeating": int(self.sums.repeating),
        }

    def weights_by_ndcg(self):
        """The weight nearest to each of some evenly spaced values from 0 to 1."""
        return np.array([value_of(self.sums.by_ndcg[at]) for at in range(STEPS + 1)])

    @cython.final
    cdef int measure_values(self, y_true, y_pred, Score* score) except -1:
        cdef Ideal ideal
        if type(y_true) is dict and self.find_ideal(<dict>y_true, &ideal, True):
            return self.compare(<dict>y_true, self._items.ranking(y_pred), ideal, score)
        return self.measure(self._items.truth(y_true), self._items.ranking(y_pred), score)

    @cython.final
    cdef int measure(self, dict truth, list ranking, Score* score) except -1:
        cdef Ideal ideal
        if not self.find_ideal(truth, &ideal, False):
            raise ValueError("a grade is not a finite number")
        return self.compare(truth, ranking, ideal, score)

    @cython.final
    cdef int compare(self, dict truth, list ranking, Ideal ideal, Score* score) except -1:
        cdef Py_ssize_t place, hits = 0, k = self._items.k, length = min(len(ranking), k)
        cdef double grade, gain = 0, precisions = 0
        cdef PyObject* found
        memset(score, 0, sizeof(Score))
        score.is_short, score.repeats = length < k, has_repeats(ranking, length)
        if score.repeats:
            truth = truth.copy()
        for place in range(length):
            found = PyDict_GetItemWithError(truth, ranking[place])
            if found == NULL:
                continue
            grade = plain_number(<object>found)
            gain += max(grade, 0) * discount(place)
            if grade >= 1:
                hits += 1
                precisions += <double>hits / (place + 1)
                if hits == 1:
                    score.of[RECIPROCAL_RANK] = 1.0 / (place + 1)
            if score.repeats:  # it earns only once
                del truth[ranking[place]]
        score.has_relevant = ideal.relevant > 0
        if gain:
            score.of[NDCG] = min(gain / ideal.gain, 1)
        if hits:
            score.of[PRECISION], score.of[RECALL] = <double>hits / k, <double>hits / ideal.relevant
            score.of[AVERAGE_PRECISION], score.of[HIT] = precisions / ideal.relevant, 1
        return 0

    @cython.final
    cdef bint find_ideal(self, dict truth, Ideal* ideal, bint checks_names) except -1:
        """False unless the grades are plain numbers, and the keys are names if that is asked."""
        cdef Py_ssize_t at, place, position = 0, others = 0, k = self._items.k
        cdef Py_ssize_t[SMALL] counts
        cdef PyObject *item
        cdef PyObject *given
        cdef double grade
        cdef double* gains
        if len(truth) > self.room:
            gains = <double*>PyMem_Realloc(self.gains, len(truth) * sizeof(double))
            if gains == NULL:
                raise MemoryError
            self.gains, self.room = gains, len(truth)
        gains, ideal.gain, ideal.relevant = self.gains, 0, 0
        memset(counts, 0, sizeof(counts))
        while PyDict_Next(truth, &position, &item, &given):
            grade = plain_number(<object>given)
            if not fabs(grade) <= LARGEST or (checks_names and not is_name(<object>item)):
                return False
            ideal.relevant += grade >= 1
            if 0 <= grade < <int>SMALL and grade == <int>grade:
                counts[<int>grade] += 1
            elif grade > 0:
                gains[others] = grade
                others += 1
        if others > 1:
            qsort(gains, others, sizeof(double), descending)
        cdef int whole = SMALL - 1
        at = 0
        for place in range(k):
            while whole and not counts[whole]:
                whole -= 1
            if at < others and gains[at] > whole:
                ideal.gain += gains[at] * discount(place)
                at += 1
            elif whole:
                ideal.gain += whole * discount(place)
                counts[whole] -= 1
            else:
                break
        return True

    cdef Py_ssize_t sums_size(self) noexcept:
        return sizeof(Sums)

    cdef void copy_sums(self, void* target) noexcept:
        (<Sums*>target)[0] = self.sums

    cdef void clear_sums(self) noexcept:
        memset(&self.sums, 0, sizeof(Sums))

    cdef void merge_sums(self, const void* pointer) noexcept:
        cdef const Sums* other = <const Sums*>pointer
        cdef Sums* sums = &self.sums
        cdef int at
        sums.events += other.events
        sums.without_relevant += other.without_relevant
        sums.short_lists += other.short_lists
        sums.repeating += other.repeating
        sums.weight = plus(sums.weight, other.weight)
        for at in range(MEASURE_COUNT):
            sums.totals[at] = plus(sums.totals[at], other.totals[at])
            sums.squares[at] = plus(sums.squares[at], other.squares[at])
        for at in range(STEPS + 1):
            sums.by_ndcg[at] = plus(sums.by_ndcg[at], other.by_ndcg[at])


@cython.boundscheck(True)
cdef inline double weight_at(const double[:] weights, Py_ssize_t row) except? -1:
    return 1 if weights is None else weights[row]


cdef int descending(const void* first, const void* second) noexcept nogil:
    cdef double a = (<const double*>first)[0], b = (<const double*>second)[0]
    return (a < b) - (a > b)


cdef bint has_repeats(list ranking, Py_ssize_t length) except -1:
    cdef Py_hash_t[FEW] hashes
    cdef Py_ssize_t place, earlier
    cdef bint may_repeat = length > FEW
    for place in range(0 if may_repeat else length):
        hashes[place] = hash(ranking[place])
        for earlier in range(place):
            may_repeat |= hashes[earlier] == hashes[place]
    return may_repeat and len(set(ranking[:length])) < length


cdef inline void step(Sums* sums, const Score* score, double weight) noexcept:
    cdef int at
    sums.events += 1
    if not weight:
        return
    sums.without_relevant += not score.has_relevant
    sums.short_lists += score.is_short
    sums.repeating += score.repeats
    add(&sums.weight, weight)
    add(&sums.by_ndcg[<int>(score.of[NDCG] * <int>STEPS + 0.5)], weight)
    for at in range(MEASURE_COUNT):
        if score.of[at]:
            add(&sums.totals[at], weight * score.of[at])
            add(&sums.squares[at], weight * score.of[at] * score.of[at])
