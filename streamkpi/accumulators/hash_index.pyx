"""A hash table from keys of 8 or 16 bytes to 32-bit values, which works on whole columns.

A slot has 12 bytes: the value, and 64 bits of the key's hash. Five more bits choose one of 32
shards, which grow one at a time, so that the table never needs twice its size. The key itself is not
kept. Keys come from outside, so the hash is keyed with a secret that each process draws.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from streamkpi.accumulators.mixing cimport mixed

import os

import numpy as np

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define prefetch(address) __builtin_prefetch(address)
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const void* address) noexcept nogil

cdef enum:
    SHARD_BITS = 5
    SHARDS = 32
    AHEAD = 16  # keys, whose slots are fetched from memory meanwhile
    FEWEST_SLOTS = 8
    MANY_SLOTS = 131072  # from here on, a shard saves memory rather than time

cdef uint32_t NOTHING = 0xFFFFFFFFU
ABSENT = NOTHING

cdef bytes SECRET = os.urandom(24)


cdef packed struct Slot:
    uint64_t tag  # 0 if it is empty
    uint32_t value


cdef struct Shard:
    Slot* slots
    uint64_t capacity
    uint64_t size


@cython.final
cdef class _Hashes:
    cdef const uint64_t[::1] words
    cdef uint64_t[::1] tags
    cdef uint8_t[::1] shards
    cdef Py_ssize_t size, width

    def __init__(self, keys, bytes secret):
        cdef Py_ssize_t row
        cdef uint64_t left, right
        cdef uint64_t[3] salts
        memcpy(salts, <const char*> secret, sizeof(salts))
        if keys.dtype.itemsize not in (8, 16):
            raise ValueError("a key must have 8 or 16 bytes")
        self.size, self.width = len(keys), keys.dtype.itemsize // 8
        self.words = np.require(keys, requirements="C").view(np.uint64)
        self.tags, self.shards = np.empty(self.size, np.uint64), np.empty(self.size, np.uint8)
        with nogil:
            for row in range(self.size):
                left = self.words[row * self.width]
                right = self.words[row * 2 + 1] if self.width == 2 else 0
                # Three Feistel rounds, so that every bit depends on the whole key.
                right ^= mixed(salts[0], left)
                left ^= mixed(salts[1], right)
                right ^= mixed(salts[2], left)
                self.tags[row], self.shards[row] = right or 1, left >> (64 - SHARD_BITS)

    cdef inline bint are_equal(self, Py_ssize_t row, Py_ssize_t other) noexcept nogil:
        if self.width == 1:
            return self.words[row] == self.words[other]
        row, other = 2 * row, 2 * other
        return self.words[row] == self.words[other] and self.words[row + 1] == self.words[other + 1]


cdef inline uint64_t _home(uint64_t tag, uint64_t capacity) noexcept nogil:
    return (tag >> 32) * capacity >> 32


cdef inline Slot* _probe(Shard* shard, uint64_t tag) noexcept nogil:
    """The tag's slot, or else the empty one that it would take."""
    cdef Slot* slot = shard.slots + _home(tag, shard.capacity)
    while slot.tag != tag and slot.tag != 0:
        slot += 1
        if slot == shard.slots + shard.capacity:
            slot = shard.slots
    return slot


cdef void _delete(Shard* shard, Slot* slot) noexcept nogil:
    """Moves later slots back into the gap, unless that is before their home."""
    cdef uint64_t gap = slot - shard.slots, at = gap, home
    while True:
        at = at + 1 if at + 1 < shard.capacity else 0
        if shard.slots[at].tag == 0:
            break
        home = _home(shard.slots[at].tag, shard.capacity)
        if home - gap - 1 >= at - gap:  # unsigned, so this also holds around the end
            shard.slots[gap] = shard.slots[at]
            gap = at
    shard.slots[gap].tag = 0
    shard.size -= 1


