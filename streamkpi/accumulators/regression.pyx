"""The state of a regression model: sums of its errors, the target's moments, and a histogram."""

from libc.math cimport fabs, floor, log
from libc.string cimport memset

from streamkpi.accumulators.accumulator cimport LARGEST, Accumulator, plain_number
from streamkpi.accumulators.histogram cimport Rows, record
from streamkpi.accumulators.keys cimport value_key
from streamkpi.accumulators.moments cimport Moments, add_moment, merge_moments, squared_deviations
from streamkpi.accumulators.sums cimport Sum, add, plus, value_of
from streamkpi.accumulators.vectors cimport CHUNK, greatest, total, vector_log, vectorized

# The order of these terms and fields is part of the stored format.
cdef enum:
    ERROR
    ABSOLUTE_ERROR
    SQUARED_ERROR
    SQUARED_LOG_ERROR
    RELATIVE_ERROR
    RELATIVE_WEIGHT
    SYMMETRIC_ERROR
    ABSOLUTE_TARGET
    TERMS

cdef enum:
    BLOCK = 32


cdef struct Sums:
    double events
    double zero_targets
    double without_logarithm  # events with a value of -1 or less
    double fractional_weights
    double max_error
    Moments target
    Sum[TERMS] terms


# Plain sums of the latest events, so that only whole blocks pay for compensation. Moments about a
# block's own first target lose BLOCK ** 2 roundings at most, and take only events that weigh 1.
cdef struct Block:
    int events
    int targets
    double origin
    double first
    double second
    double[TERMS] terms


cdef struct Columns:
    const double* truth
    const double* prediction
    const double* weight  # may be NULL


cdef class RegressionAccumulator(Accumulator):
    """Subclasses supply `_read_event`, which reads or refuses whatever the fast path does not know."""

    cdef Sums sums
    cdef Block block

    def __init__(self, Py_ssize_t bins):
        Accumulator.__init__(self, bins, False)

    def update(self, y_true, y_pred, *, weight=1.0):
        """Counts one event.

        Raises InvalidEvent, and changes nothing, if a value cannot be counted.
        """
        cdef double truth = plain_number(y_true)
        cdef double prediction = plain_number(y_pred)
        cdef double mass = plain_number(weight)
        if not (fabs(truth) <= LARGEST and fabs(prediction) <= LARGEST and 0 <= mass <= LARGEST):
            truth, prediction, mass = self._read_event(y_true, y_pred, weight)
        if self.histogram.busy:
            self.histogram.refuse_if_busy()
        step(self, truth, prediction, mass)
        if mass and record(self.histogram, value_key(truth - prediction), 0, mass) < 0:
            raise MemoryError

    def _add_rows(
        self,
        const double[::1] truth not None,
        const double[::1] prediction not None,
        const double[::1] weight,
    ):
        """Counts columns that have been checked."""
        cdef Py_ssize_t count = truth.shape[0]
        if prediction.shape[0] != count or (weight is not None and weight.shape[0] != count):
            raise ValueError("the columns differ in length")
        cdef Columns columns = Columns(&truth[0], &prediction[0], NULL)
        if weight is not None:
            columns.weight = &weight[0]
        self.run_rows(&columns, count)

    cdef int step_rows(self, const void* pointer, Py_ssize_t count) noexcept nogil:
        cdef Columns columns = (<const Columns*>pointer)[0]
        cdef Py_ssize_t row, chunks = count // CHUNK
        cdef double weight
        for row in range(chunks):
            add_chunk(&self.sums, &columns, row * CHUNK)
        for row in range(chunks * CHUNK, count):
            weight = columns.weight[row] if columns.weight else 1
            step(self, columns.truth[row], columns.prediction[row], weight)
        return self.histogram.add_rows(
            Rows(columns.truth, columns.prediction, columns.weight, NULL, 0), count
        )

    def totals(self):
        self.histogram.refuse_if_busy()
        cdef Sums sums
        self.copy_sums(&sums)
        return {
            "events": int(sums.events),
            "zero_targets": int(sums.zero_targets),
            "without_logarithm": int(sums.without_logarithm),
            "fractional_weights": int(sums.fractional_weights),
            "max_error": sums.max_error,
            "weight": value_of(sums.target.weight),
            "target_deviations": squared_deviations(sums.target),
            "error": value_of(sums.terms[ERROR]),
            "absolute_error": value_of(sums.terms[ABSOLUTE_ERROR]),
            "squared_error": value_of(sums.terms[SQUARED_ERROR]),
            "squared_log_error": value_of(sums.terms[SQUARED_LOG_ERROR]),
            "relative_error": value_of(sums.terms[RELATIVE_ERROR]),
            "relative_weight": value_of(sums.terms[RELATIVE_WEIGHT]),
            "symmetric_error": value_of(sums.terms[SYMMETRIC_ERROR]),
            "absolute_target": value_of(sums.terms[ABSOLUTE_TARGET]),
        }

    cdef Py_ssize_t sums_size(self) noexcept:
        return sizeof(Sums)

    cdef void copy_sums(self, void* target) noexcept:
        (<Sums*>target)[0] = self.sums
        add_block(<Sums*>target, &self.block)

    cdef void clear_sums(self) noexcept:
        memset(&self.sums, 0, sizeof(Sums))
        memset(&self.block, 0, sizeof(Block))

    cdef void merge_sums(self, const void* pointer) noexcept:
        cdef const Sums* other = <const Sums*>pointer
        cdef Sums* sums = &self.sums
        cdef int at
        sums.events += other.events
        sums.zero_targets += other.zero_targets
        sums.without_logarithm += other.without_logarithm
        sums.fractional_weights += other.fractional_weights
        sums.max_error = max(sums.max_error, other.max_error)
        merge_moments(&sums.target, other.target)
        for at in range(TERMS):
            sums.terms[at] = plus(sums.terms[at], other.terms[at])


