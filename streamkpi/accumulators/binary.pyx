"""The state of a binary classifier: confusion counts, losses, calibration and scores by class."""

from libc.math cimport NAN, fabs, isnan, log
from libc.stdint cimport int8_t
from libc.string cimport memset

from streamkpi.accumulators.accumulator cimport LARGEST, Accumulator, clipped, plain_number
from streamkpi.accumulators.histogram cimport Rows, record
from streamkpi.accumulators.keys cimport score_key
from streamkpi.accumulators.labels cimport UNKNOWN, KnownLabels, look_up
from streamkpi.accumulators.sums cimport Sum, add, plus, value_of
from streamkpi.accumulators.vectors cimport CHUNK, sum_of, total, vector_log, vectorized

cdef enum:
    DECILES = 10
    ABSENT = -1  # in place of a predicted label; an absent score is NaN
    BLOCK = 256
    FACTORS = 16  # clipped probabilities that multiply without underflow

cdef double SMALLEST_LIKELIHOOD = 2.0 ** -960  # one more clipped factor cannot underflow


# The order of these fields is part of the stored format.
cdef struct Sums:
    double events
    double unscored  # events that came without a score
    double improbable  # events with a score outside [0, 1]
    Sum[4] confusion  # at 2 * truth + prediction
    Sum log_loss
    Sum absolute_error
    Sum squared_error
    Sum[2 * DECILES] decile_weight  # at 2 * decile + truth
    Sum[DECILES] decile_score


# Plain sums of the latest events. Over one block they lose 3e-14 at most, so only whole blocks pay
# for compensation.
cdef struct Block:
    int events
    double likelihood  # a product of probabilities, so that one logarithm serves many events
    double log_loss
    double absolute_error
    double squared_error
    double[4] confusion
    double[2 * DECILES] decile_weight
    double[DECILES] decile_score


cdef struct Columns:
    const int8_t* truth
    const double* score  # this and the rest may be NULL
    const int8_t* prediction
    const double* weight


