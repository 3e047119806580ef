"""A histogram whose bins follow the data and still nest.

A bin is `key >> shift`, and `shift` is the smallest for which at most `limit` bins are occupied.
So the state is exact up to `limit` distinct values, and depends on the events alone, not on their
order. Each bin keeps its least and greatest value, which is what bounds are made from.
"""

import struct

import numpy as np

cimport cython
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free, malloc, qsort
from libc.string cimport memcpy

from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize

from streamkpi.accumulators.keys cimport key_score, key_value, score_key, value_key

cdef enum:
    FEWEST_BITS = 3

_HEADER = struct.Struct("<BBI")  # shift, index into _WEIGHT_TYPES, number of bins
_WEIGHT_TYPES = (np.dtype("u1"), np.dtype("<u4"), np.dtype("<f8"))
_KEY_TYPE = np.dtype("<u8")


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


cdef int compare_keys(const void* first, const void* second) noexcept nogil:
    cdef uint64_t a = (<const uint64_t*>first)[0], b = (<const uint64_t*>second)[0]
    return (a > b) - (a < b)


cdef int least_shift(const Table* table, Py_ssize_t limit) noexcept nogil:
    """The least shift that leaves at most `limit` bins, or -1 when memory runs out."""
    cdef uint64_t* keys = <uint64_t*>malloc(table.size * sizeof(uint64_t))
    cdef Py_ssize_t at, bins, count = 0
    cdef int middle, low = table.shift, high = 63
    if keys == NULL:
        return -1
    for at in range(1 << table.bits):
        if table.slots[at].highest:
            keys[count] = table.slots[at].highest
            count += 1
    qsort(keys, count, sizeof(uint64_t), compare_keys)
    while low < high:
        middle, bins = (low + high) // 2, 1
        for at in range(1, count):
            bins += (keys[at] ^ keys[at - 1]) >> middle != 0
        if bins > limit:
            low = middle + 1
        else:
            high = middle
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
        if self.table.size > self.limit and self.rebuild(self.table.bits, self.table.shift + 1) < 0:
            return -1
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

    cdef int absorb(self, const Bin* entries, Py_ssize_t count, int shift) except -1:
        cdef int bits = self.table.bits
        cdef Py_ssize_t at
        # Growing first matters: entries in hash order would pile up in a smaller table.
        while 1 << bits < min(count, 2 * self.limit):
            bits += 1
        if bits > self.table.bits or shift > self.table.shift:
            if self.rebuild(bits, max(shift, self.table.shift)) < 0:
                raise MemoryError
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
        if other is not self:
            self.absorb(other.table.slots, 1 << other.table.bits, other.table.shift)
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
        packed = PyByteArray_FromStringAndSize(NULL, self.table.size * sizeof(Bin))
        cdef char* cursor = PyByteArray_AS_STRING(packed)
        for at in range(1 << self.table.bits):
            if self.table.slots[at].highest:
                memcpy(cursor, &self.table.slots[at], sizeof(Bin))
                cursor += sizeof(Bin)
        rows = np.frombuffer(packed, np.uint64).reshape(-1, 4)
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

    def merge_dump(self, data):
        """Adds the bins that `dump` gave. Raises ValueError, and adds none, if they are unsound."""
        if len(data) < _HEADER.size:
            raise ValueError("the histogram is cut short")
        shift, weight_type, count = _HEADER.unpack_from(data)
        if shift > 63 or weight_type >= len(_WEIGHT_TYPES):
            raise ValueError("the histogram's header is unsound")
        edges = 2 if shift else 1
        weights_at = _HEADER.size + 8 * edges * count
        if len(data) != weights_at + 2 * count * _WEIGHT_TYPES[weight_type].itemsize:
            raise ValueError("the histogram has the wrong length")
        if count == 0:
            return
        rows = np.empty((count, 4), np.uint64)
        rows[:, :2] = np.frombuffer(data, _KEY_TYPE, edges * count, _HEADER.size).reshape(-1, edges)
        rows.view(np.float64)[:, 2:] = np.frombuffer(
            data, _WEIGHT_TYPES[weight_type], 2 * count, weights_at
        ).reshape(-1, 2)
        cdef const uint64_t[:, ::1] words = rows
        cdef const Bin* entries = <const Bin*>&words[0, 0]
        cdef Py_ssize_t size = count
        cdef int coarseness = shift
        if not are_sound(entries, size, coarseness):
            raise ValueError("the histogram's bins are unsound")
        self.refuse_if_busy()
        self.absorb(entries, size, coarseness)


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


cdef bint are_sound(const Bin* entries, Py_ssize_t count, int shift) noexcept:
    cdef Py_ssize_t at
    cdef Bin entry
    for at in range(count):
        entry = entries[at]
        if not (
            0 < entry.lowest <= entry.highest
            and entry.lowest >> shift == entry.highest >> shift
            and (at == 0 or entries[at - 1].highest >> shift < entry.lowest >> shift)
            and entry.weights[0] >= 0
            and entry.weights[1] >= 0
            and entry.weights[0] + entry.weights[1] > 0
        ):
            return False
    return True
