# A bottom-k sample: the `size` distinct keys with the least hash, and the weight of each. It depends
# on the events alone, and the sample of a union follows from the samples of its parts.

from libc.stdint cimport uint16_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, realloc

from streamkpi.accumulators.sorting cimport Sampled, bit_length, sort_keys

# The multiplier is part of the stored format. It picks evenly from evenly spaced keys, such as those
# of float32 or of rounded decimals, which makes a far better sample of them than a random one.
cdef extern from *:
    """
    #define KPI_MULTIPLIER 0x02E7BAC98A42A569ULL
    #define KPI_INVERSE    0xD90D2A086AC83AD9ULL
    """
    const uint64_t MULTIPLIER "KPI_MULTIPLIER"
    const uint64_t INVERSE "KPI_INVERSE"  # hash * INVERSE is the key again
    bint likely(bint condition) noexcept nogil  # a hint that Cython defines


cdef struct Sample:
    uint64_t ceiling  # no greater hash belongs. 0 until the sample is started: no key has that hash
    Sampled* entries  # as they came, with room for twice `size`
    uint16_t* places  # once values repeat, where to look for each hash; a miss costs only room
    Py_ssize_t count
    Py_ssize_t size  # at most 2 ** 16, for `places`


# Each of these that returns an int returns -1 when memory runs out.

cdef inline int offer(Sample* sample, uint64_t hash, double weight) noexcept nogil:
    """Adds a positive weight, if the hash belongs."""
    if likely(hash > sample.ceiling):
        return 0
    cdef Py_ssize_t at = place_of(sample, hash)[0] if sample.places else sample.count
    if at < sample.count and sample.entries[at].key == hash:
        sample.entries[at].weight += weight
        return 0
    if (sample.entries == NULL or sample.count >= 2 * sample.size) and make_room(sample) < 0:
        return -1
    sample.entries[sample.count] = Sampled(hash, weight)
    sample.count += 1
    return 0


cdef inline int offer_all(Sample* sample, const Sampled* entries, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        if offer(sample, entries[at].key, entries[at].weight) < 0:
            return -1
    return 0


cdef inline uint16_t* place_of(const Sample* sample, uint64_t hash) noexcept nogil:
    return &sample.places[(hash * 0x9E3779B97F4A7C15ULL >> 32) * <uint64_t>(4 * sample.size) >> 32]


cdef inline int make_room(Sample* sample) noexcept nogil:
    cdef Py_ssize_t at
    if sample.entries == NULL:
        sample.entries = <Sampled*>malloc(2 * sample.size * sizeof(Sampled))
        return -(sample.entries == NULL)
    lower_ceiling(sample)
    if 2 * sample.count <= 3 * sample.size:
        return 0
    if sample.places == NULL:
        sample.places = <uint16_t*>calloc(4 * sample.size, sizeof(uint16_t))
    if sample.places == NULL or settle(sample) < 0:
        return -1
    for at in range(sample.count):
        place_of(sample, sample.entries[at].key)[0] = at
    return 0


cdef inline void lower_ceiling(Sample* sample) noexcept nogil:
    """Nearly as far as it can go, without a sort: cells that are hit hold a distinct hash each."""
    cdef int bits = bit_length(sample.size) + 3
    cdef int drop = max(bit_length(sample.ceiling) - bits, 0)
    cdef uint64_t* cells = <uint64_t*>calloc((1 << bits) // 64 + 1, 8)
    cdef uint64_t cell, word = 0
    cdef Py_ssize_t at, kept = 0, distinct = 0
    if cells == NULL:
        return
    for at in range(sample.count):
        # The latest entry may lie above the ceiling that made room for it.
        cell = min(sample.entries[at].key, sample.ceiling) >> drop
        cells[cell // 64] |= 1ULL << cell % 64
    while distinct < sample.size and word <= (sample.ceiling >> drop) // 64:
        distinct += bit_count(cells[word])
        word += 1
    free(cells)
    sample.ceiling = min(sample.ceiling, (64 * word << drop) - 1)
    for at in range(sample.count):
        sample.entries[kept] = sample.entries[at]
        kept += sample.entries[at].key <= sample.ceiling
    sample.count = kept


cdef inline int bit_count(uint64_t word) noexcept nogil:
    word -= word >> 1 & 0x5555555555555555ULL
    word = (word & 0x3333333333333333ULL) + (word >> 2 & 0x3333333333333333ULL)
    return ((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL >> 56


cdef inline int settle(Sample* sample) noexcept nogil:
    """Leaves exactly the entries that belong, by rising hash."""
    cdef Sampled* entries = sample.entries
    cdef Py_ssize_t at, last = 0
    if not sample.count:
        return 0
    lower_ceiling(sample)
    if sort_keys(entries, sample.count) < 0:
        return -1
    for at in range(1, sample.count):
        if entries[at].key == entries[last].key:
            entries[last].weight += entries[at].weight
        else:
            last += 1
            entries[last] = entries[at]
    sample.count = min(last + 1, sample.size)
    if sample.count == sample.size:
        sample.ceiling = entries[sample.count - 1].key
    return 0


cdef inline int shrink(Sample* sample, Py_ssize_t size) noexcept nogil:
    """Lowers the size, and gives back the room."""
    cdef void* smaller
    sample.size = min(sample.size, size)
    free(sample.places)
    sample.places = NULL
    if settle(sample) < 0:
        return -1
    smaller = realloc(sample.entries, 2 * sample.size * sizeof(Sampled)) if sample.entries else NULL
    if smaller:
        sample.entries = <Sampled*>smaller
    return 0


cdef inline Py_ssize_t bytes_held(const Sample* sample) noexcept:
    cdef Py_ssize_t entries = 2 * sizeof(Sampled) if sample.entries else 0
    return sample.size * (entries + (4 * sizeof(uint16_t) if sample.places else 0))
