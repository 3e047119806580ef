# A histogram's bins and samples as stored bytes, with nothing lost. See docs/internals/architecture.md.
#
# The bins' ends and the sampled values make one rising list of keys, so a value that is both is
# stored once. The gaps between those keys need far fewer bits than the keys do.

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.math cimport fabs, rint
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from streamkpi.accumulators.keys cimport key_score, key_value, score_key, value_key
from streamkpi.accumulators.packing cimport (
    PACKED_BLOCK, Unread, most_packed, pack, read_half, read_word, take_byte, unpack, write_word,
)
from streamkpi.accumulators.runs cimport Bin, Run, new_run
from streamkpi.accumulators.samples cimport INVERSE, MULTIPLIER
from streamkpi.accumulators.sorting cimport Keyed, Sampled, sort_keys

cdef enum:
    HEADER_SIZE = 6  # the shift (u8), the layout (u8), and the number of keys (u32)
    PACKED = 3  # the layouts before this are format 1's
    MOST_DECIMALS = 12
    NOT_DECIMAL = 255
    FEWEST_KEYS_WITHOUT_GIL = 2048
    OF_SCORES = 64  # beside the decimals: which of the two maps gives the keys


cdef struct Contents:
    Run run
    Sampled* sampled[2]  # of each column, in any order. There are none at shift 0
    Py_ssize_t counts[2]


cdef inline bytes written(Contents contents, bint of_scores):
    """Equal contents give equal bytes. No other thread may change them meanwhile."""
    cdef Py_ssize_t most = 2 * contents.run.count + sampled_count(contents)
    # Three arrays of words to work in, and then room for the keys, marks, columns and weights.
    cdef uint64_t* words = <uint64_t*>malloc(24 * most + 4 * most_packed(most) + 32)
    cdef unsigned char* start = <unsigned char*>(words + 3 * most)
    cdef unsigned char* end = NULL
    try:
        if words and contents.run.count < FEWEST_KEYS_WITHOUT_GIL:
            end = write_all(contents, of_scores, words, most, start)
        elif words:
            with nogil:
                end = write_all(contents, of_scores, words, most, start)
        if end == NULL:
            raise MemoryError
        return PyBytes_FromStringAndSize(<char*>start, end - start)
    finally:
        free(words)


cdef inline int read_contents(Unread data, Contents* contents) except -1:
    """Raises ValueError if the data is unsound. Call `release` afterwards in any case."""
    memset(contents, 0, sizeof(Contents))
    if data.end - data.at < HEADER_SIZE:
        raise ValueError("the histogram is cut short")
    cdef int shift = data.at[0], layout = data.at[1]
    cdef Py_ssize_t count = read_half(data.at + 2)
    data.at += HEADER_SIZE
    if shift > 63 or layout > PACKED or count > PACKED_BLOCK * (data.end - data.at):
        raise ValueError("the histogram's header is unsound")
    contents.run = new_run(count, shift)
    cdef uint64_t* words = <uint64_t*>malloc(32 * count + 16)
    cdef int column
    cdef bint is_read
    try:
        if words == NULL or contents.run.bins == NULL:
            raise MemoryError
        for column in range(2 if shift else 0):
            contents.sampled[column] = <Sampled*>malloc((count + 1) * sizeof(Sampled))
            if contents.sampled[column] == NULL:
                raise MemoryError
        if layout != PACKED:
            is_read = read_format1(&data, contents.run, layout)
        elif count < FEWEST_KEYS_WITHOUT_GIL:
            is_read = not count or read_packed(&data, contents, words)
        else:
            with nogil:
                is_read = read_packed(&data, contents, words)
    finally:
        free(words)
    if not is_read or data.at != data.end:
        raise ValueError("the histogram's bins are unsound")
    return 0


cdef inline void release(Contents* contents) noexcept:
    free(contents.run.bins)
    free(contents.sampled[0])
    free(contents.sampled[1])


