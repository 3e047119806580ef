# A run of bins as stored bytes: every bin's keys, and then every bin's weights. Likewise a sample.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from streamkpi.accumulators.runs cimport Bin, Run
from streamkpi.accumulators.sorting cimport Sampled


cdef inline Py_ssize_t keys_size(Run run) noexcept:
    """At shift 0 a bin has one value, and so one key."""
    return run.count * (16 if run.shift else 8)


cdef inline int narrowest_width(const double* weights, Py_ssize_t count, int stride) noexcept:
    """The bytes of the first of u8, u32 and float64 that holds weights `stride` bytes apart."""
    cdef Py_ssize_t at
    cdef double weight
    cdef int64_t bits = 0
    for at in range(count):
        weight = (<const double*>(<const char*>weights + at * stride))[0]
        if not weight < 2.0 ** 32 or weight != <int64_t>weight:
            return 8
        bits |= <int64_t>weight
    return 1 if bits < 256 else 4


cdef inline int width_of_run(Run run) noexcept:
    if not run.count:
        return 1
    cdef int first = narrowest_width(&run.bins.weights[0], run.count, sizeof(Bin))
    return max(first, narrowest_width(&run.bins.weights[1], run.count, sizeof(Bin)))


cdef inline void write_run(Run run, int width, unsigned char* keys) noexcept:
    cdef unsigned char* weights = keys + keys_size(run)
    cdef Py_ssize_t at
    cdef Bin entry
    for at in range(run.count):
        entry = run.bins[at]
        if run.shift:
            write_word(keys + 16 * at + 8, entry.highest)
        write_word(keys + at * (16 if run.shift else 8), entry.lowest)
        write_weight(weights + 2 * at * width, entry.weights[0], width)
        write_weight(weights + (2 * at + 1) * width, entry.weights[1], width)


cdef inline bint read_run(Run run, int width, const unsigned char* keys) noexcept:
    """Fills in the run's bins, and says whether they are sound."""
    cdef const unsigned char* weights = keys + keys_size(run)
    cdef Py_ssize_t at
    cdef uint64_t previous = 0
    cdef Bin* entry
    for at in range(run.count):
        entry = run.bins + at
        entry.lowest = read_word(keys + at * (16 if run.shift else 8))
        entry.highest = read_word(keys + 16 * at + 8) if run.shift else entry.lowest
        entry.weights[0] = read_weight(weights + 2 * at * width, width)
        entry.weights[1] = read_weight(weights + (2 * at + 1) * width, width)
        if not (
            0 < entry.lowest <= entry.highest
            and entry.lowest >> run.shift == entry.highest >> run.shift
            and (at == 0 or previous >> run.shift < entry.lowest >> run.shift)
            and entry.weights[0] >= 0
            and entry.weights[1] >= 0
            and entry.weights[0] + entry.weights[1] > 0
        ):
            return False
        previous = entry.highest
    return True


cdef inline void write_sample(
    const Sampled* entries, Py_ssize_t count, int width, unsigned char* hashes
) noexcept:
    cdef Py_ssize_t at
    for at in range(count):
        write_word(hashes + 8 * at, entries[at].key)
        write_weight(hashes + 8 * count + at * width, entries[at].weight, width)


cdef inline bint read_sample(
    Sampled* entries, Py_ssize_t count, int width, const unsigned char* hashes
) noexcept:
    """Fills in the entries, and says whether they are sound."""
    cdef Py_ssize_t at
    for at in range(count):
        entries[at].key = read_word(hashes + 8 * at)
        entries[at].weight = read_weight(hashes + 8 * count + at * width, width)
        if not (entries[at].key > (entries[at - 1].key if at else 0) and entries[at].weight > 0):
            return False
    return True


# Little-endian on any machine. Compilers make one move of each.

cdef inline void write_half(unsigned char* at, uint32_t half) noexcept:
    at[0], at[1], at[2], at[3] = half, half >> 8, half >> 16, half >> 24


cdef inline void write_word(unsigned char* at, uint64_t word) noexcept:
    write_half(at, <uint32_t>word)
    write_half(at + 4, <uint32_t>(word >> 32))


cdef inline void write_weight(unsigned char* at, double weight, int width) noexcept:
    cdef uint64_t word
    if width == 1:
        at[0] = <unsigned char>weight
    elif width == 4:
        write_half(at, <uint32_t>weight)
    else:
        memcpy(&word, &weight, 8)
        write_word(at, word)


cdef inline uint64_t read_half(const unsigned char* at) noexcept:
    return at[0] | <uint64_t>at[1] << 8 | <uint64_t>at[2] << 16 | <uint64_t>at[3] << 24


cdef inline uint64_t read_word(const unsigned char* at) noexcept:
    return read_half(at) | read_half(at + 4) << 32


cdef inline double read_weight(const unsigned char* at, int width) noexcept:
    cdef uint64_t word
    cdef double weight
    if width < 8:
        return at[0] if width == 1 else <int64_t>read_half(at)
    word = read_word(at)
    memcpy(&weight, &word, 8)
    return weight
