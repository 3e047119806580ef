"""A histogram whose bins follow the data and still nest.

A bin is `key >> shift`, and `shift` is the smallest for which at most `limit` bins are occupied.
So the state is exact up to `limit` distinct values, and depends on the events alone, not on their
order. Each bin keeps its least and greatest value, which is what bounds are made from.
"""

import struct

import numpy as np

cimport cython
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize

from streamkpi.accumulators.keys cimport key_score, key_value, score_key, value_key

cdef enum:
    FEWEST_BITS = 3
    CHUNK = 64  # of a dump's bins, which are decoded and prefetched together

_HEADER = struct.Struct("<BBI")  # shift, index into _WEIGHT_TYPES, number of bins
_WEIGHT_TYPES = (np.dtype("u1"), np.dtype("<u4"), np.dtype("<f8"))


cdef struct Dump:
    const unsigned char* keys
    const unsigned char* weights
    Py_ssize_t count
    int shift
    int width  # of a weight


cdef inline void put(Table* table, const Bin* entry) noexcept nogil:
    cdef Bin* slot = slot_for(table, entry.highest)
    if slot.highest:
        slot.lowest = min(slot.lowest, entry.lowest)
        slot.highest = max(slot.highest, entry.highest)
        slot.weights[0] += entry.weights[0]
        slot.weights[1] += entry.weights[1]
    else:
        slot[0] = entry[0]
        table.size += 1


cdef bint fits(const Table* table, const uint64_t* keys, Py_ssize_t limit, uint64_t* seen) noexcept nogil:
    """Whether the keys, one for each of the table's bins, take at most `limit` at its shift."""
    cdef Py_ssize_t row, bins = 0
    cdef uint64_t at, mark
    memset(seen, 0, sizeof(uint64_t) << table.bits)
    for row in range(table.size):
        at, mark = home_of(table, keys[row]), (keys[row] >> table.shift) + 1
        while seen[at] != mark and seen[at]:
            at = (at + 1) & ((1ULL << table.bits) - 1)
        bins += seen[at] == 0
        seen[at] = mark
    return bins <= limit


cdef int least_shift(const Table* table, Py_ssize_t limit) noexcept nogil:
    """The least coarser shift that leaves at most `limit` bins, or -1 when memory runs out."""
    cdef uint64_t* keys = <uint64_t*>malloc((table.size + (1 << table.bits)) * sizeof(uint64_t))
    cdef Table trial = table[0]
    cdef Py_ssize_t at, count = 0
    cdef int low = table.shift + 1, high = 63
    if keys == NULL:
        return -1
    for at in range(1 << table.bits):
        keys[count] = table.slots[at].highest
        count += keys[count] != 0
    # Once bins are shared, one step is nearly always enough.
    trial.shift = low if table.shift else high // 2
    while low < high:
        if fits(&trial, keys, limit, keys + table.size):
            high = trial.shift
        else:
            low = trial.shift + 1
        trial.shift = (low + high) // 2
    free(keys)
    return low