cdef inline Py_ssize_t sampled_count(Contents contents) noexcept nogil:
    return contents.counts[0] + contents.counts[1]


cdef inline unsigned char* write_all(
    Contents contents, bint of_scores, uint64_t* keys, Py_ssize_t most, unsigned char* out
) noexcept nogil:
    """Returns the end of what it wrote, or NULL when memory runs out."""
    cdef Run run = contents.run
    cdef uint64_t* numbers = keys + most
    cdef double* weights = <double*>(keys + 2 * most)
    cdef Py_ssize_t at, count = run.count, weighed = 0
    if not run.shift:
        for at in range(count):
            keys[at] = run.bins[at].lowest
    elif (count := gather(contents, keys, numbers, weights)) < 0:
        return NULL
    write_word(out, run.shift | PACKED << 8 | <uint64_t>count << 16)
    out += HEADER_SIZE
    if not count:
        return out
    if run.shift:
        out = pack(numbers, count, out)
        out = write_weights(weights, sampled_count(contents), numbers, out)
    out = write_keys(keys, count, of_scores, numbers, out)
    cdef const double* own
    for at in range(run.count):
        own = run.bins[at].weights
        numbers[at] = <int>(own[0] > 0) + 2 * <int>(own[1] > 0) - 1
        weights[weighed] = own[0]
        weighed += own[0] > 0
        weights[weighed] = own[1]
        weighed += own[1] > 0
    out = pack(numbers, run.count, out)
    return write_weights(weights, weighed, numbers, out)


cdef inline Py_ssize_t gather(
    Contents contents, uint64_t* keys, uint64_t* marks, double* weights
) noexcept nogil:
    """Lists the distinct keys, a bit for each sample that has the key, and the weights there."""
    cdef Py_ssize_t at, size = 0, count = 0, end = 0, ends = 2 * contents.run.count
    cdef Keyed* sampled = <Keyed*>malloc((sampled_count(contents) + 1) * sizeof(Keyed))
    cdef int column
    if sampled == NULL:
        return -1
    for column in range(2):
        for at in range(contents.counts[column]):
            sampled[size] = Keyed(contents.sampled[column][at].key * INVERSE, 2 * at + column)
            size += 1
    if sort_keys(sampled, size) < 0:
        free(sampled)
        return -1
    for at in range(size):
        weights[at] = contents.sampled[sampled[at].row & 1][sampled[at].row >> 1].weight
    sampled[size] = Keyed(UINT64_MAX, 0)
    memset(marks, 0, 8 * (ends + size))
    # The bins' ends are in order already, so the two lists are only interleaved.
    cdef const uint64_t* words = <const uint64_t*>contents.run.bins
    cdef uint64_t key, previous = 0
    cdef bint is_sampled
    at = 0
    while end < ends or at < size:
        key = words[2 * end - (end & 1)] if end < ends else UINT64_MAX
        is_sampled = sampled[at].key < key
        key = min(key, sampled[at].key)
        count += key != previous
        keys[count - 1] = previous = key
        marks[count - 1] |= <uint64_t>is_sampled << (sampled[at].row & 1)
        at += is_sampled
        end += 1 - is_sampled
    free(sampled)
    return count


cdef inline bint read_packed(Unread* data, Contents* contents, uint64_t* keys) noexcept nogil:
    cdef Run* run = &contents.run
    cdef Py_ssize_t at, count = run.count, weighed = 0
    cdef uint64_t* marks = keys + count
    cdef double* weights = <double*>(keys + 2 * count)
    cdef uint64_t columns, bits = 0
    if run.shift and not unpack(data, marks, count):
        return False
    for at in range(count if run.shift else 0):
        weighed += (marks[at] & 1) + (marks[at] >> 1 & 1)
        bits |= marks[at]
    if bits > 3 or (run.shift and not read_weights(data, weights, weighed)):
        return False
    if not read_keys(data, keys, count):
        return False
    if run.shift:
        take_samples(contents, keys, marks, weights)
    take_ends(run, keys)
    if not unpack(data, marks, run.count):
        return False
    weighed = 0
    for at in range(run.count):
        if marks[at] > 2:
            return False
        weighed += 1 + marks[at] // 2
    if not read_weights(data, weights, weighed):
        return False
    # Masks, not branches: which column a bin has cannot be predicted.
    cdef uint64_t[2] both
    for at in range(run.count):
        columns = marks[at] + 1
        memcpy(&both[0], weights, 8)
        memcpy(&both[1], weights + (columns & 1), 8)
        both[0] &= -(columns & 1)
        both[1] &= -(columns >> 1)
        memcpy(run.bins[at].weights, both, 16)
        weights += 1 + marks[at] // 2
    return True


