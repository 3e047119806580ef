"""A histogram whose bins follow the data and still nest.

A bin is `key >> shift`, and `shift` is the smallest for which at most `limit` bins are occupied.
So the state is exact up to `limit` distinct values, and depends on the events alone, not on their
order. Each bin keeps its least and greatest value, which is what bounds are made from.

Bins that come in bulk, and are mostly new, stay in a sorted run: that is how they are read and
stored. Any others move them all to a hash table, where each costs the same however many there are.

A histogram may also keep a sample of each column's distinct values, which shows how they lie inside
a bin. It starts when values first share a bin: until then, the bins hold all that it would.
"""

import numpy as np

cimport cython
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from libc.stdint cimport UINT64_MAX, int8_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy

from streamkpi.accumulators.dumps cimport (
    FEWEST_KEYS_WITHOUT_GIL, Contents, read_contents, release, written,
)
from streamkpi.accumulators.keys cimport key_score, key_value, score_key, value_key
from streamkpi.accumulators.packing cimport Unread
from streamkpi.accumulators.runs cimport add_bin, interleaved, joined, least_shift, new_run
from streamkpi.accumulators.samples cimport INVERSE, bytes_held, likely, offer_all, settle, shrink
from streamkpi.accumulators.sorting cimport Keyed, Sampled, sort_keys
from streamkpi.accumulators.vectors cimport CHUNK, vectorized

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define KPI_PREFETCH(address) __builtin_prefetch(address)
    #else
    #define KPI_PREFETCH(address)
    #endif
    """
    void prefetch "KPI_PREFETCH"(const void* address) nogil

cdef enum:
    FEWEST_BITS = 3
    LOOK_AHEAD = 12
    MOST_COSTLY_COPIES = 5
    MOST_SAMPLED = 8192  # of a class's scores

_SAMPLED = np.dtype([("key", np.uint64), ("weight", np.float64)])

# While the bins are in a run, every look at the table misses, so `record` needs no other test.
cdef Bin[2] NO_SLOTS
cdef Table NO_TABLE = Table(&NO_SLOTS[0], 1, 0, 0)
cdef Run NO_RUN = Run(NULL, 0, 0)


@cython.final
cdef class Histogram:
    """Two columns of weights over at most `limit` bins."""

    def __cinit__(self, Py_ssize_t limit, bint of_scores, bint is_sampled=False):
        self.table = NO_TABLE
        if limit < 2:
            raise ValueError("a histogram needs at least two bins")
        self.limit = limit
        self.of_scores = of_scores
        if is_sampled:
            self.samples[0].size = self.samples[1].size = sample_size(self)

    def __dealloc__(self):
        hold(self, NO_RUN, NO_TABLE)
        cdef int column
        for column in range(2):
            free(self.samples[column].entries)
            free(self.samples[column].places)

    def __bool__(self):
        return self.table.size + self.run.count > 0

    def __sizeof__(self):
        cdef Py_ssize_t sampled = bytes_held(&self.samples[0]) + bytes_held(&self.samples[1])
        return sizeof(Table) + sizeof(Run) + sizeof(Bin) * entries_of(self).count + sampled

    @property
    def sample_size(self):
        """The most values that a column's sample holds. 0 until the samples have started."""
        return self.samples[0].size if self.samples[0].ceiling else 0

    cdef int refuse_if_busy(self) except -1:
        # `busy` changes only under the GIL, and is set while the bins are used without it.
        if self.busy or (self.guard is not None and self.guard.busy):
            raise RuntimeError(
                "another thread is updating this accumulator: give each thread its own, and merge"
            )
        return 0

    cdef int insert(self, Bin entry) noexcept nogil:
        cdef Table* table = &self.table
        cdef int bits = table.bits
        if not is_hashed(self) or (2 * table.size >= 1 << bits and table.size < self.limit):
            if rehash(self, 2 * min(table.size + self.run.count + 1, self.limit), 0) < 0:
                return -1
        # Near the limit, one step coarser frees few bins, and each step costs a sort. So the table
        # runs a little over, and readers settle their copy: the shift they see is the same.
        elif table.size > self.limit + self.limit // 8:
            if keep_run(self, sorted_copy(self)) < 0 or rehash(self, 1 << bits, 0) < 0:
                return -1
        put(table, &entry)
        return 0

    cdef int add_rows(self, Rows rows, Py_ssize_t count) noexcept nogil:
        # Sorting these few also finds the shift, or nearly, without the table's growing pains.
        cdef Py_ssize_t first = min(count, 2 * self.limit) if stays_sorted(self, count) else 0
        if first and sort_in(self, rows, first) < 0:
            return -1
        while first < count:
            if hash_in(self, rows, first, min(CHUNK, count - first)) < 0:
                return -1
            first += CHUNK
        return 0

    cdef int tighten(self, Py_ssize_t limit) except -1:
        """Lowers the limit, and gives back the room."""
        cdef int column
        self.limit = limit
        for column in range(2):
            checked(shrink(&self.samples[column], sample_size(self)))
        return checked(keep_run(self, sorted_copy(self)))

    def add(
        self,
        const double[::1] values not None,
        const double[::1] first=None,
        const double[::1] second=None,
    ):
        """Adds values that have been checked, with these weights in the two columns.

        Without any, each weighs 1 in the first. NaN is passed over.
        """
        cdef Py_ssize_t count = values.shape[0]
        if (first is not None and first.shape[0] != count) or (
            second is not None and second.shape[0] != count
        ):
            raise ValueError("the columns differ in length")
        self.refuse_if_busy()
        cdef const double* weights = NULL
        if first is not None:
            weights = &first[0]
        checked(self.add_rows(Rows(&values[0], NULL, weights, NULL, 0), count))
        if second is not None:
            checked(self.add_rows(Rows(&values[0], NULL, &second[0], NULL, 1), count))

    def add_by_column(
        self,
        const double[::1] values not None,
        const int8_t[::1] columns not None,
        const double[::1] weights=None,
    ):
        """As `add`, where each value's whole weight goes to one column."""
        cdef Py_ssize_t count = values.shape[0]
        if columns.shape[0] != count or (weights is not None and weights.shape[0] != count):
            raise ValueError("the columns differ in length")
        self.refuse_if_busy()
        cdef Rows rows = Rows(&values[0], NULL, NULL, &columns[0], 0)
        if weights is not None:
            rows.weights = &weights[0]
        checked(self.add_rows(rows, count))

    cpdef merge(self, Histogram other):
        """Adds the bins of a histogram that has the same limit."""
        self.refuse_if_busy()
        other.refuse_if_busy()
        cdef Run entries = entries_of(other)
        cdef Table copy = other.table
        cdef Sample* theirs
        cdef int column
        if other is self:
            return self.merge_dump(self.dump())
        if entries.shift:
            checked(start_samples(self, entries_of(self)))
            for column in range(2):
                theirs = &other.samples[column]
                checked(offer_all(&self.samples[column], theirs.entries, theirs.count))
        if not is_hashed(other):
            checked(add_run(self, entries))
        elif is_hashed(self) or self.run.count or self.limit != other.limit:
            checked(absorb(self, entries))
        else:
            copy.slots = <Bin*>copy_of(entries.bins, entries.count * sizeof(Bin))
            checked(-(copy.slots == NULL))
            hold(self, NO_RUN, copy)

    def _sorted(self):
        """A row of four words for each bin, by rising value."""
        cdef Run run = to_read(self)
        try:
            packed = PyByteArray_FromStringAndSize(<char*>run.bins, run.count * sizeof(Bin))
        finally:
            done_reading(self, run)
        return np.frombuffer(packed, np.uint64).reshape(-1, 4)

    def bins(self):
        """A row for each bin, by rising value: least value, greatest value, the two weights."""
        rows = self._sorted()
        decoded(self, rows[:, :2])
        return rows.view(np.float64)

    def sample(self, bint column):
        """The sampled values in rising order, their weights, and a value's chance to be sampled.

        It is empty while no values share a bin.
        """
        done_reading(self, to_read(self))
        cdef Sample* sample = &self.samples[column]
        checked(settle(sample))
        cdef double rate = sample.ceiling / 2.0 ** 64 if 0 < sample.count == sample.size else 1
        packed = PyByteArray_FromStringAndSize(<char*>sample.entries, sample.count * sizeof(Sampled))
        entries = np.frombuffer(packed, _SAMPLED)
        keys = entries["key"] * np.uint64(INVERSE)
        order = np.argsort(keys)
        return decoded(self, keys[order, None])[:, 0], entries["weight"][order], rate

    def dump(self):
        """The bins as bytes, and any samples. Equal histograms give equal bytes."""
        # From a copy, so that other threads may use the histogram while the GIL is released.
        cdef Contents contents = Contents(to_read(self), [NULL, NULL], [0, 0])
        cdef Sample* sample
        cdef int column
        try:
            if not is_hashed(self):
                contents.run.bins = <Bin*>copy_of(self.run.bins, self.run.count * sizeof(Bin))
            for column in range(2 if contents.run.shift else 0):
                checked(settle(sample := &self.samples[column]))
                contents.counts[column] = sample.count
                contents.sampled[column] = <Sampled*>copy_of(
                    sample.entries, sample.count * sizeof(Sampled)
                )
                checked(-(contents.sampled[column] == NULL))
            checked(-(contents.run.bins == NULL))
            return written(contents, self.of_scores)
        finally:
            release(&contents)

    def merge_dump(self, bytes data not None):
        """Adds the bins that `dump` gave. Raises ValueError, and adds none, if they are unsound.

        Shared bins that come without samples leave these samples short of their events.
        """
        cdef const unsigned char* start = data
        cdef Contents contents
        cdef Histogram owner = self if self.guard is None else self.guard
        cdef int status
        try:
            read_contents(Unread(start, start + len(data)), &contents)
            self.refuse_if_busy()
            if contents.run.count < FEWEST_KEYS_WITHOUT_GIL:
                status = add_contents(self, contents)
            else:
                owner.busy = True
                with nogil:
                    status = add_contents(self, contents)
                owner.busy = False
            checked(status)
        finally:
            release(&contents)


