"""The distributions of fields. All the fields of a pane are updated in one call."""

import numpy as np

cimport cython
from cpython.ref cimport PyObject
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, fabs, isnan, nextafter, nextafterf, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free, malloc

from streamkpi.accumulators.histogram cimport Rows, slot_for
from streamkpi.accumulators.keys cimport key_score, score_key
from streamkpi.accumulators.runs cimport Bin, Run

cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void* instance)

OTHER = "(other)"
MOST_CATEGORIES = 1000

cdef enum:
    # Beside a busy thread the GIL takes 5 ms to get back, so it is given up only for long work.
    VALUES_WITHOUT_GIL = 200_000
    NEIGHBOURS = 4  # the bins on each side that show the density around one


@cython.final
@cython.no_gc
cdef class FieldSketch:
    """One field's distribution: a histogram of its numbers, and a table of its categories.

    Each value has two weights, such as its events and their losses. The second may stay 0. A value
    is a number or a category by itself, so no column needs a type, and the order of the values
    changes nothing.
    """

    def __cinit__(self, Py_ssize_t bins):
        self.numbers = Histogram.__new__(Histogram, bins, True)
        self.categories = {}
        # Neither can be in a cycle, and a million of them would keep the collector busy.
        PyObject_GC_UnTrack(<PyObject*>self.numbers)

    cdef int add_category(self, str name, double first, double second) except -1:
        before = self.categories.get(name)
        if before is not None:
            first, second = first + <double>before[0], second + <double>before[1]
        self.categories[name] = first, second
        return 0

    cdef int pool(self) except -1:
        """Past the limit, the lightest categories are pooled."""
        if self.categories and len(self.categories) > MOST_CATEGORIES + 1:
            firsts, seconds = zip(*map(self.categories.pop, self.heaviest()[MOST_CATEGORIES:]))
            self.add_category(OTHER, sum(firsts), sum(seconds))
        return 0

    def add_categories(self, entries):
        for name, (first, second) in list(entries):
            self.add_category(name, first, second)
        self.pool()

    def add_counts(self, entries):
        self.add_categories([(name, (count, 0)) for name, count in entries])

    cpdef merge(self, FieldSketch other):
        self.numbers.merge(other.numbers)
        if other.categories:
            self.add_categories(other.categories.items())

    def dump(self):
        return self.numbers.dump(), dict(self.categories)

    def load(self, dump):
        """Adds what `dump` gave."""
        self.numbers.merge_dump(dump[0])
        self.add_categories(dump[1].items())
        return self

    def weight_of(self, category):
        return self.categories.get(category, (0, 0))[0]

    def total_weight(self):
        named = sum([first for first, _ in self.categories.values()])
        return total_of(sorted_run(self.numbers)) + named

    def weights_between(self, cuts, outline=()):
        """The first weight of the numbers up to each rising cut, and then of those above.

        A cut may pass through a bin, which does not keep the order of its numbers. `outline` tells
        how a baseline's numbers lie, as rising ranges: each one's two ends, and its weight.
        """
        cdef list ends = [float(cut) for cut in cuts] + [INFINITY]
        cdef Walk walk = Walk(sorted_run(self.numbers), 0, 0)
        cdef double before = 0, reached
        cdef Outline baseline = None
        for at in range(len(ends)):
            if passes_through(&walk, ends[at]):
                baseline = baseline or Outline(outline)
                reached = walk.weight + part_up_to(walk.run, walk.at, ends[at], baseline)
            else:
                reached = walk.weight
            ends[at], before = reached - before, reached
        return ends

    def largest_gap(self, FieldSketch other not None):
        """Between the distribution functions of the two's numbers. None if either has none.

        It is the least that the bins allow, so a difference in resolution alone shows no gap.
        """
        cdef Run own = sorted_run(self.numbers), theirs = sorted_run(other.numbers)
        if not (total_of(own) and total_of(theirs)):
            return None
        return max(gap_at_ends(own, theirs), gap_at_ends(theirs, own))

    def heaviest(self):
        """The categories but for the pool, by falling weight. Ties go by name."""
        ranked = sorted([(-pair[0], name) for name, pair in self.categories.items()])
        return [name for _, name in ranked if name != OTHER]