cdef class BinaryAccumulator(Accumulator):
    """Subclasses supply `_read_event`, which reads or refuses whatever the fast path does not know."""

    cdef Sums sums
    cdef Block block
    cdef double threshold
    cdef dict of_confusion
    cdef readonly KnownLabels _known_truths, _known_predictions

    def __cinit__(self):
        clear_block(&self.block)
        self._known_truths = KnownLabels()
        self._known_predictions = KnownLabels()
        self.of_confusion = {}

    def __init__(self, double threshold, Py_ssize_t bins, dict of_confusion not None):
        """`of_confusion` has the formulas that take the four cells, by name."""
        Accumulator.__init__(self, bins, True)
        self.threshold, self.of_confusion = threshold, of_confusion

    def update(self, y_true, y_score=None, *, y_pred=None, weight=1.0):
        """Counts one event. It needs a score, a predicted label, or both; `y_pred` wins.

        Raises InvalidEvent, and changes nothing, if a value cannot be counted.
        """
        cdef int truth = look_up(self._known_truths, y_true)
        cdef int prediction = ABSENT
        cdef double score = plain_number(y_score)
        cdef double mass = plain_number(weight)
        if y_pred is not None:
            prediction = look_up(self._known_predictions, y_pred)
        if not (
            truth != UNKNOWN
            and prediction != UNKNOWN
            and (fabs(score) <= LARGEST or (y_score is None and prediction != ABSENT))
            and 0 <= mass <= LARGEST
        ):
            truth, score, prediction, mass = self._read_event(y_true, y_score, y_pred, weight)
        if self.histogram.busy:
            self.histogram.refuse_if_busy()
        step(self, truth != 0, score, prediction, mass)
        if mass and not isnan(score):
            if record(self.histogram, score_key(score), truth != 0, mass) < 0:
                raise MemoryError

    def get(self, name):
        """One metric. NaN where it is undefined."""
        if (formula := self.of_confusion.get(name)) is None:
            return super(BinaryAccumulator, self).get(name)
        self.histogram.refuse_if_busy()
        cdef double tn = cell(self, 0), fp = cell(self, 1), fn = cell(self, 2), tp = cell(self, 3)
        return formula(tn, fp, fn, tp)

    def _add_rows(
        self,
        const int8_t[::1] truth not None,
        const double[::1] score,
        const int8_t[::1] prediction,
        const double[::1] weight,
    ):
        """Counts columns that have been checked."""
        cdef Py_ssize_t count = truth.shape[0]
        if (
            (score is not None and score.shape[0] != count)
            or (prediction is not None and prediction.shape[0] != count)
            or (weight is not None and weight.shape[0] != count)
        ):
            raise ValueError("the columns differ in length")
        cdef Columns columns = Columns(&truth[0], NULL, NULL, NULL)
        if score is not None:
            columns.score = &score[0]
        if prediction is not None:
            columns.prediction = &prediction[0]
        if weight is not None:
            columns.weight = &weight[0]
        self.run_rows(&columns, count)

    cdef int step_rows(self, const void* pointer, Py_ssize_t count) noexcept nogil:
        cdef Columns columns = (<const Columns*>pointer)[0]
        cdef Py_ssize_t row, first = 0
        cdef bint is_added
        while first < count:
            is_added = False
            if columns.score and count - first >= CHUNK:
                add_chunk(&self.sums, &columns, first, self.threshold, &is_added)
            for row in range(first, first if is_added else min(first + CHUNK, count)):
                step(
                    self,
                    columns.truth[row] != 0,
                    columns.score[row] if columns.score else NAN,
                    columns.prediction[row] if columns.prediction else ABSENT,
                    columns.weight[row] if columns.weight else 1,
                )
            first += CHUNK
        if not columns.score:
            return 0
        return self.histogram.add_rows(
            Rows(columns.score, NULL, columns.weight, columns.truth, 0), count
        )

    def confusion_cells(self):
        """The weights of true negatives, false positives, false negatives and true positives."""
        self.histogram.refuse_if_busy()
        return cell(self, 0), cell(self, 1), cell(self, 2), cell(self, 3)

    def totals(self):
        cdef Sums sums
        cdef double weight = 0
        self.histogram.refuse_if_busy()
        self.copy_sums(&sums)
        for at in range(2 * DECILES):
            weight += value_of(sums.decile_weight[at])
        return {
            "events": int(sums.events),
            "unscored": int(sums.unscored),
            "improbable": int(sums.improbable),
            "probable_weight": NAN if sums.improbable else weight,
            "log_loss": value_of(sums.log_loss),
            "absolute_error": value_of(sums.absolute_error),
            "squared_error": value_of(sums.squared_error),
        }

    def deciles(self):
        """For each tenth of [0, 1]: the negatives' weight, the positives', and the sum of scores."""
        cdef Sums sums
        self.histogram.refuse_if_busy()
        self.copy_sums(&sums)
        return [
            (
                value_of(sums.decile_weight[2 * at]),
                value_of(sums.decile_weight[2 * at + 1]),
                value_of(sums.decile_score[at]),
            )
            for at in range(DECILES)
        ]

    cdef Py_ssize_t sums_size(self) noexcept:
        return sizeof(Sums)

    cdef void copy_sums(self, void* target) noexcept:
        cdef Sums* copy = <Sums*>target
        copy[0] = self.sums
        add_block(copy, &self.block)

    cdef void clear_sums(self) noexcept:
        memset(&self.sums, 0, sizeof(Sums))
        clear_block(&self.block)

    cdef void merge_sums(self, const void* pointer) noexcept:
        cdef const Sums* other = <const Sums*>pointer
        cdef Sums* sums = &self.sums
        cdef int at
        sums.events += other.events
        sums.unscored += other.unscored
        sums.improbable += other.improbable
        sums.log_loss = plus(sums.log_loss, other.log_loss)
        sums.absolute_error = plus(sums.absolute_error, other.absolute_error)
        sums.squared_error = plus(sums.squared_error, other.squared_error)
        for at in range(4):
            sums.confusion[at] = plus(sums.confusion[at], other.confusion[at])
        for at in range(2 * DECILES):
            sums.decile_weight[at] = plus(sums.decile_weight[at], other.decile_weight[at])
        for at in range(DECILES):
            sums.decile_score[at] = plus(sums.decile_score[at], other.decile_score[at])


cdef inline double cell(BinaryAccumulator self, int at) noexcept:
    return value_of(self.sums.confusion[at]) + self.block.confusion[at]


cdef inline void step(
    BinaryAccumulator self, bint truth, double score, int prediction, double weight
) noexcept nogil:
    cdef Block* block = &self.block
    if block.events == BLOCK:
        add_block(&self.sums, block)
        clear_block(block)
    block.events += 1
    if weight == 0:
        return
    cdef bint predicted = score >= self.threshold if prediction == ABSENT else prediction != 0
    block.confusion[2 * truth + predicted] += weight
    if 0 <= score <= 1:
        add_probability(block, truth, score, weight)
    elif isnan(score):
        self.sums.unscored += 1
    else:
        self.sums.improbable += 1