cdef object decoded(Histogram self, keys):
    """Turns a table of keys into their values, in place."""
    floats = keys.view(np.float64)
    cdef const uint64_t[:, :] words = keys
    cdef double[:, :] values = floats
    cdef Py_ssize_t row, at
    cdef uint64_t key
    for row in range(words.shape[0]):
        for at in range(words.shape[1]):
            key = words[row, at]
            values[row, at] = key_score(key) if self.of_scores else key_value(key)
    return floats


cdef inline Py_ssize_t sample_size(Histogram self) noexcept:
    """Errors fill only one column, which takes the room of both."""
    return min(self.limit, MOST_SAMPLED) * (1 if self.of_scores else 2)


# Each of these that returns an int returns -1 when memory runs out.

cdef inline int checked(int status) except -1:
    if status < 0:
        raise MemoryError
    return 0


cdef inline void* copy_of(const void* source, size_t size) noexcept:
    cdef void* copy = malloc(size + 1)
    return memcpy(copy, source, size) if copy and size else copy


cdef inline bint is_hashed(Histogram self) noexcept nogil:
    return self.table.slots != NO_SLOTS


cdef inline Run entries_of(Histogram self) noexcept nogil:
    """The run, or else the table's slots, in no order and with the empty ones."""
    return Run(self.table.slots, 1 << self.table.bits, self.table.shift) if is_hashed(self) else self.run