cdef Run sorted_run(Histogram histogram) except *:
    """The histogram's own bins, so they last only until it changes."""
    histogram.refuse_if_busy()
    if histogram.table.size:
        histogram.tighten(histogram.limit)  # which sorts them out of their hash table
    return histogram.run


cdef struct Walk:
    Run run
    Py_ssize_t at  # the bins before this are passed,
    double weight  # and weigh this much


cdef inline bint passes_through(Walk* walk, double value) noexcept:
    """Walks past the bins up to a rising value, and tells whether it is inside the next."""
    cdef const Bin* entry
    while walk.at < walk.run.count:
        entry = walk.run.bins + walk.at
        if value < key_score(entry.highest):
            return value >= key_score(entry.lowest)
        walk.weight += entry.weights[0]
        walk.at += 1
    return False


@cython.final
cdef class Outline:
    """A baseline's distribution function, which is linear between its knots."""

    cdef double* knots
    cdef double* reached  # the weight up to each knot
    cdef Py_ssize_t count

    def __cinit__(self, ranges):
        cdef double total = 0, weight
        cdef Py_ssize_t at, size = len(ranges)
        self.knots = <double*>malloc((4 * size + 1) * sizeof(double))
        if self.knots == NULL:
            raise MemoryError
        self.reached, self.count = self.knots + 2 * size, 2 * size
        for at in range(size):
            self.knots[2 * at], self.knots[2 * at + 1], weight = ranges[at]
            self.reached[2 * at], self.reached[2 * at + 1] = total, total + weight
            total += weight

    def __dealloc__(self):
        free(self.knots)

    cdef Py_ssize_t knots_up_to(self, double value) noexcept:
        cdef Py_ssize_t low = 0, high = self.count, middle
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.knots[middle] <= value else (low, middle)
        return low

    cdef double weight_up_to(self, double value) noexcept:
        cdef Py_ssize_t at = self.knots_up_to(value) - 1
        if at < 0:
            return 0
        if at == self.count - 1:
            return self.reached[at]
        cdef double part = (value - self.knots[at]) / (self.knots[at + 1] - self.knots[at])
        return self.reached[at] + part * (self.reached[at + 1] - self.reached[at])


cdef inline (double, double) edges_of(const Bin* entry) noexcept:
    cdef double least = key_score(entry.lowest), greatest = key_score(entry.highest)
    return float32_edge(least, -INFINITY), float32_edge(greatest, INFINITY)


cdef double part_up_to(Run run, Py_ssize_t at, double cut, Outline baseline) noexcept:
    """Of a bin that the cut passes through.

    As much as the density around it explains is spread evenly. The rest is a common value or a
    tight cluster, and lies as the baseline's numbers do there, if it has any.
    """
    cdef const Bin* entry = run.bins + at
    cdef double least = key_score(entry.lowest), width = key_score(entry.highest) - least
    cdef double weight = entry.weights[0], evenly = (cut - least) / width, lower, upper
    lower, upper = edges_of(entry)
    cdef double before = baseline.weight_up_to(lower)
    cdef double inside = baseline.weight_up_to(upper) - before
    if not inside > 0:
        return weight * evenly
    cdef double density = min(
        density_beside(run, at, -1, baseline), density_beside(run, at, 1, baseline)
    )
    cdef double spread = 1 + density * width  # one of its two ends at least
    if weight <= spread + 3 * sqrt(spread - 1):  # chance explains the rest
        return weight * evenly
    return spread * evenly + (weight - spread) * ((baseline.weight_up_to(cut) - before) / inside)


cdef double density_beside(Run run, Py_ssize_t at, int step, Outline baseline) noexcept:
    """Without the bins that have a knot, since those may hold common values too."""
    cdef double weight = 0, width = 0, lower, upper, end
    cdef double reached = far_end(run.bins + at, step)
    cdef Py_ssize_t other = at
    while abs(other - at) < NEIGHBOURS and 0 <= other + step < run.count:
        other += step
        lower, upper = edges_of(run.bins + other)
        end = far_end(run.bins + other, step)
        if baseline.knots_up_to(lower) == baseline.knots_up_to(upper):
            weight += run.bins[other].weights[0]
            width += fabs(end - reached)
        reached = end
    return weight / width if width else 0


cdef inline double far_end(const Bin* entry, int step) noexcept:
    return key_score(entry.lowest if step < 0 else entry.highest)


