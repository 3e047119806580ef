# Sums that keep their rounding error, so that neither length nor order shows in the result.

from libc.math cimport fma, isfinite


cdef struct Sum:
    double high
    double low  # what rounding has taken from `high`


cdef inline Sum exact_sum(double a, double b) noexcept nogil:
    cdef double high = a + b
    cdef double b_part = high - a
    return Sum(high, (a - (high - b_part)) + (b - b_part))


cdef inline Sum exact_product(double a, double b) noexcept nogil:
    cdef double high = a * b
    return Sum(high, fma(a, b, -high))


cdef inline void add(Sum* total, double term) noexcept nogil:
    cdef Sum step = exact_sum(total.high, term)
    total.high = step.high
    total.low += step.low


cdef inline Sum plus(Sum a, Sum b) noexcept nogil:
    """Double-double addition: about 32 significant digits."""
    cdef Sum step = exact_sum(a.high, b.high)
    if not isfinite(step.high):
        return Sum(step.high, 0)
    return exact_sum(step.high, step.low + a.low + b.low)


cdef inline Sum times(Sum a, Sum b) noexcept nogil:
    cdef Sum step = exact_product(a.high, b.high)
    return Sum(step.high, step.low + a.high * b.low + a.low * b.high)


cdef inline double value_of(Sum total) noexcept nogil:
    # After an overflow `low` is NaN, and infinity is the truer answer.
    return total.high + total.low if isfinite(total.high) else total.high


cdef inline double remainder(Sum whole, Sum part) noexcept nogil:
    """What is left of the whole, and exactly 0 where that is only rounding."""
    cdef double rest = value_of(plus(whole, Sum(-part.high, -part.low)))
    return rest if rest > 1e-20 * whole.high else 0