cdef inline void take_samples(
    Contents* contents, const uint64_t* keys, const uint64_t* marks, const double* weights
) noexcept nogil:
    cdef Py_ssize_t at, first = 0, second = 0
    for at in range(contents.run.count):
        # An entry that is not marked is written over.
        contents.sampled[0][first] = Sampled(keys[at] * MULTIPLIER, weights[first + second])
        first += marks[at] & 1
        contents.sampled[1][second] = Sampled(keys[at] * MULTIPLIER, weights[first + second])
        second += marks[at] >> 1
    contents.counts[0], contents.counts[1] = first, second


cdef inline void take_ends(Run* run, const uint64_t* keys) noexcept nogil:
    """The run has room for a bin for each key. It is left with those that the keys make."""
    cdef Py_ssize_t at, last = 0
    cdef uint64_t lowest = keys[0], previous = keys[0]
    cdef bint is_new
    for at in range(run.count):
        is_new = (keys[at] ^ previous) >> run.shift != 0
        previous = keys[at]
        last += is_new
        lowest = previous if is_new else lowest
        run.bins[last].lowest, run.bins[last].highest = lowest, previous
    run.count = last + 1


cdef inline unsigned char* write_keys(
    const uint64_t* keys, Py_ssize_t count, bint of_scores, uint64_t* gaps, unsigned char* out
) noexcept nogil:
    """Values that were rounded, as in most logs, are stored as whole numbers of their last place."""
    cdef int decimals = 0
    cdef Py_ssize_t at
    while decimals <= MOST_DECIMALS and not are_decimal(keys, count, of_scores, decimals, gaps):
        decimals += 1
    if decimals > MOST_DECIMALS:
        memcpy(gaps, keys, 8 * count)
    out[0] = NOT_DECIMAL if decimals > MOST_DECIMALS else decimals + OF_SCORES * of_scores
    write_word(out + 1, gaps[0])
    for at in range(count - 1):
        gaps[at] = gaps[at + 1] - gaps[at]
    return pack(gaps, count - 1, out + 9)


cdef inline bint read_keys(Unread* data, uint64_t* keys, Py_ssize_t count) noexcept nogil:
    if data.end - data.at < 9:
        return False
    cdef int form = data.at[0]
    keys[0] = read_word(data.at + 1)
    data.at += 9
    if not unpack(data, keys + 1, count - 1):
        return False
    cdef bint is_rising = form == NOT_DECIMAL or form & ~OF_SCORES <= MOST_DECIMALS
    cdef double scale = 1 if form == NOT_DECIMAL else power_of_ten(form & ~OF_SCORES)
    cdef uint64_t number = 0, previous = 0, key
    cdef Py_ssize_t at
    for at in range(count):
        number += keys[at]
        key = number if form == NOT_DECIMAL else key_of(<int64_t>number / scale, form & OF_SCORES)
        is_rising &= key > previous
        keys[at] = previous = key
    return is_rising