cdef double total_of(Run run) noexcept:
    cdef double total = 0
    cdef Py_ssize_t at
    for at in range(run.count):
        total += run.bins[at].weights[0]
    return total


cpdef double float32_edge(double value, double towards) noexcept:
    """Where the numbers that are equal to this one in float32 end, towards an infinity."""
    if not fabs(value) < FLT_MAX:
        return nextafter(value, towards) if towards < 0 else value
    cdef float rounded = <float>value
    cdef double edge = (<double>rounded + <double>nextafterf(rounded, <float>towards)) / 2
    return min(edge, nextafter(value, towards)) if towards < 0 else edge


cdef double gap_at_ends(Run first, Run second) noexcept:
    """The largest after any of the first's bins. Numbers that are equal in float32 are one."""
    cdef Walk own_walk = Walk(first, 0, 0), walk = Walk(second, 0, 0)
    cdef double own = total_of(first), theirs = total_of(second), gap = 0, end
    cdef double own_least, own_most, least, most
    cdef Py_ssize_t at
    for at in range(first.count):
        end = float32_edge(key_score(first.bins[at].highest), INFINITY)
        own_least, own_most = bounds_up_to(&own_walk, end)
        least, most = bounds_up_to(&walk, end)
        gap = max(gap, own_least / own - most / theirs, least / theirs - own_most / own)
    return gap


cdef inline (double, double) bounds_up_to(Walk* walk, double value) noexcept:
    """The least and the most that the numbers up to a rising value may weigh."""
    if passes_through(walk, value):
        return walk.weight, walk.weight + walk.run.bins[walk.at].weights[0]
    return walk.weight, walk.weight


@cython.final
cdef class FieldColumn:
    """A field's values in a batch: checked numbers or NaN, and the `ClassRows` of its categories."""

    cdef readonly str name
    cdef Py_ssize_t size
    cdef const double[::1] numbers
    cdef list names
    cdef const int64_t[::1] starts, stops
    cdef const int32_t[::1] codes
    # For `add_categories`, which leaves every sum at 0.
    cdef double[:, ::1] sums
    cdef int32_t[::1] found

    def __cinit__(self, str name, numbers, categories):
        self.name, self.numbers, self.codes = name, None, None
        lengths = []
        if numbers is not None:
            self.numbers = np.ascontiguousarray(numbers, np.float64)
            lengths.append(len(numbers))
        if categories is not None:
            self.names = list(categories.names)
            self.starts = np.ascontiguousarray(categories.starts, np.int64)
            self.stops = np.ascontiguousarray(categories.stops, np.int64)
            if categories.codes is not None:
                self.codes = np.ascontiguousarray(categories.codes, np.int32)
            self.sums = np.zeros((len(self.names), 2))
            self.found = np.empty(len(self.names), np.int32)
            lengths += [self.starts.shape[0], self.stops.shape[0]]
        self.size = min(lengths, default=0)

    cdef int add_categories(self, FieldSketch sketch, const Chosen* chosen) except -1:
        cdef Py_ssize_t at, entry, code, count = 0, width = len(self.names)
        cdef bint is_coded = self.codes is not None
        cdef double weight
        for at in range(chosen.count):
            weight = chosen.weights[at] if chosen.weights else 1
            if not weight > 0:
                continue
            for entry in range(self.starts[chosen.rows[at]], self.stops[chosen.rows[at]]):
                if is_coded:
                    code = self.codes[entry] if 0 <= entry < self.codes.shape[0] else -1
                else:
                    code = entry % width
                if not 0 <= code < width:
                    raise IndexError(f"a category of {self.name!r} has no name")
                if not self.sums[code, 0]:
                    self.found[count] = code
                    count += 1
                self.sums[code, 0] += weight
                self.sums[code, 1] += chosen.totals[at] if chosen.totals else 0
        for at in range(count):
            code = self.found[at]
            sketch.add_category(self.names[code], self.sums[code, 0], self.sums[code, 1])
            self.sums[code, 0] = self.sums[code, 1] = 0
        return sketch.pool()


cdef struct Chosen:
    const int64_t* rows
    Py_ssize_t count
    const double* weights  # this and the next have an item for each of the rows, or are NULL
    const double* totals