cdef void hold(Histogram self, Run run, Table table) noexcept nogil:
    free(entries_of(self).bins)
    self.run, self.table = run, table


cdef Run to_read(Histogram self) except *:
    """No Python code may run until `done_reading`, so that no other thread does either."""
    self.refuse_if_busy()
    if not is_hashed(self):
        return self.run
    cdef Run run = sorted_copy(self)
    checked(-(run.bins == NULL))
    return run


cdef inline void done_reading(Histogram self, Run run) noexcept:
    if run.bins != self.run.bins:
        free(run.bins)


cdef Run sorted_copy(Histogram self) noexcept nogil:
    cdef Run entries = entries_of(self), run = NO_RUN
    cdef Keyed* order = <Keyed*>malloc((self.table.size + self.run.count + 1) * sizeof(Keyed))
    cdef Py_ssize_t at, count = 0
    if order == NULL:
        return run
    for at in range(entries.count):
        # An empty slot is written over, which is quicker than to guess at a branch.
        order[count] = Keyed(entries.bins[at].highest, at)
        count += entries.bins[at].highest != 0
    if sort_keys(order, count) == 0:
        run = new_run(count, entries.shift)
    for at in range(run.count if run.bins else 0):
        run.bins[at] = entries.bins[order[at].row]
    free(order)
    return settled(self, run) if count > self.limit else run