@cython.final
cdef class HashIndex:
    """Each method takes its keys in order, so a key may come several times."""

    cdef Shard[SHARDS] shards
    cdef list buffers
    cdef object allocate
    cdef bytes secret

    def __cinit__(self, allocate):
        """`allocate` gives a writable array of so many bytes, all zero."""
        self.allocate, self.buffers, self.secret = allocate, [None] * SHARDS, SECRET
        for number in range(SHARDS):
            self._resize(number, FEWEST_SLOTS)

    def parts(self):
        """The secret, and each shard's number of keys and memory."""
        return self.secret, [(self.shards[at].size, self.buffers[at]) for at in range(SHARDS)]

    def adopt(self, bytes secret not None, shards):
        """Carries on from what `parts` gave, perhaps in another process."""
        cdef uint8_t[::1] memory
        if len(secret) != len(SECRET) or len(shards) != SHARDS:
            raise ValueError("these are not the parts of an index")
        if any(not 0 <= size < len(buffer) // sizeof(Slot) for size, buffer in shards):
            raise ValueError("a shard must have an empty slot")
        self.secret = secret
        for number, (size, buffer) in enumerate(shards):
            memory = self.buffers[number] = buffer
            self.shards[number] = Shard(<Slot*> &memory[0], len(buffer) // sizeof(Slot), size)

    def __len__(self):
        return sum([self.shards[number].size for number in range(SHARDS)])

    def reserve(self, size):
        """Makes room for this many more keys at once."""
        for number in range(SHARDS):
            self._make_room(number, size // SHARDS)

    def find(self, keys):
        """Each key's value, or ABSENT."""
        cdef _Hashes hashes = _Hashes(keys, self.secret)
        result = np.empty(hashes.size, np.uint32)
        cdef uint32_t[::1] out = result
        cdef Py_ssize_t row
        cdef Slot* slot
        with nogil:
            for row in range(hashes.size):
                slot = self._slot(hashes, row)
                out[row] = slot.value if slot.tag else NOTHING
        return result

    def put(self, keys, const uint32_t[::1] values, *, bint replace=True):
        """Returns the value that each key had, or ABSENT."""
        cdef _Hashes hashes = _Hashes(keys, self.secret)
        result = np.empty(hashes.size, np.uint32)
        cdef uint32_t[::1] out = result
        cdef uint64_t[SHARDS] more
        cdef Py_ssize_t row
        cdef Slot* slot
        if values.shape[0] != hashes.size:
            raise ValueError("each key needs a value")
        memset(more, 0, sizeof(more))
        for row in range(hashes.size):
            more[hashes.shards[row]] += 1
        for row in range(SHARDS):
            self._make_room(row, more[row])
        with nogil:
            for row in range(hashes.size):
                slot = self._slot(hashes, row)
                out[row] = slot.value if slot.tag else NOTHING
                if replace or not slot.tag:
                    self.shards[hashes.shards[row]].size += not slot.tag
                    slot.tag, slot.value = hashes.tags[row], values[row]
        return result

    def remove(self, keys, const uint32_t[::1] values, const uint32_t[::1] successors=None):
        """Only the keys that have these values. One with a successor takes that value instead."""
        cdef _Hashes hashes = _Hashes(keys, self.secret)
        cdef bint has_successors = successors is not None
        cdef Py_ssize_t row
        cdef Slot* slot
        if values.shape[0] != hashes.size or (has_successors and len(successors) != hashes.size):
            raise ValueError("each key needs a value")
        with nogil:
            for row in range(hashes.size):
                slot = self._slot(hashes, row)
                if not slot.tag or slot.value != values[row]:
                    continue
                if has_successors and successors[row] != NOTHING:
                    slot.value = successors[row]
                else:
                    _delete(&self.shards[hashes.shards[row]], slot)
        for row in range(SHARDS):
            if self.shards[row].capacity > max(MANY_SLOTS // 4, 4 * self.shards[row].size):
                self._resize(row, FEWEST_SLOTS + 2 * self.shards[row].size)

    cdef inline Slot* _slot(self, _Hashes hashes, Py_ssize_t row) noexcept nogil:
        cdef Shard* shard
        cdef const char* home
        if row + AHEAD < hashes.size:
            shard = &self.shards[hashes.shards[row + AHEAD]]
            home = <const char*> (shard.slots + _home(hashes.tags[row + AHEAD], shard.capacity))
            prefetch(home)
            prefetch(home + 64)
            prefetch(home + 128)
        return _probe(&self.shards[hashes.shards[row]], hashes.tags[row])

    cdef int _make_room(self, int number, uint64_t more) except -1:
        cdef uint64_t size = self.shards[number].size + more
        if size <= self.shards[number].capacity * (0.85 if size > MANY_SLOTS else 0.7):
            return 0
        return self._resize(number, <uint64_t> (size / (0.74 if size > MANY_SLOTS else 0.4)))

    cdef int _resize(self, int number, uint64_t capacity) except -1:
        buffer = self.allocate(capacity * sizeof(Slot))
        cdef uint8_t[::1] memory = buffer
        cdef Shard* shard = &self.shards[number]
        cdef Shard old = shard[0]
        cdef uint64_t at
        if <uint64_t> memory.shape[0] < capacity * sizeof(Slot) or capacity > NOTHING:
            raise MemoryError
        shard.slots, shard.capacity = <Slot*> &memory[0], capacity
        with nogil:
            for at in range(old.capacity):
                if old.slots[at].tag:
                    _probe(shard, old.slots[at].tag)[0] = old.slots[at]
        self.buffers[number] = buffer
        return 0


def grouped(keys):
    """An order of the rows that brings equal keys together, and the edges between the groups.

    Groups, and the rows in each, stay in the order that they came.
    """
    cdef _Hashes hashes = _Hashes(keys, SECRET)
    order, edges = np.empty(hashes.size, np.int64), np.zeros(hashes.size + 2, np.int64)
    cdef int64_t[::1] out = order, ends = edges
    cdef uint64_t capacity = 3 * hashes.size + 1, at
    cdef uint32_t[::1] firsts = np.full(capacity, NOTHING, np.uint32)
    cdef uint32_t[::1] groups = np.empty(hashes.size, np.uint32)
    cdef Py_ssize_t row, count = 0
    with nogil:
        for row in range(hashes.size):
            at = _home(hashes.tags[row], capacity)
            while firsts[at] != NOTHING and not hashes.are_equal(firsts[at], row):
                at = at + 1 if at + 1 < capacity else 0
            if firsts[at] == NOTHING:
                firsts[at], groups[row] = row, count
                count += 1
            groups[row] = groups[firsts[at]]
            ends[groups[row] + 2] += 1
        # A counting sort, which moves each group's start on to its end.
        for row in range(count):
            ends[row + 2] += ends[row + 1]
        for row in range(hashes.size):
            out[ends[groups[row] + 1]] = row
            ends[groups[row] + 1] += 1
    return order, edges[: count + 1]
