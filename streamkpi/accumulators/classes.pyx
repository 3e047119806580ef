"""Sums for each class, with classes found as they appear."""

import numpy as np

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from streamkpi.accumulators.accumulator cimport Accumulator
from streamkpi.accumulators.sums cimport Sum, plus, remainder, value_of

cdef enum:
    MOST_SPELLINGS = 400_000


cdef class ClassAccumulator(Accumulator):
    """Subclasses call `lay_out` in `__cinit__`. An id, once given, is never taken back."""

    def __cinit__(self):
        self._names = []
        self._ids = {}
        self.lay_out(COMMON_TOTALS, COMMON_COLUMNS)

    def __dealloc__(self):
        PyMem_Free(self.sums)
        PyMem_Free(self.marks)

    def __sizeof__(self):
        sums = (self.total_count + self.capacity * self.width) * sizeof(Sum)
        tables = self._names.__sizeof__() + self._ids.__sizeof__()
        return Accumulator.__sizeof__(self) + sums + self.capacity * sizeof(uint64_t) + tables

    cdef int lay_out(self, Py_ssize_t total_count, Py_ssize_t width) except -1:
        self.sums = <Sum*>resized(self.sums, 0, total_count * sizeof(Sum))
        self.total_count, self.width = total_count, width
        return 0

    cdef Py_ssize_t sums_size(self) noexcept:
        return (self.total_count + self.count * self.width) * sizeof(Sum)

    cdef int intern(self, str name) except -1:
        cdef int32_t found = known_id(self, name)
        if found != UNKNOWN:
            return found
        self.histogram.refuse_if_busy()
        cdef Py_ssize_t capacity = max(2 * self.capacity, 4)
        cdef Py_ssize_t size = (self.total_count + capacity * self.width) * sizeof(Sum)
        if self.count == self.capacity:
            self.sums = <Sum*>resized(self.sums, self.sums_size(), size)
            self.marks = <uint64_t*>resized(self.marks, 0, capacity * sizeof(uint64_t))
            self.capacity = capacity
        self._names.append(name)
        self.count += 1
        self._ids[name] = self.count - 1
        return self.count - 1

    def _intern(self, str name not None, spelling=None):
        class_id = self.intern(name)
        if spelling is not None and len(self._ids) < MOST_SPELLINGS:
            self._ids[spelling] = class_id
        return class_id

    cdef bint mark_once(self, Entries entries) noexcept nogil:
        """Marks the classes with a new serial. Returns whether none is listed twice."""
        cdef Py_ssize_t at
        self.serial += 1
        for at in range(entries.count):
            if self.marks[class_at(entries, at)] == self.serial:
                return False
            self.marks[class_at(entries, at)] = self.serial
        return True

    def total(self, Py_ssize_t at):
        if not 0 <= at < self.total_count:
            raise IndexError(at)
        self.histogram.refuse_if_busy()
        return value_of(self.sums[at])

    def _seen_names(self):
        self.histogram.refuse_if_busy()
        return [self._names[at] for at in range(self.count) if sums_of(self, at)[SEEN].high]

    def cells(self):
        """tn, fp, fn, tp of each class that has been seen, against the rest."""
        cdef Py_ssize_t at
        cdef Sum* row
        cdef Sum listed
        cells = []
        self.histogram.refuse_if_busy()
        for at in range(self.count):
            row = sums_of(self, at)
            if row[SEEN].high:
                listed = plus(row[TRUE_POSITIVES], plus(row[FALSE_POSITIVES], row[FALSE_NEGATIVES]))
                cells.append((
                    remainder(self.sums[WEIGHT], listed),
                    value_of(row[FALSE_POSITIVES]),
                    value_of(row[FALSE_NEGATIVES]),
                    value_of(row[TRUE_POSITIVES]),
                ))
        return cells

    def _snapshot(self):
        self.histogram.refuse_if_busy()
        return PyBytes_FromStringAndSize(<char*>self.sums, self.sums_size())

    def _restore_totals(self, bytes snapshot not None, ClassAccumulator more not None):
        """As `_restore`, at a cost that the classes do not raise. Their sums are left stale."""
        cdef Py_ssize_t size = self.total_count * sizeof(Sum)
        if len(snapshot) < size or more.total_count != self.total_count:
            raise ValueError("the snapshot is of another accumulator")
        self.histogram.refuse_if_busy()
        memcpy(self.sums, <const char*>snapshot, size)
        add_each(self.sums, more.sums, self.total_count)

    def _restore(self, bytes snapshot not None, ClassAccumulator more not None):
        if len(snapshot) > self.sums_size():
            raise ValueError("the snapshot is of another accumulator")
        self.histogram.refuse_if_busy()
        memset(self.sums, 0, self.sums_size())
        memcpy(self.sums, <const char*>snapshot, len(snapshot))
        self.add_sums_of(more)

    cdef int add_sums_of(self, ClassAccumulator other) except -1:
        cdef Py_ssize_t at
        cdef int32_t class_id
        if other.width != self.width or other.total_count != self.total_count:
            raise TypeError("the accumulators are of different tasks")
        self.histogram.refuse_if_busy()
        other.histogram.refuse_if_busy()
        add_each(self.sums, other.sums, self.total_count)
        for at in range(other.count):
            class_id = self.intern(other._names[at])
            add_each(sums_of(self, class_id), sums_of(other, at), self.width)
        return 0

    def _merge(self, ClassAccumulator other not None):
        self.add_sums_of(other)

    def _split_snapshot(self, bytes snapshot):
        """The totals, and a row for each class, with each sum as two floats."""
        floats = np.frombuffer(snapshot)
        split = 2 * self.total_count
        return floats[:split], floats[split:].reshape(-1, 2 * self.width)

    def _merge_sums(self, list names not None, const double[::1] floats not None):
        """Adds the totals, and then a row for each of the names."""
        cdef Py_ssize_t at, count = len(names)
        cdef int32_t class_id
        if floats.shape[0] != 2 * (self.total_count + count * self.width):
            raise ValueError("the sums have the wrong length")
        cdef const Sum* sums = <const Sum*>&floats[0]
        self.histogram.refuse_if_busy()
        add_each(self.sums, sums, self.total_count)
        for at in range(count):
            class_id = self.intern(<str?>names[at])
            add_each(sums_of(self, class_id), sums + self.total_count + at * self.width, self.width)


