"""The state of a quantile forecast: sums for each level, totals, and a histogram of the losses.

Forecasts need not all have the same levels. The layout says which levels the next ones have.
"""

import numpy as np

from cpython.bytes cimport PyBytes_AS_STRING
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from libc.math cimport fabs
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memmove, memset

from streamkpi.accumulators.accumulator cimport LARGEST, Accumulator, plain_number
from streamkpi.accumulators.histogram cimport Histogram, record
from streamkpi.accumulators.keys cimport value_key
from streamkpi.accumulators.sums cimport Sum, add, plus, value_of
from streamkpi.accumulators.vectors cimport CHUNK, total, vectorized

# Into the second-level cache, since a chunk of many levels would overflow the first.
cdef extern from *:
    """
    #if defined(__GNUC__)
    #define KPI_FETCH_AHEAD(address) __builtin_prefetch(address, 0, 2)
    #else
    #define KPI_FETCH_AHEAD(address)
    #endif
    """
    void prefetch "KPI_FETCH_AHEAD"(const void* address) nogil

# The order of these terms and fields is part of the stored format.
cdef enum:
    WEIGHT
    LOSS
    ABSOLUTE_TARGET
    MEDIAN_WEIGHT
    MEDIAN_ERROR
    SQUARED_MEDIAN_ERROR
    WIDEST_WEIGHT  # these four are of each event's widest central interval
    WIDEST_COVERED
    WIDEST_WIDTH
    SQUARED_WIDTH
    TERMS

cdef enum:
    LEVEL_WEIGHT
    UNDER  # how far the forecast is below the target
    OVER
    BELOW  # the weight of the targets at or below the forecast
    INTERVAL_WEIGHT  # these four are of the central interval that starts at the level
    COVERED
    WIDTH
    OUTSIDE  # how far the target is beyond an end
    LEVEL_TERMS

cdef enum:
    LOSS_BINS = 1024
    DROPPED_BITS = 47  # only the losses' spread and tail are read, so they are rounded, within 2%
    RECENT_RANKS = 1024  # which span a factor of 2 ** 32
    LANES = 8
    BLOCKS = CHUNK // LANES
    STRIDE = CHUNK + 8  # so that a row's values do not compete for one set of the cache
    NO_PLACE = -1

_TERMS = (
    "weight", "loss", "absolute_target", "median_weight", "median_error", "squared_median_error",
    "interval_weight", "covered", "width", "squared_width",
)
_LEVEL_TERMS = "weight", "under", "over", "below", "interval_weight", "covered", "width", "outside"
_STORED_DOUBLE = np.dtype("<f8")


cdef struct Totals:
    double events
    double crossed
    Sum[TERMS] terms


cdef struct Level:
    double level
    double events
    Sum[LEVEL_TERMS] terms


# One of a forecast's values. The levels rise from place to place.
cdef struct Place:
    double level
    Py_ssize_t slot  # among the accumulator's levels, or NO_PLACE until an event needs it
    Py_ssize_t upper  # the place of the other end, if a central interval starts here
    double value  # of the event at hand
    const char* column  # of the rows at hand
    Py_ssize_t step  # in bytes
    const double* chunk
    double under  # the chunk's sums
    double over


cdef struct Layout:
    Place* places
    Py_ssize_t size
    Py_ssize_t median
    Py_ssize_t widest


cdef struct Columns:
    const double* truth
    const double* weight  # may be NULL
    double* scratch  # for the chunks of columns that are not contiguous
    bint is_valid


def central_pairs(levels):
    """The places of the ends of each central interval, the widest first. `levels` rise."""
    pairs, low, high = [], 0, len(levels) - 1
    while low < high:
        excess = levels[low] + levels[high] - 1
        if abs(excess) < 1e-11:
            pairs.append((low, high))
        low, high = low + (excess < 1e-11), high - (excess > -1e-11)
    return pairs