cdef struct Numbers:
    PyObject* histogram
    const double* values


@cython.final
cdef class SketchTable:
    """A sketch for each field, by its name."""

    def __cinit__(self, Py_ssize_t bins):
        self.sketches, self.bins = {}, bins

    cpdef FieldSketch sketch(self, str field):
        """Added empty if the table lacks it."""
        found = self.sketches.get(field)
        if found is None:
            found = self.sketches[field] = FieldSketch.__new__(FieldSketch, self.bins)
        return found

    def merge(self, SketchTable other not None):
        for field, sketch in other.sketches.items():
            self.sketch(field).merge(sketch)

    def add(
        self,
        list columns not None,
        const int64_t[::1] rows not None,
        const double[::1] weights=None,
        const double[::1] totals=None,
    ):
        """Adds these rows of each column. Both weights have an item for each of the rows.

        Without any, each row weighs 1 in the first. One whose first weight is 0 is passed over.
        """
        cdef Chosen chosen = Chosen(&rows[0], rows.shape[0], NULL, NULL)
        cdef FieldColumn column
        cdef FieldSketch sketch
        cdef uint64_t last = 0
        cdef Py_ssize_t at, count = 0
        cdef int status
        if weights is not None or totals is not None:
            if weights is None or totals is None:
                raise ValueError("give both weights, or neither")
            if weights.shape[0] != chosen.count or totals.shape[0] != chosen.count:
                raise ValueError("the columns differ in length")
            chosen.weights, chosen.totals = &weights[0], &totals[0]
        for at in range(chosen.count):
            last = max(last, <uint64_t>rows[at])
        cdef Numbers* fields = <Numbers*>malloc((len(columns) + 1) * sizeof(Numbers))
        if fields == NULL:
            raise MemoryError
        try:
            for column in columns:
                if chosen.count and last >= <uint64_t>column.size:
                    raise IndexError(f"the column {column.name!r} has too few rows")
                sketch = self.sketch(column.name)
                if column.names:
                    column.add_categories(sketch, &chosen)
                if column.numbers is not None:
                    sketch.numbers.refuse_if_busy()
                    fields[count] = Numbers(<PyObject*>sketch.numbers, &column.numbers[0])
                    count += 1
            if count * chosen.count < VALUES_WITHOUT_GIL:
                status = add_numbers(fields, count, &chosen)
            else:
                set_busy(fields, count, True)
                with nogil:
                    status = add_numbers(fields, count, &chosen)
                set_busy(fields, count, False)
        finally:
            free(fields)
        if status < 0:
            raise MemoryError


cdef void set_busy(const Numbers* fields, Py_ssize_t count, bint is_busy) noexcept:
    cdef Py_ssize_t at
    for at in range(count):
        (<Histogram>fields[at].histogram).busy = is_busy


cdef int add_numbers(const Numbers* fields, Py_ssize_t count, const Chosen* chosen) noexcept nogil:
    """Returns -1 when memory runs out."""
    cdef double* values = <double*>malloc((chosen.count + 1) * sizeof(double))
    cdef Py_ssize_t field, at
    cdef int status = -(values == NULL)
    for field in range(count):
        if status < 0 or not chosen.count:
            break
        for at in range(chosen.count):
            values[at] = fields[field].values[chosen.rows[at]]
        status = add_values(<Histogram>fields[field].histogram, values, chosen)
    free(values)
    return status


cdef int add_values(Histogram histogram, const double* values, const Chosen* chosen) noexcept nogil:
    cdef Py_ssize_t at
    if histogram.add_rows(Rows(values, NULL, chosen.weights, NULL, 0), chosen.count) < 0:
        return -1
    for at in range(chosen.count if chosen.totals else 0):
        if chosen.totals[at] > 0 and chosen.weights[at] > 0 and not isnan(values[at]):
            bin_with(histogram, score_key(values[at])).weights[1] += chosen.totals[at]
    return 0


cdef inline Bin* bin_with(Histogram histogram, uint64_t key) noexcept nogil:
    """The key must have a bin."""
    cdef Bin* first = histogram.run.bins
    cdef Py_ssize_t half, count = histogram.run.count
    if not count:
        return slot_for(&histogram.table, key)
    while count > 1:
        half = count // 2
        first += half * (first[half].lowest <= key)
        count -= half
    return first
