# Loops over a chunk of rows that the compiler turns into vector instructions. Each does the same
# operations in the same order at any vector width, so the processor changes no result.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

# A function that returns `vectorized` is compiled for each instruction set, and the loader picks one.
cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
    #define KPI_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default"), flatten))
    #else
    #define KPI_VECTORIZED
    #endif
    """
    ctypedef void vectorized "KPI_VECTORIZED void"

cdef enum:
    CHUNK = 256


cdef inline double total(double* terms) noexcept nogil:
    """The pairwise sum of a chunk, which it overwrites."""
    return sum_of(terms, CHUNK)


cdef inline double sum_of(double* terms, Py_ssize_t count) noexcept nogil:
    """As `total`, for any power of two."""
    cdef Py_ssize_t at
    while count > 1:
        count >>= 1
        for at in range(count):
            terms[at] += terms[count + at]
    return terms[0]


cdef inline double greatest(double* values) noexcept nogil:
    """Of a chunk without NaN, which it overwrites."""
    cdef Py_ssize_t at, count = CHUNK
    while count > 1:
        count >>= 1
        for at in range(count):
            values[at] = max(values[at], values[count + at])
    return values[0]


cdef inline double vector_log(double value) noexcept nogil:
    """The logarithm of a normal, positive value, within 3 ulps. It has no branch and no table."""
    cdef uint64_t bits, exponent
    cdef double mantissa, power
    memcpy(&bits, &value, 8)
    # value = 2 ** power * mantissa, with the mantissa between the square roots of 1/2 and 2.
    exponent = (bits + (0x3FF0000000000000ULL - 0x3FE6A09E667F3BCDULL)) >> 52
    bits -= (exponent - 1023) << 52
    exponent |= 0x4330000000000000ULL  # as a double, 2 ** 52 plus the exponent
    memcpy(&mantissa, &bits, 8)
    memcpy(&power, &exponent, 8)
    power -= 4503599627370496.0 + 1023
    # log(mantissa) = 2 * atanh(ratio), whose series is done after ten terms.
    cdef double ratio = (mantissa - 1) / (mantissa + 1)
    cdef double square = ratio * ratio
    cdef double fourth = square * square
    cdef double odd = 1.0 / 3 + fourth * (1.0 / 7 + fourth * (1.0 / 11 + fourth * (1.0 / 15 + fourth * (1.0 / 19))))
    cdef double even = 1.0 / 5 + fourth * (1.0 / 9 + fourth * (1.0 / 13 + fourth * (1.0 / 17)))
    cdef double result = power * 0.6931471805599453 + 2 * (ratio + ratio * (square * odd + fourth * even))
    return result if value < INFINITY else value