cdef inline bint are_decimal(
    const uint64_t* keys, Py_ssize_t count, bint of_scores, int decimals, uint64_t* numbers
) noexcept nogil:
    """Whether `read_keys` would get every key back from `numbers`, which this fills in."""
    cdef double scaled, scale = power_of_ten(decimals)
    cdef Py_ssize_t at
    for at in range(count):
        scaled = rint(scale * (key_score(keys[at]) if of_scores else key_value(keys[at])))
        if not fabs(scaled) < 2.0 ** 50 or key_of(scaled / scale, of_scores) != keys[at]:
            return False
        numbers[at] = <uint64_t><int64_t>scaled
    return True


cdef inline uint64_t key_of(double value, bint of_scores) noexcept nogil:
    return score_key(value) if of_scores else value_key(value)


cdef inline double power_of_ten(int exponent) noexcept nogil:
    """Exactly, which `pow` does not promise."""
    cdef double power = 1
    for _ in range(exponent):
        power *= 10
    return power


cdef inline unsigned char* write_weights(
    const double* weights, Py_ssize_t count, uint64_t* numbers, unsigned char* out
) noexcept nogil:
    """They are above 0. Counts are stored less 1, so that a block of single events takes a byte."""
    cdef Py_ssize_t at = 0
    while at < count and weights[at] < 2.0 ** 53 and weights[at] == <int64_t>weights[at]:
        numbers[at] = <int64_t>weights[at] - 1
        at += 1
    out[0] = at == count
    if at < count:
        memcpy(numbers, weights, 8 * count)
    return pack(numbers, count, out + 1)


cdef inline bint read_weights(Unread* data, double* weights, Py_ssize_t count) noexcept nogil:
    """It also sets the weight after the last, which branch-free readers look at."""
    cdef uint64_t[PACKED_BLOCK] numbers
    cdef Py_ssize_t at, size
    cdef int are_counts
    cdef bint is_read = take_byte(data, &are_counts) and are_counts <= 1
    weights[count] = 0
    while is_read and count:
        size = min(count, PACKED_BLOCK)
        if not unpack(data, numbers, size):
            return False
        memcpy(weights, numbers, 8 * size)
        for at in range(size):
            weights[at] = <int64_t>(numbers[at] + 1) if are_counts else weights[at]
            is_read &= weights[at] > 0
        weights += size
        count -= size
    return is_read


cdef inline bint read_format1(Unread* data, Run run, int layout) noexcept nogil:
    """Each bin's keys, or one key at shift 0. Then each bin's weights, as u8, u32 or float64."""
    cdef int key_size = 16 if run.shift else 8, width = 4 * layout if layout else 1
    if data.end - data.at < run.count * (key_size + 2 * width):
        return False
    cdef const unsigned char* keys = data.at
    cdef const unsigned char* weights = keys + run.count * key_size
    data.at = weights + run.count * 2 * width
    cdef Py_ssize_t at
    cdef Bin* entry
    for at in range(run.count):
        entry = run.bins + at
        entry.lowest = read_word(keys + at * key_size)
        entry.highest = read_word(keys + (at + 1) * key_size - 8)
        entry.weights[0] = read_weight(weights + 2 * at * width, width)
        entry.weights[1] = read_weight(weights + (2 * at + 1) * width, width)
    return is_sound(run)


cdef inline bint is_sound(Run run) noexcept nogil:
    cdef Py_ssize_t at
    cdef const Bin* entry
    for at in range(run.count):
        entry = run.bins + at
        if not (
            0 < entry.lowest <= entry.highest
            and entry.lowest >> run.shift == entry.highest >> run.shift
            and (at == 0 or run.bins[at - 1].highest >> run.shift < entry.lowest >> run.shift)
            and entry.weights[0] >= 0
            and entry.weights[1] >= 0
            and entry.weights[0] + entry.weights[1] > 0
        ):
            return False
    return True


cdef inline double read_weight(const unsigned char* at, int width) noexcept nogil:
    cdef uint64_t word
    cdef double weight
    if width < 8:
        return at[0] if width == 1 else <int64_t>read_half(at)
    word = read_word(at)
    memcpy(&weight, &word, 8)
    return weight
