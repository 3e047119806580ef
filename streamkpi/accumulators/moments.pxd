# Weighted variance that survives a mean far from zero.

from streamkpi.accumulators.sums cimport Sum, exact_sum, plus, times, value_of


cdef struct Moments:
    double origin  # the first value: a constant stream then has a variance of exactly 0
    Sum weight
    Sum first
    Sum second


cdef inline void add_moment(Moments* moments, double value, double weight) noexcept nogil:
    if moments.weight.high == 0:
        moments.origin = value
    cdef Sum offset = exact_sum(value, -moments.origin)
    cdef Sum weighted = offset if weight == 1 else times(offset, Sum(weight, 0))
    moments.weight = plus(moments.weight, Sum(weight, 0))
    moments.first = plus(moments.first, weighted)
    moments.second = plus(moments.second, times(weighted, offset))


cdef inline void merge_moments(Moments* moments, Moments other) noexcept nogil:
    if other.weight.high == 0:
        return
    if moments.weight.high == 0:
        moments.origin = other.origin
    cdef Sum shift = exact_sum(other.origin, -moments.origin)
    cdef Sum first = plus(other.first, times(other.weight, shift))
    cdef Sum second = plus(other.second, times(shift, plus(other.first, first)))
    moments.weight = plus(moments.weight, other.weight)
    moments.first = plus(moments.first, first)
    moments.second = plus(moments.second, second)


cdef inline double squared_deviations(Moments moments) noexcept nogil:
    """The weighted sum of squared distances from the mean."""
    if moments.weight.high == 0:
        return 0
    # With m near the mean, the sum is second - m * first - m * (first - m * weight).
    cdef Sum minus_mean = Sum(-value_of(moments.first) / value_of(moments.weight), 0)
    cdef Sum residue = plus(moments.first, times(minus_mean, moments.weight))
    return value_of(plus(moments.second, times(minus_mean, plus(moments.first, residue))))