cdef inline void add_probability(
    Block* block, bint truth, double score, double weight
) noexcept nogil:
    cdef int decile = min(<int>(score * DECILES), DECILES - 1)
    cdef double miss = truth - score
    # The probability given to the true class, without a branch on the label.
    cdef double given = clipped(fabs((1 - truth) - score))
    block.absolute_error += weight * fabs(miss)
    block.squared_error += weight * miss * miss
    block.decile_weight[2 * decile + truth] += weight
    block.decile_score[decile] += weight * score
    if weight != 1:
        block.log_loss -= weight * log(given)
        return
    block.likelihood *= given
    if block.likelihood < SMALLEST_LIKELIHOOD:
        block.log_loss -= log(block.likelihood)
        block.likelihood = 1


cdef vectorized add_chunk(
    Sums* sums, const Columns* columns, Py_ssize_t first, double threshold, bint* is_added
) noexcept nogil:
    """As `step` for each row of a chunk, unless one of its scores is no probability."""
    cdef const int8_t* truth = columns.truth + first
    cdef const double* score = columns.score + first
    cdef const double* weight = columns.weight + first if columns.weight else NULL
    cdef double[CHUNK] absolute, squared, given
    cdef int[CHUNK] cells  # 4 * decile + 2 * truth + prediction
    cdef double[4 * DECILES][2] by_cell  # the weight, and the sum of scores
    cdef double label
    cdef Py_ssize_t row, count = CHUNK
    cdef int at, given_label, improbable = 0
    cdef Block block
    for row in range(CHUNK):
        improbable |= <int>(not score[row] >= 0) | <int>(score[row] > 1)
    if improbable:
        return
    for row in range(CHUNK):
        label = <int>(truth[row] != 0)
        absolute[row] = fabs(label - score[row])
        squared[row] = absolute[row] * absolute[row]
        given[row] = clipped(fabs((1 - label) - score[row]))
        cells[row] = 4 * min(<int>(score[row] * DECILES), DECILES - 1)
        cells[row] += 2 * <int>(truth[row] != 0) + <int>(score[row] >= threshold)
    for row in range(CHUNK if columns.prediction else 0):
        given_label = columns.prediction[first + row]
        cells[row] = cells[row] if given_label == ABSENT else cells[row] & ~1 | (given_label != 0)
    memset(by_cell, 0, sizeof(by_cell))
    if weight:
        for row in range(CHUNK):
            absolute[row] *= weight[row]
            squared[row] *= weight[row]
            given[row] = weight[row] * vector_log(given[row])
        for row in range(CHUNK):
            by_cell[cells[row]][0] += weight[row]
            by_cell[cells[row]][1] += weight[row] * score[row]
    else:
        while count > CHUNK // FACTORS:
            count >>= 1
            for row in range(count):
                given[row] *= given[count + row]
        for row in range(count):
            given[row] = vector_log(given[row])
        for row in range(CHUNK):
            by_cell[cells[row]][0] += 1
            by_cell[cells[row]][1] += score[row]
    clear_block(&block)
    block.events, block.log_loss = CHUNK, -sum_of(given, count)
    block.absolute_error, block.squared_error = total(absolute), total(squared)
    for at in range(4 * DECILES):
        block.confusion[at % 4] += by_cell[at][0]
        block.decile_weight[at // 2] += by_cell[at][0]
        block.decile_score[at // 4] += by_cell[at][1]
    add_block(sums, &block)
    is_added[0] = True


cdef void add_block(Sums* sums, const Block* block) noexcept nogil:
    cdef int at
    sums.events += block.events
    add(&sums.log_loss, block.log_loss - log(block.likelihood))
    add(&sums.absolute_error, block.absolute_error)
    add(&sums.squared_error, block.squared_error)
    for at in range(4):
        add(&sums.confusion[at], block.confusion[at])
    for at in range(2 * DECILES):
        add(&sums.decile_weight[at], block.decile_weight[at])
    for at in range(DECILES):
        add(&sums.decile_score[at], block.decile_score[at])


cdef void clear_block(Block* block) noexcept nogil:
    memset(block, 0, sizeof(Block))
    block.likelihood = 1
