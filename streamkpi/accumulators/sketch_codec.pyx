"""A table of sketches as few bytes, with nothing lost. Equal tables give equal bytes.

The numbers of a histogram rise, so only the steps between them are stored. They are first made
whole: multiplied by a power of ten if they are short decimals, and else taken as their bits,
without the last ones that are 0 in all of them, as in those that were float32.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.math cimport copysign, fabs, isfinite
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from streamkpi.accumulators.bits cimport (
    MOST_BYTES, RECENT_BITS, Reader, Writer, bits_left, put, put_number, put_numbers, put_weights,
    take, take_number, take_numbers, take_weights, trailing_zeros,
)
from streamkpi.accumulators.dumps cimport is_sound
from streamkpi.accumulators.histogram cimport Histogram
from streamkpi.accumulators.keys cimport SIGN_BIT, key_score, score_key
from streamkpi.accumulators.runs cimport Run, new_run
from streamkpi.accumulators.sketch cimport FieldSketch, SketchTable, sorted_run

cdef enum:
    MOST_DIGITS = 15
    AS_BITS = 64  # a scale under this is a number of digits, and else this plus the bits dropped
    HEADER_BYTES = 256  # more than a sketch takes besides its text and its columns' items

cdef double[MOST_DIGITS + 1] POWERS = [10.0 ** digits for digits in range(MOST_DIGITS + 1)]
cdef double LARGEST_WHOLE = 2.0 ** 50


def dump_table(SketchTable table not None):
    cdef Encoder encoder = Encoder.__new__(Encoder)
    cdef FieldSketch sketch
    encoder.reserve(0)
    put_number(&encoder.out, len(table.sketches), 2)
    for field in sorted(table.sketches):
        sketch = table.sketches[field]
        encoder.text(field)
        encoder.numbers(sorted_run(sketch.numbers))
        encoder.categories(sketch.categories)
    return encoder.data[: encoder.out.at - encoder.data + (encoder.out.count > 0)]


def load_table(SketchTable table not None, bytes data not None):
    """Adds what `dump_table` gave. Raises ValueError if it is unsound."""
    cdef Decoder decoder = Decoder.__new__(Decoder)
    cdef FieldSketch sketch
    decoder.source = Reader(data, len(data), 0, &decoder.recent[0])
    for _ in range(decoder.count(2)):
        sketch = table.sketch(decoder.text())
        decoder.numbers(sketch.numbers)
        decoder.categories(sketch)
    if (decoder.source.at + 7) // 8 != len(data):
        raise ValueError("the sketches have the wrong length")


cdef class Coder:
    """Room for one column at a time."""

    cdef uint64_t[1 << RECENT_BITS] recent
    cdef double* floats
    cdef uint64_t* wholes
    cdef uint64_t* spare
    cdef Py_ssize_t room

    def __dealloc__(self):
        free(self.floats)

    cdef int make_room(self, Py_ssize_t count) except -1:
        if count > self.room:
            self.floats = <double*>grown(self.floats, 3 * 8 * count)
            self.wholes = <uint64_t*>self.floats + count
            self.spare, self.room = self.wholes + count, count
        return 0


@cython.final
cdef class Encoder(Coder):
    cdef Writer out
    cdef unsigned char* data
    cdef Py_ssize_t size

    def __dealloc__(self):
        free(self.data)

    cdef int reserve(self, Py_ssize_t more) except -1:
        cdef Py_ssize_t used = self.out.at - self.data
        if used + more + HEADER_BYTES > self.size:
            self.data = <unsigned char*>grown(self.data, 2 * used + more + HEADER_BYTES)
            self.size = 2 * used + more + HEADER_BYTES
            self.out.at, self.out.recent = self.data + used, self.recent
        return 0

    cdef int text(self, str text) except -1:
        cdef bytes encoded = text.encode("utf-8", "surrogatepass")
        cdef unsigned char byte
        self.reserve(len(encoded))
        put_number(&self.out, len(encoded), 3)
        for byte in encoded:
            put(&self.out, byte, 8)
        return 0

    cdef int numbers(self, Run run) except -1:
        cdef Py_ssize_t at, each = 2 if run.shift else 1
        cdef int column
        self.reserve(4 * MOST_BYTES * run.count)
        put_number(&self.out, run.count, 3)
        if not run.count:
            return 0
        self.make_room(each * run.count)
        put_number(&self.out, run.shift, 0)
        for at in range(run.count):
            self.floats[each * at] = key_score(run.bins[at].lowest)
            if run.shift:
                self.floats[2 * at + 1] = key_score(run.bins[at].highest)
        put(&self.out, make_whole(self.floats, each * run.count, self.wholes), 7)
        # The first in zigzag form, then the steps from bin to bin, and then those inside each.
        self.spare[0] = self.wholes[0] << 1 ^ -(self.wholes[0] >> 63)
        put_numbers(&self.out, self.spare, 1)
        for at in range(1, run.count):
            self.spare[at] = self.wholes[each * at] - self.wholes[each * at - 1]
        put_numbers(&self.out, self.spare + 1, run.count - 1)
        if run.shift:
            for at in range(run.count):
                self.spare[at] = self.wholes[2 * at + 1] - self.wholes[2 * at]
            put_numbers(&self.out, self.spare, run.count)
        for column in range(2):
            for at in range(run.count):
                self.floats[at] = run.bins[at].weights[column]
            put_weights(&self.out, self.floats, run.count, self.spare)
        return 0

    cdef int categories(self, dict categories) except -1:
        cdef Py_ssize_t at, count = len(categories)
        put_number(&self.out, count, 0)
        if not count:
            return 0
        cdef list names = sorted(categories)
        for name in names:
            self.text(name)
        self.reserve(2 * MOST_BYTES * count)
        self.make_room(count)
        for column in range(2):
            for at in range(count):
                self.floats[at] = categories[names[at]][column]
            put_weights(&self.out, self.floats, count, self.spare)
        return 0


@cython.final
cdef class Decoder(Coder):
    cdef Reader source

    cdef Py_ssize_t count(self, int order) except -1:
        """Of items that take a bit or more."""
        cdef uint64_t count = take_number(&self.source, order)
        if count > bits_left(&self.source):
            raise ValueError("the sketches are cut short")
        return count

    cdef str text(self):
        cdef Py_ssize_t at, length = self.count(3)
        cdef bytes encoded = PyBytes_FromStringAndSize(NULL, length)
        for at in range(length):
            PyBytes_AS_STRING(encoded)[at] = <char>take(&self.source, 8)
        return encoded.decode("utf-8", "surrogatepass")

    cdef int numbers(self, Histogram histogram) except -1:
        cdef uint64_t count = take_number(&self.source, 3), shift
        if not count:
            return 0
        shift = take_number(&self.source, 0)
        if count > <uint64_t>histogram.limit or shift > 63:
            raise ValueError("a sketch's header is unsound")
        cdef Histogram loaded = Histogram.__new__(Histogram, histogram.limit, True)
        loaded.run = new_run(count, shift)
        if loaded.run.bins == NULL:
            raise MemoryError
        self.fill(loaded.run)
        if not is_sound(loaded.run):
            raise ValueError("a sketch's bins are unsound")
        histogram.refuse_if_busy()
        if histogram.run.bins or histogram.table.slots != loaded.table.slots:
            histogram.merge(loaded)
        else:
            histogram.run, loaded.run = loaded.run, histogram.run
        return 0

    cdef int fill(self, Run run) except -1:
        cdef int column, scale = take(&self.source, 7)
        cdef Py_ssize_t at
        cdef uint64_t whole
        if MOST_DIGITS < scale < AS_BITS:
            raise ValueError("a sketch's scale is unsound")
        self.make_room(run.count)
        take_numbers(&self.source, &whole, 1)
        self.wholes[0], whole = whole >> 1 ^ -(whole & 1), 0
        take_numbers(&self.source, self.wholes + 1, run.count - 1)
        if run.shift:
            take_numbers(&self.source, self.spare, run.count)
        for at in range(run.count):
            whole += self.wholes[at]
            run.bins[at].lowest = run.bins[at].highest = key_of(whole, scale)
            if run.shift:
                whole += self.spare[at]
                run.bins[at].highest = key_of(whole, scale)
        for column in range(2):
            take_weights(&self.source, self.floats, run.count, self.spare)
            for at in range(run.count):
                run.bins[at].weights[column] = self.floats[at]
        return 0

    cdef int categories(self, FieldSketch sketch) except -1:
        cdef Py_ssize_t at, count = self.count(0)
        if not count:
            return 0
        cdef list names = [self.text() for _ in range(count)]
        self.make_room(2 * count)
        take_weights(&self.source, self.floats, count, self.spare)
        take_weights(&self.source, self.floats + count, count, self.spare)
        for at in range(count):
            sketch.add_category(names[at], self.floats[at], self.floats[count + at])
        return sketch.pool()


cdef void* grown(void* block, Py_ssize_t size) except NULL:
    cdef void* larger = realloc(block, size)
    if larger == NULL:
        raise MemoryError
    return larger


cdef inline bint is_decimal(double value, int digits, uint64_t* whole) noexcept:
    cdef double scaled = value * POWERS[digits]
    if not fabs(scaled) < LARGEST_WHOLE:
        return False
    whole[0] = <int64_t>(scaled + copysign(0.5, scaled))
    return <int64_t>whole[0] / POWERS[digits] == value


cdef int make_whole(const double* values, Py_ssize_t count, uint64_t* wholes) noexcept:
    """Signed whole numbers in the order of the values. Returns their scale."""
    cdef Py_ssize_t at = 0
    cdef int digits = 0, dropped
    cdef uint64_t word, sign, used = SIGN_BIT
    while at < count and digits <= MOST_DIGITS:
        if is_decimal(values[at], digits, wholes + at):
            at += 1
        else:
            at, digits = 0, digits + 1
    if at == count:
        return digits
    memcpy(wholes, values, 8 * count)
    for at in range(count):
        used |= wholes[at]
    dropped = trailing_zeros(used)
    for at in range(count):
        word, sign = (wholes[at] & ~SIGN_BIT) >> dropped, -(wholes[at] >> 63)
        wholes[at] = (word ^ sign) - sign
    return AS_BITS + dropped


cdef inline uint64_t key_of(uint64_t whole, int scale) noexcept:
    """0, which no value has, if it is not finite."""
    cdef uint64_t sign = -(whole >> 63)
    cdef double value
    if scale < AS_BITS:
        return score_key(<int64_t>whole / POWERS[scale])
    whole = ((whole ^ sign) - sign) << scale - AS_BITS | sign & SIGN_BIT
    memcpy(&value, &whole, 8)
    return score_key(value) if isfinite(value) else 0
