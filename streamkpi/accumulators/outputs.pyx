"""Sums a model's outputs, which need no label."""

from libc.math cimport isnan
from libc.stdint cimport int8_t


def sum_outputs(const double[:] numbers, const int8_t[:] decisions, double threshold):
    """The positives, the numbers that are not NaN, and their total. Either column may be None.

    A decision is 1 or 0. Where it is negative, the number and the threshold decide.
    """
    cdef Py_ssize_t at, positives = 0, count = 0
    cdef double total = 0
    cdef bint has_decisions = decisions is not None
    for at in range(decisions.shape[0] if has_decisions else 0):
        positives += decisions[at] == 1
    for at in range(0 if numbers is None else numbers.shape[0]):
        if not isnan(numbers[at]):
            count += 1
            total += numbers[at]
            positives += (numbers[at] >= threshold) & (not has_decisions or decisions[at] < 0)
    return positives, count, total