cdef void* resized(void* block, size_t kept, size_t size) except NULL:
    """The block at a new size, zeroed past its first `kept` bytes."""
    cdef char* grown = <char*>PyMem_Realloc(block, size)
    if grown == NULL:
        raise MemoryError
    memset(grown + kept, 0, size - kept)
    return grown


cdef void add_each(Sum* sums, const Sum* terms, Py_ssize_t count) noexcept:
    cdef Py_ssize_t at
    for at in range(count):
        if terms[at].high:
            sums[at] = plus(sums[at], terms[at])


@cython.final
cdef class Gathered:
    """Room for the entries of one event."""

    def __dealloc__(self):
        PyMem_Free(self.values)

    cdef int reserve(self, Py_ssize_t count) except -1:
        self.values = <double*>PyMem_Malloc(count * (sizeof(double) + sizeof(int32_t)))
        if self.values == NULL:
            raise MemoryError
        self.ids = <int32_t*>(self.values + count)
        self.entries = Entries(0, self.ids, NULL, self.values)
        return 0


@cython.final
cdef class BoundRows:
    """`ClassRows`, checked, with an id in the accumulator for each class that its rows list."""

    def __cinit__(self, ClassAccumulator owner not None, rows, Py_ssize_t count):
        self.starts, self.stops, self.codes, self.values = (
            rows.starts, rows.stops, rows.codes, rows.values
        )
        self.has_codes, self.has_values = self.codes is not None, self.values is not None
        cdef list names = rows.names
        self.ids = np.full(len(names) + 1, UNKNOWN, np.int32)
        self.used = []
        if self.starts.shape[0] != count or self.stops.shape[0] != count:
            raise ValueError("the columns differ in length")
        cdef Py_ssize_t row, at, code
        cdef int64_t start, stop
        for row in range(count):
            start, stop = self.starts[row], self.stops[row]
            if (
                not 0 <= start <= stop
                or (self.has_codes and stop > self.codes.shape[0])
                or (self.has_values and stop > self.values.shape[0])
            ):
                raise ValueError("a row lies outside its column")
            for at in range(stop - start):
                code = self.codes[start + at] if self.has_codes else at
                if not 0 <= code < self.ids.shape[0] - 1:
                    raise ValueError("a row lists an unknown class")
                if self.ids[code] == UNKNOWN:
                    self.ids[code] = owner.intern(<str?>names[code])
                    self.used.append(self.ids[code])