@cython.final
cdef class Histogram:
    """Two columns of weights over at most `limit` bins."""

    def __cinit__(self, Py_ssize_t limit, bint of_scores):
        if limit < 2:
            raise ValueError("a histogram needs at least two bins")
        self.limit = limit
        self.of_scores = of_scores
        self.table = Table(<Bin*>calloc(1 << FEWEST_BITS, sizeof(Bin)), FEWEST_BITS, 0, 0)
        if self.table.slots == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.table.slots)

    def __bool__(self):
        return self.table.size > 0

    def __sizeof__(self):
        return sizeof(Table) + (sizeof(Bin) << self.table.bits)

    cdef int refuse_if_busy(self) except -1:
        # `busy` changes only under the GIL, and is set while the table is used without it.
        if self.busy or (self.guard is not None and self.guard.busy):
            raise RuntimeError(
                "another thread is updating this accumulator: give each thread its own, and merge"
            )
        return 0

    cdef int insert(self, Bin entry) noexcept nogil:
        if 2 * self.table.size >= 1 << self.table.bits and self.table.size < self.limit:
            if self.rebuild(self.table.bits + 1, self.table.shift) < 0:
                return -1
        # Near the limit, one step coarser frees few bins, and each step costs a rebuild. So the
        # table runs a little over, and readers settle it: the shift they see is the same.
        if self.table.size > self.limit + self.limit // 8 and self.settle() < 0:
            return -1
        put(&self.table, &entry)
        return 0

    cdef int settle(self) noexcept nogil:
        """Raises the shift until the bins are within the limit."""
        cdef int shift
        if self.table.size <= self.limit:
            return 0
        shift = least_shift(&self.table, self.limit)
        return -1 if shift < 0 else self.rebuild(self.table.bits, shift)

    cdef int tighten(self, Py_ssize_t limit) except -1:
        """Lowers the limit, and gives back the room."""
        cdef int bits = self.table.bits
        self.limit = limit
        while bits > FEWEST_BITS and 1 << (bits - 1) >= 2 * limit:
            bits -= 1
        if self.settle() < 0 or (bits < self.table.bits and self.rebuild(bits, self.table.shift) < 0):
            raise MemoryError
        return 0

    cdef int rebuild(self, int bits, int shift) noexcept nogil:
        cdef Table fresh = Table(<Bin*>calloc(1ULL << bits, sizeof(Bin)), bits, shift, 0)
        cdef Py_ssize_t at
        if fresh.slots == NULL:
            return -1
        for at in range(1 << self.table.bits):
            if self.table.slots[at].highest:
                put(&fresh, &self.table.slots[at])
        free(self.table.slots)
        self.table = fresh
        return 0

    cdef int copy_table(self, const Table* other) except -1:
        cdef Table fresh = other[0]
        fresh.slots = <Bin*>malloc(sizeof(Bin) << fresh.bits)
        if fresh.slots == NULL:
            raise MemoryError
        memcpy(fresh.slots, other.slots, sizeof(Bin) << fresh.bits)
        free(self.table.slots)
        self.table = fresh
        return 0

    cdef int make_room(self, Py_ssize_t count, int shift) except -1:
        """For this many bins from a histogram with this shift."""
        cdef int bits = self.table.bits
        # Growing first matters: entries in hash order would pile up in a smaller table.
        while 1 << bits < min(count, 2 * self.limit):
            bits += 1
        if bits > self.table.bits or shift > self.table.shift:
            if self.rebuild(bits, max(shift, self.table.shift)) < 0:
                raise MemoryError
        return 0

    cdef int absorb(self, const Bin* entries, Py_ssize_t count) except -1:
        cdef Py_ssize_t at
        for at in range(count):
            if entries[at].highest and self.insert(entries[at]) < 0:
                raise MemoryError
        return 0

    def add(
        self,
        const double[::1] values not None,
        const double[::1] first=None,
        const double[::1] second=None,
    ):
        """Adds values that have been checked, with these weights in the two columns.

        Without any, each weighs 1 in the first.
        """
        cdef Py_ssize_t at, count = values.shape[0]
        cdef uint64_t key
        cdef double weight
        if (first is not None and first.shape[0] != count) or (
            second is not None and second.shape[0] != count
        ):
            raise ValueError("the columns differ in length")
        self.refuse_if_busy()
        for at in range(count):
            key = score_key(values[at]) if self.of_scores else value_key(values[at])
            weight = 1 if first is None else first[at]
            if weight > 0 and record(self, key, 0, weight) < 0:
                raise MemoryError
            if second is not None and second[at] > 0 and record(self, key, 1, second[at]) < 0:
                raise MemoryError

    cpdef merge(self, Histogram other):
        """Adds the bins of a histogram that has the same limit."""
        cdef Py_ssize_t at
        self.refuse_if_busy()
        other.refuse_if_busy()
        if not self.table.size and self.limit == other.limit and self.table.shift <= other.table.shift:
            self.copy_table(&other.table)
            return
        if other is not self:
            self.make_room(1 << other.table.bits, other.table.shift)
            self.absorb(other.table.slots, 1 << other.table.bits)
            return
        for at in range(1 << self.table.bits):
            self.table.slots[at].weights[0] *= 2
            self.table.slots[at].weights[1] *= 2

    def _sorted(self):
        """The shift, and a row of four words for each bin, by rising value."""
        cdef Py_ssize_t at
        self.refuse_if_busy()
        if self.settle() < 0:
            raise MemoryError
        # No Python code runs between the check and the copy, so no other thread does either.
        cdef int shift = self.table.shift
        packed = PyByteArray_FromStringAndSize(NULL, (self.table.size + 1) * sizeof(Bin))
        cdef char* cursor = PyByteArray_AS_STRING(packed)
        for at in range(1 << self.table.bits):
            # An empty slot is written over, which is quicker than to guess at a branch.
            memcpy(cursor, &self.table.slots[at], sizeof(Bin))
            cursor += sizeof(Bin) * (self.table.slots[at].highest != 0)
        rows = np.frombuffer(packed, np.uint64).reshape(-1, 4)[:-1]
        return shift, rows.take(rows[:, 0].argsort(), axis=0)

    def bins(self):
        """A row for each bin, by rising value: least value, greatest value, the two weights."""
        rows = self._sorted()[1]
        floats = rows.view(np.float64)
        cdef const uint64_t[:, ::1] keys = rows
        cdef double[:, ::1] values = floats
        cdef Py_ssize_t row, edge
        cdef uint64_t key
        for row in range(keys.shape[0]):
            for edge in range(2):
                key = keys[row, edge]
                values[row, edge] = key_score(key) if self.of_scores else key_value(key)
        return floats

    def dump(self):
        """The bins as bytes. Equal histograms give equal bytes."""
        shift, rows = self._sorted()
        cdef const uint64_t[:, ::1] words = rows
        cdef Py_ssize_t at, column, count = words.shape[0], edges = 2 if shift else 1
        cdef const Bin* entries = <const Bin*>&words[0, 0]
        cdef int weight_type = weight_type_of(entries, count)
        cdef int width = _WEIGHT_TYPES[weight_type].itemsize
        cdef double weight
        cdef uint64_t word
        packed = PyBytes_FromStringAndSize(NULL, count * (8 * edges + 2 * width))
        cdef char* cursor = PyBytes_AS_STRING(packed)
        for at in range(count):
            for column in range(edges):
                cursor = write_word(cursor, words[at, column], 8)
        for at in range(count):
            for column in range(2):
                weight = entries[at].weights[column]
                word = words[at, 2 + column] if weight_type == 2 else <uint64_t>weight
                cursor = write_word(cursor, word, width)
        return _HEADER.pack(shift, weight_type, count) + packed

    def merge_dump(self, const unsigned char[::1] data not None):
        """Adds the bins that `dump` gave. Raises ValueError, and adds none, if they are unsound."""
        if len(data) < _HEADER.size:
            raise ValueError("the histogram is cut short")
        shift, weight_type, count = _HEADER.unpack_from(data)
        if shift > 63 or weight_type >= len(_WEIGHT_TYPES):
            raise ValueError("the histogram's header is unsound")
        width = _WEIGHT_TYPES[weight_type].itemsize
        weights_at = _HEADER.size + (16 if shift else 8) * count
        if len(data) != weights_at + 2 * count * width:
            raise ValueError("the histogram has the wrong length")
        if count == 0:
            return
        cdef Dump dump = Dump(&data[_HEADER.size], &data[weights_at], count, shift, width)
        cdef Bin[CHUNK] entries
        cdef Py_ssize_t first, at, size
        if not is_sound(&dump):
            raise ValueError("the histogram's bins are unsound")
        self.refuse_if_busy()
        self.make_room(dump.count, dump.shift)
        for first in range(0, dump.count, CHUNK):
            size = min(CHUNK, dump.count - first)
            for at in range(size):
                entries[at] = bin_at(&dump, first + at)
                prefetch(self, entries[at].highest)
            self.absorb(entries, size)