cdef class QuantileAccumulator(Accumulator):
    """Subclasses supply `_read_event`, which reads or refuses whatever the fast path does not know."""

    cdef Totals sums
    cdef Level* levels  # rising
    cdef Py_ssize_t count
    cdef Layout layout
    cdef tuple in_use  # the layout's levels
    cdef tuple fixed  # rising, or None if forecasts name their own
    cdef list order  # for each of those, its index in a forecast that is a list

    def __init__(self, levels):
        self.histogram.refuse_if_busy()
        self.histogram = Histogram(LOSS_BINS, False)
        self.clear_sums()
        self.fixed = None if levels is None else tuple(sorted(levels))
        self.order = None if levels is None else sorted(range(len(levels)), key=levels.__getitem__)

    def __dealloc__(self):
        PyMem_Free(self.levels)
        PyMem_Free(self.layout.places)

    def __sizeof__(self):
        own = self.count * sizeof(Level) + self.layout.size * sizeof(Place)
        return Accumulator.__sizeof__(self) + own

    def update(self, y_true, y_pred, *, weight=1.0):
        """Counts one event. `y_pred` has a value for each level, in their order or as a mapping.

        Raises InvalidEvent, and changes nothing, if a value cannot be counted.
        """
        cdef double truth = plain_number(y_true)
        cdef double mass = plain_number(weight)
        cdef uint64_t rank
        cdef Py_ssize_t at
        cdef const double[::1] values
        if not (fabs(truth) <= LARGEST and 0 <= mass <= LARGEST and self.take_plain(y_pred)):
            truth, levels, forecast, mass = self._read_event(y_true, y_pred, weight)
            values = np.array(forecast, np.float64)
            self._use_levels(levels)
            for at in range(min(self.layout.size, values.shape[0])):
                self.layout.places[at].value = values[at]
        self.find_slots()
        rank = step(&self.sums, self.levels, &self.layout, truth, mass)
        if record_loss(self.histogram, rank, mass) < 0:
            raise MemoryError

    cdef int take_plain(self, forecast) except -1:
        """Whether it is a list or a dict of plain numbers, which are then in their places."""
        cdef Py_ssize_t at
        cdef double value
        if type(forecast) is np.ndarray and forecast.ndim == 1 and forecast.dtype.kind in "fiu":
            forecast = forecast.tolist()
        cdef bint is_list = type(forecast) is list or type(forecast) is tuple
        if not (is_list or type(forecast) is dict):
            return False
        self.histogram.refuse_if_busy()
        if self.fixed is not None:
            if self.in_use is not self.fixed:
                self._use_levels(self.fixed)
        elif is_list or self.in_use is None:
            return False
        if len(forecast) != self.layout.size:
            return False
        for at in range(self.layout.size):
            found = forecast[self.order[at]] if is_list else (<dict>forecast).get(self.in_use[at])
            value = self.layout.places[at].value = plain_number(found)
            if not fabs(value) <= LARGEST:
                return False
        return True

    def _use_levels(self, tuple levels not None):
        """The next forecasts have these levels, which rise."""
        cdef Layout* layout = &self.layout
        cdef Py_ssize_t at, upper
        self.histogram.refuse_if_busy()
        if levels == self.in_use:
            self.in_use = levels
            return
        cdef const double[::1] values = np.array(levels, np.float64)
        pairs = central_pairs(levels)
        self.histogram.refuse_if_busy()
        cdef Place* places = <Place*>PyMem_Calloc(len(levels), sizeof(Place))
        if not places:
            raise MemoryError
        PyMem_Free(layout.places)
        layout[0], self.in_use = Layout(places, len(levels), NO_PLACE, NO_PLACE), levels
        for at in range(layout.size):
            places[at].level, places[at].slot, places[at].upper = values[at], NO_PLACE, NO_PLACE
            if values[at] == 0.5:
                layout.median = at
        for at, upper in reversed(pairs):
            places[at].upper, layout.widest = upper, at

    cdef int find_slots(self) except -1:
        cdef Place* places = self.layout.places
        cdef Py_ssize_t at
        if not self.layout.size:
            raise ValueError("a forecast needs a level")
        if places[0].slot == NO_PLACE:
            for at in range(self.layout.size):  # first, since a new level moves the others
                self.slot_of(places[at].level)
            for at in range(self.layout.size):
                places[at].slot = self.slot_of(places[at].level)
        return 0

    cdef Py_ssize_t slot_of(self, double level) except -1:
        """Adds the level if it is new."""
        cdef Py_ssize_t middle, low = 0, high = self.count
        while low < high:
            middle = (low + high) // 2
            if self.levels[middle].level < level:
                low = middle + 1
            else:
                high = middle
        if low < self.count and self.levels[low].level == level:
            return low
        cdef Level* grown = <Level*>PyMem_Realloc(self.levels, (self.count + 1) * sizeof(Level))
        if not grown:
            raise MemoryError
        memmove(grown + low + 1, grown + low, (self.count - low) * sizeof(Level))
        memset(grown + low, 0, sizeof(Level))
        grown[low].level, self.levels = level, grown
        self.count += 1
        self.forget_slots()
        return low

    cdef void forget_slots(self) noexcept:
        if self.layout.size:
            self.layout.places[0].slot = NO_PLACE

    def _add_forecasts(self, const double[::1] truth not None, columns, const double[::1] weight):
        """Counts a column for each level in use.

        Returns False if a value is not a valid number, and the state is then of no use.
        """
        cdef const double[:] column
        cdef Py_ssize_t at, count = truth.shape[0]
        views = [memoryview(each) for each in columns]  # which keep the arrays in place
        cdef double[::1] scratch = np.empty(len(views) * STRIDE if count >= CHUNK else 1)
        self.histogram.refuse_if_busy()
        if len(views) != self.layout.size or (weight is not None and weight.shape[0] != count):
            raise ValueError("the columns do not fit")
        if not count:
            return True
        for at in range(self.layout.size):
            column = views[at]
            if column.shape[0] != count:
                raise ValueError("the columns differ in length")
            self.layout.places[at].column = <const char*>&column[0]
            self.layout.places[at].step = column.strides[0]
        cdef Columns given = Columns(&truth[0], NULL, &scratch[0], True)
        if weight is not None:
            given.weight = &weight[0]
        self.find_slots()
        self.run_rows(&given, count)
        return given.is_valid

    cdef int step_rows(self, const void* pointer, Py_ssize_t count) noexcept nogil:
        cdef Columns* columns = <Columns*>pointer
        cdef Place* place
        cdef double truth, weight
        cdef uint64_t rank
        cdef Py_ssize_t at, row, chunks = count // CHUNK
        if chunks and self.step_chunks(columns, chunks) < 0:
            return -1
        if not columns.is_valid:
            return 0
        for row in range(chunks * CHUNK, count):
            truth, weight = columns.truth[row], columns.weight[row] if columns.weight else 1
            columns.is_valid = fabs(truth) <= LARGEST and 0 <= weight <= LARGEST
            for at in range(self.layout.size):
                place = &self.layout.places[at]
                place.value = (<const double*>(place.column + row * place.step))[0]
                columns.is_valid &= fabs(place.value) <= LARGEST
            if not columns.is_valid:
                return 0
            rank = step(&self.sums, self.levels, &self.layout, truth, weight)
            if record_loss(self.histogram, rank, weight) < 0:
                return -1
        return 0

    cdef int step_chunks(self, Columns* columns, Py_ssize_t chunks) noexcept nogil:
        """The weight of each rounded loss gathers in a plain array, which is quicker to add to."""
        cdef uint64_t[CHUNK] ranks
        cdef uint64_t[RECENT_RANKS] held
        cdef double[RECENT_RANKS] weights
        cdef Py_ssize_t at, chunk, row
        cdef const double* given = columns.weight
        for at in range(RECENT_RANKS):
            held[at], weights[at] = 0, 0
        for chunk in range(chunks):
            add_chunk(&self.sums, self.levels, &self.layout, columns, chunk * CHUNK, ranks)
            if not columns.is_valid:
                return 0
            for row in range(CHUNK):
                at = ranks[row] % <uint64_t>RECENT_RANKS
                if held[at] != ranks[row]:
                    if record_loss(self.histogram, held[at], weights[at]) < 0:
                        return -1
                    held[at], weights[at] = ranks[row], 0
                weights[at] += given[chunk * CHUNK + row] if given else 1
        for at in range(RECENT_RANKS):
            if record_loss(self.histogram, held[at], weights[at]) < 0:
                return -1
        return 0

    def totals(self):
        self.histogram.refuse_if_busy()
        totals = {_TERMS[at]: value_of(self.sums.terms[at]) for at in range(TERMS)}
        totals["events"], totals["crossed"] = int(self.sums.events), int(self.sums.crossed)
        return totals

    def level_totals(self):
        """By level, in rising order."""
        cdef bytes snapshot = self._snapshot()
        cdef const Level* levels = <const Level*>(PyBytes_AS_STRING(snapshot) + sizeof(Totals))
        cdef Py_ssize_t at, term
        found = {}
        for at in range(levels_in(snapshot)):
            found[levels[at].level] = totals = {"events": int(levels[at].events)}
            for term in range(LEVEL_TERMS):
                totals[_LEVEL_TERMS[term]] = value_of(levels[at].terms[term])
        return found

    cdef Py_ssize_t sums_size(self) noexcept:
        return sizeof(Totals) + self.count * sizeof(Level)

    cdef void copy_sums(self, void* target) noexcept:
        (<Totals*>target)[0] = self.sums
        if self.count:
            memcpy(<char*>target + sizeof(Totals), self.levels, self.count * sizeof(Level))

    cdef void clear_sums(self) noexcept:
        memset(&self.sums, 0, sizeof(Totals))
        self.count = 0
        self.forget_slots()

    cdef int add_snapshot(self, bytes snapshot) except -1:
        cdef const Totals* other = <const Totals*>PyBytes_AS_STRING(snapshot)
        cdef const Level* levels = <const Level*>(other + 1)
        cdef Py_ssize_t at, term, slot
        self.histogram.refuse_if_busy()
        for at in range(levels_in(snapshot)):
            slot = self.slot_of(levels[at].level)
            self.levels[slot].events += levels[at].events
            for term in range(LEVEL_TERMS):
                self.levels[slot].terms[term] = plus(self.levels[slot].terms[term], levels[at].terms[term])
        self.sums.events += other.events
        self.sums.crossed += other.crossed
        for term in range(TERMS):
            self.sums.terms[term] = plus(self.sums.terms[term], other.terms[term])
        return 0

    def _merge(self, QuantileAccumulator other not None):
        cdef bytes sums = other._snapshot()
        self.histogram.merge(other.histogram)
        self.add_snapshot(sums)

    def _restore(self, bytes snapshot not None, QuantileAccumulator more not None):
        cdef bytes added = more._snapshot()
        self.histogram.refuse_if_busy()
        self.clear_sums()
        self.add_snapshot(snapshot)
        self.add_snapshot(added)

    def merge_dump(self, bytes sums not None, bytes histogram not None):
        levels_in(sums)
        native = np.frombuffer(sums, _STORED_DOUBLE).astype(np.float64)
        levels = native[sizeof(Totals) // 8 :: sizeof(Level) // 8]
        if not ((levels > 0) & (levels < 1)).all():
            raise ValueError("a level is not between 0 and 1")
        self.histogram.merge_dump(histogram)
        self.add_snapshot(native.tobytes())


cdef Py_ssize_t levels_in(bytes sums) except -1:
    cdef Py_ssize_t rest = len(sums) - <Py_ssize_t>sizeof(Totals)
    if rest < 0 or rest % sizeof(Level):
        raise ValueError("the sums have the wrong length")
    return rest // sizeof(Level)


cdef inline uint64_t rank_of(double loss) noexcept nogil:
    """The leading bits of the rounded loss, without the sign that a 0 may have."""
    cdef uint64_t bits
    memcpy(&bits, &loss, 8)
    return ((bits << 1) + (1ULL << DROPPED_BITS)) >> (DROPPED_BITS + 1)


cdef inline int record_loss(Histogram histogram, uint64_t rank, double weight) noexcept nogil:
    cdef uint64_t bits = rank << DROPPED_BITS
    cdef double loss
    memcpy(&loss, &bits, 8)
    return record(histogram, value_key(loss), 0, weight) if weight else 0


cdef inline double positive(double value) noexcept nogil:
    return value if value > 0 else 0


cdef inline uint64_t step(
    Totals* sums, Level* levels, const Layout* layout, double truth, double weight
) noexcept nogil:
    """Counts the forecast that is in the places, and returns the rank of its mean pinball loss."""
    cdef const Place* place
    cdef Sum* terms
    cdef double under, over, upper, width, covered, loss = 0, doubled = 0
    cdef bint is_crossed = False
    cdef Py_ssize_t at
    for at in range(layout.size):
        place = &layout.places[at]
        terms = levels[place.slot].terms
        under, over = positive(truth - place.value), positive(place.value - truth)
        loss += place.level * under + (1 - place.level) * over
        doubled += (under + over) + (2 * place.level - 1) * (truth - place.value)
        is_crossed |= at > 0 and place.value < layout.places[at - 1].value
        levels[place.slot].events += 1
        add(&terms[LEVEL_WEIGHT], weight)
        add(&terms[UNDER], weight * under)
        add(&terms[OVER], weight * over)
        add(&terms[BELOW], weight * (truth <= place.value))
        if at == layout.median:
            add(&sums.terms[MEDIAN_WEIGHT], weight)
            add(&sums.terms[MEDIAN_ERROR], weight * (under + over))
            add(&sums.terms[SQUARED_MEDIAN_ERROR], weight * (under + over) * (under + over))
        if place.upper == NO_PLACE:
            continue
        upper = layout.places[place.upper].value
        width, covered = upper - place.value, weight * ((place.value <= truth) & (truth <= upper))
        add_interval(terms, weight, covered, weight * width, weight * (over + positive(truth - upper)))
        if at == layout.widest:
            add_widest(sums, weight, covered, weight * width, weight * width * width)
    sums.events += 1
    sums.crossed += is_crossed
    add(&sums.terms[WEIGHT], weight)
    add(&sums.terms[LOSS], weight * (loss / layout.size))
    add(&sums.terms[ABSOLUTE_TARGET], weight * fabs(truth))
    return rank_of(doubled * (0.5 / layout.size))  # to the bit as a chunk has it


cdef inline void add_interval(
    Sum* terms, double weight, double covered, double width, double outside
) noexcept nogil:
    add(&terms[INTERVAL_WEIGHT], weight)
    add(&terms[COVERED], covered)
    add(&terms[WIDTH], width)
    add(&terms[OUTSIDE], outside)


cdef inline void add_widest(
    Totals* sums, double weight, double covered, double width, double square
) noexcept nogil:
    add(&sums.terms[WIDEST_WEIGHT], weight)
    add(&sums.terms[WIDEST_COVERED], covered)
    add(&sums.terms[WIDEST_WIDTH], width)
    add(&sums.terms[SQUARED_WIDTH], square)


cdef inline void take_chunks(const Layout* layout, double* scratch, Py_ssize_t first) noexcept nogil:
    """Makes each column's chunk contiguous. A matrix by rows is read a few rows at a time."""
    cdef Place* place
    cdef const char* start
    cdef Py_ssize_t at, block, row, step
    for at in range(layout.size):
        place = &layout.places[at]
        place.chunk = <const double*>place.column + first if place.step == 8 else scratch + at * STRIDE
    for block in range(0, CHUNK, 16):
        for at in range(layout.size):
            step = layout.places[at].step
            if step != 8:
                start = layout.places[at].column + (first + block) * step
                for row in range(16):
                    scratch[at * STRIDE + block + row] = (<const double*>(start + row * step))[0]


cdef inline void fetch_ahead(const Layout* layout, Py_ssize_t at, Py_ssize_t first) noexcept nogil:
    """Asks for a level's share of the next chunk, which then arrives while this one is summed."""
    cdef const Place* place = &layout.places[at]
    cdef const char* start = place.column + first * place.step
    cdef Py_ssize_t line
    if place.step != 8:  # the levels of a matrix by rows lie together
        start += at * CHUNK * 8
    for line in range(CHUNK // 8):
        prefetch(start + 64 * line)


cdef inline double folded(const double* lanes) noexcept nogil:
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]))