cdef Run settled(Histogram self, Run run) noexcept nogil:
    """Joins a run of all the histogram's entries, at the least shift that leaves `limit` bins."""
    if run.bins and run.count > self.limit:
        run.shift = least_shift(run, self.limit)
        if run.shift and start_samples(self, run) < 0:
            free(run.bins)
            return NO_RUN
    return joined(run)


cdef int start_samples(Histogram self, Run entries) noexcept nogil:
    """From all the histogram's entries, unless they have started. Each entry then has one value."""
    if self.samples[0].ceiling or not self.samples[0].size:
        return 0
    self.samples[0].ceiling = self.samples[1].ceiling = UINT64_MAX
    return offer_entries(self, entries.bins, entries.count)


cdef inline int offer_entries(Histogram self, const Bin* entries, Py_ssize_t count) noexcept nogil:
    """Of one value each, or empty."""
    cdef Py_ssize_t at
    cdef int column
    cdef double weight
    for at in range(count if self.samples[0].ceiling else 0):
        for column in range(2):
            weight = entries[at].weights[column]
            # One branch and not two, as the column that has the weight cannot be predicted.
            if (entries[at].highest * MULTIPLIER <= self.samples[column].ceiling) & (weight > 0):
                if offer(&self.samples[column], entries[at].highest * MULTIPLIER, weight) < 0:
                    return -1
    return 0


cdef int keep_run(Histogram self, Run run) noexcept nogil:
    if run.bins == NULL:
        return -1
    hold(self, run, NO_TABLE)
    return 0


cdef inline bint is_cheap_to_copy(Histogram self, Py_ssize_t more) noexcept nogil:
    """Whether the cost of copying the run is in proportion to this many new entries."""
    cdef Py_ssize_t count = self.run.count
    return not count or (4 * more >= count and count + more <= self.limit)


cdef inline bint stays_sorted(Histogram self, Py_ssize_t more) noexcept nogil:
    """A table pays for its making, and for the sort that reads it, only after several copies."""
    cdef bint may_copy = self.costly_copies < MOST_COSTLY_COPIES and more <= 2 * self.limit
    return not is_hashed(self) and (may_copy or is_cheap_to_copy(self, more))


cdef int add_run(Histogram self, Run run) noexcept nogil:
    if not run.count:
        return 0
    if not stays_sorted(self, run.count):
        return absorb(self, run)
    if not run.shift and offer_entries(self, run.bins, run.count) < 0:
        return -1
    self.costly_copies += not is_cheap_to_copy(self, run.count)
    return keep_run(self, settled(self, interleaved(self.run, run)))


cdef int add_contents(Histogram self, Contents contents) noexcept nogil:
    cdef int column
    if contents.run.shift and contents.run.count and start_samples(self, entries_of(self)) < 0:
        return -1
    if add_run(self, contents.run) < 0:
        return -1
    for column in range(2):
        if offer_all(&self.samples[column], contents.sampled[column], contents.counts[column]) < 0:
            return -1
    return 0


cdef int sort_in(Histogram self, Rows rows, Py_ssize_t count) noexcept nogil:
    cdef Keyed* order = <Keyed*>malloc(count * sizeof(Keyed))
    cdef Run run = NO_RUN
    cdef uint64_t[CHUNK] keys
    cdef Py_ssize_t at, row, taken = 0
    cdef int status = -1
    if order == NULL:
        return -1
    for row in range(count):
        if row % CHUNK == 0:
            fill_keys(&rows, self.of_scores, row, min(<int>CHUNK, count - row), keys)
        order[taken] = Keyed(keys[row % CHUNK], row)
        taken += keys[row % CHUNK] != 0
    if sort_keys(order, taken) == 0:
        run = new_run(taken, 0)
    if run.bins:
        for at in range(taken):
            row = order[at].row
            run.bins[at] = bin_of(order[at].key, column_at(rows, row), weight_at(rows, row))
        if self.run.count:
            status = add_run(self, run)
            free(run.bins)
        else:
            status = keep_run(self, settled(self, run))
    free(order)
    return status