cdef int weight_type_of(const Bin* entries, Py_ssize_t count) noexcept:
    """The index of the narrowest of _WEIGHT_TYPES that holds every weight."""
    cdef Py_ssize_t at
    cdef double weight, heaviest = 0
    for at in range(2 * count):
        weight = entries[at // 2].weights[at % 2]
        if not weight < 2.0 ** 32 or weight != <uint64_t>weight:
            return 2
        heaviest = max(heaviest, weight)
    return heaviest >= 256


cdef inline char* write_word(char* cursor, uint64_t word, int width) noexcept:
    """Little-endian on any machine."""
    cdef int at
    for at in range(width):
        cursor[at] = <char>(word >> 8 * at)
    return cursor + width


cdef inline uint64_t read_half(const unsigned char* at) noexcept:
    return at[0] | <uint64_t>at[1] << 8 | <uint64_t>at[2] << 16 | <uint64_t>at[3] << 24


cdef inline uint64_t read_word(const unsigned char* at) noexcept:
    return read_half(at) | read_half(at + 4) << 32


cdef inline double read_weight(const unsigned char* at, int width) noexcept:
    cdef uint64_t word
    cdef double weight
    if width < 8:
        return at[0] if width == 1 else <long long>read_half(at)
    word = read_word(at)
    memcpy(&weight, &word, 8)
    return weight


cdef inline Bin bin_at(const Dump* dump, Py_ssize_t at) noexcept:
    cdef Bin entry
    cdef const unsigned char* keys = dump.keys + at * (16 if dump.shift else 8)
    entry.lowest = read_word(keys)
    entry.highest = read_word(keys + 8) if dump.shift else entry.lowest
    entry.weights[0] = read_weight(dump.weights + 2 * at * dump.width, dump.width)
    entry.weights[1] = read_weight(dump.weights + (2 * at + 1) * dump.width, dump.width)
    return entry


cdef bint is_sound(const Dump* dump) noexcept:
    cdef Py_ssize_t at
    cdef uint64_t previous = 0
    cdef Bin entry
    for at in range(dump.count):
        entry = bin_at(dump, at)
        if not (
            0 < entry.lowest <= entry.highest
            and entry.lowest >> dump.shift == entry.highest >> dump.shift
            and (at == 0 or previous >> dump.shift < entry.lowest >> dump.shift)
            and entry.weights[0] >= 0
            and entry.weights[1] >= 0
            and entry.weights[0] + entry.weights[1] > 0
        ):
            return False
        previous = entry.highest
    return True