cdef inline void step(
    RegressionAccumulator self, double truth, double prediction, double weight
) noexcept nogil:
    cdef Sums* sums = &self.sums
    cdef Block* block = &self.block
    cdef double* terms = block.terms
    cdef double error = truth - prediction
    cdef double size = fabs(error)
    cdef double smaller = min(truth, prediction)
    cdef double log_ratio
    if block.events == BLOCK:
        add_block(sums, block)
        memset(block, 0, sizeof(Block))
    block.events += 1
    if weight == 1:
        add_target(block, truth)
    elif weight == 0:
        return
    else:
        sums.fractional_weights += weight != floor(weight)
        add_moment(&sums.target, truth, weight)
    sums.max_error = max(sums.max_error, size)
    terms[ERROR] += weight * error
    terms[ABSOLUTE_ERROR] += weight * size
    terms[SQUARED_ERROR] += weight * size * size
    terms[ABSOLUTE_TARGET] += weight * fabs(truth)
    if size:
        terms[SYMMETRIC_ERROR] += weight * (2 * size / (fabs(truth) + fabs(prediction)))
    if truth:
        terms[RELATIVE_ERROR] += weight * (size / fabs(truth))
        terms[RELATIVE_WEIGHT] += weight
    else:
        sums.zero_targets += 1
    if smaller > -1:
        # |log1p(truth) - log1p(prediction)|, with one logarithm and no cancellation.
        log_ratio = quick_log1p(size / (1 + smaller))
        terms[SQUARED_LOG_ERROR] += weight * log_ratio * log_ratio
    else:
        sums.without_logarithm += 1


cdef inline double quick_log1p(double value) noexcept nogil:
    """By way of `log`, which is quicker. The second term gives back what rounding took."""
    cdef double rounded = 1 + value
    return log(rounded) + (value - (rounded - 1)) / rounded


cdef vectorized add_chunk(Sums* sums, const Columns* columns, Py_ssize_t first) noexcept nogil:
    """As `step` for each row of a chunk."""
    cdef double[TERMS][CHUNK] terms
    cdef double[CHUNK] weights, sizes
    cdef double truth, prediction, weight, size, smaller, ratio, rounded, log_ratio
    cdef int at, zero_targets = 0, without_logarithm = 0
    cdef Py_ssize_t row
    for row in range(CHUNK):
        weights[row] = columns.weight[first + row] if columns.weight else 1
    for row in range(CHUNK):
        weight, truth = weights[row], columns.truth[first + row]
        prediction = columns.prediction[first + row]
        # A row that weighs nothing becomes a right one, so that no term is 0 times infinity.
        prediction = prediction if weight else truth
        size = sizes[row] = fabs(truth - prediction)
        smaller = min(truth, prediction)
        ratio = size / (1 + smaller) if smaller > -1 else 0
        rounded = 1 + ratio
        log_ratio = vector_log(rounded) + (ratio - (rounded - 1)) / rounded
        terms[ERROR][row] = weight * (truth - prediction)
        terms[ABSOLUTE_ERROR][row] = weight * size
        terms[SQUARED_ERROR][row] = weight * size * size
        terms[SQUARED_LOG_ERROR][row] = weight * log_ratio * log_ratio
        terms[RELATIVE_ERROR][row] = weight * (size / fabs(truth)) if truth else 0
        terms[RELATIVE_WEIGHT][row] = weight if truth else 0
        terms[SYMMETRIC_ERROR][row] = weight * (2 * size / (fabs(truth) + fabs(prediction))) if size else 0
        terms[ABSOLUTE_TARGET][row] = weight * fabs(truth)
        zero_targets += <int>(truth == 0) & <int>(weight != 0)
        without_logarithm += <int>(smaller <= -1) & <int>(weight != 0)
    for at in range(TERMS):
        add(&sums.terms[at], total(terms[at]))
    sums.events += <int>CHUNK
    sums.zero_targets += zero_targets
    sums.without_logarithm += without_logarithm
    sums.max_error = max(sums.max_error, greatest(sizes))
    if not columns.weight:
        add_targets(&sums.target, columns.truth + first)
    for row in range(CHUNK if columns.weight else 0):
        if weights[row]:
            sums.fractional_weights += weights[row] != floor(weights[row])
            add_moment(&sums.target, columns.truth[first + row], weights[row])


cdef inline void add_targets(Moments* moments, const double* truths) noexcept nogil:
    """A chunk's moments are taken about its own mean, where plain sums lose next to nothing."""
    cdef double[CHUNK] offsets, squares
    cdef Py_ssize_t row
    for row in range(CHUNK):
        offsets[row] = truths[row] - truths[0]
    cdef double mean = truths[0] + total(offsets) / <int>CHUNK
    for row in range(CHUNK):
        offsets[row] = truths[row] - mean
        squares[row] = offsets[row] * offsets[row]
    merge_moments(moments, Moments(mean, Sum(CHUNK, 0), Sum(total(offsets), 0), Sum(total(squares), 0)))


cdef inline void add_target(Block* block, double truth) noexcept nogil:
    if not block.targets:
        block.origin = truth
    cdef double offset = truth - block.origin
    block.targets += 1
    block.first += offset
    block.second += offset * offset


cdef void add_block(Sums* sums, const Block* block) noexcept nogil:
    cdef int at
    sums.events += block.events
    merge_moments(
        &sums.target,
        Moments(block.origin, Sum(block.targets, 0), Sum(block.first, 0), Sum(block.second, 0)),
    )
    for at in range(TERMS):
        add(&sums.terms[at], block.terms[at])