cdef vectorized add_chunk(
    Totals* sums, Level* levels, const Layout* layout, Columns* columns, Py_ssize_t first, uint64_t* out
) noexcept nogil:
    """As `step` for each row of a chunk. The ranks of the losses go to `out`."""
    take_chunks(layout, columns.scratch, first)
    if columns.weight:  # each call is compiled apart
        sum_chunk(sums, levels, layout, columns, first, out, True)
    else:
        sum_chunk(sums, levels, layout, columns, first, out, False)


# Each loop over the lanes becomes one vector, so its sums stay in registers. Their order is the
# same at any vector width.
cdef inline void sum_chunk(
    Totals* sums,
    Level* levels,
    const Layout* layout,
    Columns* columns,
    Py_ssize_t first,
    uint64_t* out,
    bint is_weighted,
) noexcept nogil:
    cdef double[CHUNK] losses, crossed
    cdef double[LANES] ones, twos, threes, falls, sizes
    cdef const double* truths = columns.truth + first
    cdef const double* weights = columns.weight + first if is_weighted else NULL
    cdef const double* values
    cdef const double* others
    cdef Place* place
    cdef Sum* terms
    cdef double one, two, three, fall, size, slope, error, weight, total_weight, largest_target
    cdef double covered, width, loss = 0, share = 0.5 / layout.size
    cdef bint has_crossed = False
    cdef Py_ssize_t at, block, lane, row
    for lane in range(LANES):
        one = two = three = size = 0
        for block in range(BLOCKS):
            row = block * LANES + lane
            losses[row] = 0
            weight = weights[row] if is_weighted else 1
            one += weight
            two += weight * fabs(truths[row])
            three += 0 if (weight >= 0) & (weight <= LARGEST) else 1
            size = max(size, fabs(truths[row]))
        ones[lane], twos[lane], threes[lane], sizes[lane] = one, two, three, size
    total_weight, largest_target = folded(ones), folded(sizes)
    columns.is_valid = folded(threes) == 0
    add(&sums.terms[WEIGHT], total_weight)
    add(&sums.terms[ABSOLUTE_TARGET], folded(twos))
    for at in range(layout.size):
        place = &layout.places[at]
        terms, slope = levels[place.slot].terms, 2 * place.level - 1
        values, others = place.chunk, layout.places[at - (at > 0)].chunk
        fetch_ahead(layout, at, first + CHUNK)
        for lane in range(LANES):
            one = two = three = fall = size = 0
            for block in range(BLOCKS):
                row = block * LANES + lane
                weight, error = weights[row] if is_weighted else 1, truths[row] - values[row]
                losses[row] += fabs(error) + slope * error
                one += weight * (fabs(error) + error)
                two += weight * (fabs(error) - error)
                three += 0 if error > 0 else weight
                fall = max(fall, others[row] - values[row])
                if is_weighted:
                    size += fabs(error)
            ones[lane], twos[lane], threes[lane], falls[lane], sizes[lane] = one, two, three, fall, size
        place.under, place.over = folded(ones) / 2, folded(twos) / 2
        loss += place.level * place.under + (1 - place.level) * place.over
        levels[place.slot].events += <int>CHUNK
        add(&terms[LEVEL_WEIGHT], total_weight)
        add(&terms[UNDER], place.under)
        add(&terms[OVER], place.over)
        add(&terms[BELOW], folded(threes))
        # The sums bound every value, and hold any NaN. Only past the bound is each one checked.
        size = folded(sizes) if is_weighted else place.under + place.over
        if not largest_target + size < LARGEST / 2:
            for row in range(CHUNK):
                columns.is_valid &= (fabs(truths[row]) <= LARGEST) & (fabs(values[row]) <= LARGEST)
        if folded(falls) > 0:
            if not has_crossed:
                memset(crossed, 0, sizeof(crossed))
            has_crossed = True
            for row in range(CHUNK):
                crossed[row] = 1 if values[row] < others[row] else crossed[row]
    for at in range(layout.size):
        place = &layout.places[at]
        if place.upper == NO_PLACE:
            continue
        values, others = place.chunk, layout.places[place.upper].chunk
        for lane in range(LANES):
            one = two = three = 0
            for block in range(BLOCKS):
                row = block * LANES + lane
                weight, width = weights[row] if is_weighted else 1, others[row] - values[row]
                one += weight if min(truths[row] - values[row], others[row] - truths[row]) >= 0 else 0
                two += weight * width
                three += weight * width * width
            ones[lane], twos[lane], threes[lane] = one, two, three
        covered, width = folded(ones), folded(twos)
        error = place.over + layout.places[place.upper].under
        add_interval(levels[place.slot].terms, total_weight, covered, width, error)
        if at == layout.widest:
            add_widest(sums, total_weight, covered, width, folded(threes))
    if layout.median != NO_PLACE:
        place = &layout.places[layout.median]
        values = place.chunk
        for lane in range(LANES):
            one = 0
            for block in range(BLOCKS):
                row = block * LANES + lane
                error = truths[row] - values[row]
                one += (weights[row] if is_weighted else 1) * error * error
            ones[lane] = one
        add(&sums.terms[MEDIAN_WEIGHT], total_weight)
        add(&sums.terms[MEDIAN_ERROR], place.under + place.over)
        add(&sums.terms[SQUARED_MEDIAN_ERROR], folded(ones))
    for row in range(CHUNK):
        out[row] = rank_of(losses[row] * share)
    add(&sums.terms[LOSS], loss / layout.size)
    sums.events += <int>CHUNK
    if has_crossed:
        sums.crossed += total(crossed)