cdef int hash_in(Histogram self, Rows rows, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    """A chunk at most. The main loop calls nothing, and leaves the rare work to the last."""
    cdef uint64_t[CHUNK] keys
    cdef int[CHUNK] new
    cdef Py_ssize_t at, missed = 0
    cdef Table table = self.table  # a copy stays in registers
    cdef uint64_t ceiling = max(self.samples[0].ceiling, self.samples[1].ceiling)
    cdef bint column
    cdef double weight
    fill_keys(&rows, self.of_scores, first, count, keys)
    for at in range(count):
        prefetch(&table.slots[home_of(&table, keys[at])])
    for at in range(count):
        if not (
            likely(keys[at] * MULTIPLIER > ceiling)
            and likely(add_to_bin(&table, keys[at], column_at(rows, first + at), weight_at(rows, first + at)))
        ):
            new[missed] = at
            missed += keys[at] != 0
    for at in range(missed):
        column, weight = column_at(rows, first + new[at]), weight_at(rows, first + new[at])
        if record(self, keys[new[at]], column, weight) < 0:
            return -1
    return 0


cdef vectorized fill_keys(
    const Rows* rows, bint of_scores, Py_ssize_t first, Py_ssize_t count, uint64_t* keys
) noexcept nogil:
    """Of a chunk at most. A row that takes no bin gets 0."""
    cdef double[CHUNK] differences
    cdef const double* values = rows.values + first
    cdef const double* weights = rows.weights
    cdef Py_ssize_t at
    if rows.less:
        for at in range(count):
            differences[at] = values[at] - rows.less[first + at]
        values = differences
    for at in range(count):
        keys[at] = score_key(values[at]) if of_scores else value_key(values[at])
        keys[at] = keys[at] if values[at] == values[at] else 0
    for at in range(count if weights else 0):
        keys[at] = keys[at] if weights[first + at] > 0 else 0


cdef inline double weight_at(Rows rows, Py_ssize_t row) noexcept nogil:
    return rows.weights[row] if rows.weights else 1


cdef inline bint column_at(Rows rows, Py_ssize_t row) noexcept nogil:
    return rows.columns[row] != 0 if rows.columns else rows.column


cdef int absorb(Histogram self, Run entries) noexcept nogil:
    cdef Py_ssize_t at
    cdef Bin* slot
    # Growing first matters: entries in hash order would pile up in a smaller table.
    cdef Py_ssize_t slots = min(entries.count, 2 * self.limit)
    if not is_hashed(self) or slots > 1 << self.table.bits or entries.shift > self.table.shift:
        if rehash(self, slots, entries.shift) < 0:
            return -1
    for at in range(entries.count):
        if at + LOOK_AHEAD < entries.count:
            prefetch(&self.table.slots[home_of(&self.table, entries.bins[at + LOOK_AHEAD].highest)])
        if not entries.bins[at].highest:
            continue
        slot = slot_for(&self.table, entries.bins[at].highest)
        if slot.highest:
            add_bin(slot, &entries.bins[at])
        elif self.insert(entries.bins[at]) < 0:
            return -1
        # One by one, since an insertion may be what starts the samples.
        if not entries.shift and offer_entries(self, &entries.bins[at], 1) < 0:
            return -1
    return 0


cdef int rehash(Histogram self, Py_ssize_t slots, int shift) noexcept nogil:
    """Moves the bins to a table with at least these slots and this shift. Neither ever falls."""
    cdef Run entries = entries_of(self)
    cdef Table fresh = Table(NULL, max(self.table.bits, FEWEST_BITS), max(shift, entries.shift), 0)
    cdef Py_ssize_t at
    while 1 << fresh.bits < max(slots, 2 * self.run.count):
        fresh.bits += 1
    fresh.slots = <Bin*>calloc(1ULL << fresh.bits, sizeof(Bin))
    if fresh.slots == NULL:
        return -1
    for at in range(entries.count):
        if entries.bins[at].highest:
            put(&fresh, &entries.bins[at])
    hold(self, NO_RUN, fresh)
    return 0


cdef inline void put(Table* table, const Bin* entry) noexcept nogil:
    cdef Bin* slot = slot_for(table, entry.highest)
    if slot.highest:
        add_bin(slot, entry)
    else:
        slot[0] = entry[0]
        table.size += 1
