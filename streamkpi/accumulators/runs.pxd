# A run is an array of a histogram's bins, by rising value.

from libc.stdint cimport uint64_t
from libc.stdlib cimport malloc, realloc
from libc.string cimport memcpy, memset

from streamkpi.accumulators.sorting cimport bit_length


cdef struct Bin:
    uint64_t lowest  # the keys of the least and greatest value seen here
    uint64_t highest  # 0 in an empty slot
    double[2] weights


cdef struct Run:
    Bin* bins  # its owner frees them; NULL once memory has run out
    Py_ssize_t count
    int shift  # a bin holds the keys that agree in key >> shift


cdef inline Run new_run(Py_ssize_t count, int shift) noexcept nogil:
    return Run(<Bin*>malloc(max(count, 1) * sizeof(Bin)), count, shift)


cdef inline void add_bin(Bin* target, const Bin* more) noexcept nogil:
    target.lowest = min(target.lowest, more.lowest)
    target.highest = max(target.highest, more.highest)
    target.weights[0] += more.weights[0]
    target.weights[1] += more.weights[1]


cdef inline Run interleaved(Run first, Run second) noexcept nogil:
    """A new run with the entries of both, which is still to be settled."""
    cdef Run both = new_run(first.count + second.count, max(first.shift, second.shift))
    cdef Py_ssize_t left = 0, right = 0
    cdef bint is_left
    if both.bins == NULL:
        return both
    while left < first.count and right < second.count:
        is_left = first.bins[left].lowest <= second.bins[right].lowest
        both.bins[left + right] = (first.bins + left if is_left else second.bins + right)[0]
        left += is_left
        right += 1 - is_left
    if left < first.count:
        memcpy(both.bins + left + right, first.bins + left, (first.count - left) * sizeof(Bin))
    elif right < second.count:
        memcpy(both.bins + left + right, second.bins + right, (second.count - right) * sizeof(Bin))
    return both


cdef inline Run joined(Run run) noexcept nogil:
    """Joins, in place, the entries that share a bin."""
    cdef Py_ssize_t at, last = 0
    if run.bins == NULL or not run.count:
        return run
    for at in range(1, run.count):
        if (run.bins[at].lowest ^ run.bins[last].lowest) >> run.shift:
            last += 1
            run.bins[last] = run.bins[at]
        else:
            add_bin(&run.bins[last], &run.bins[at])
    cdef Bin* smaller = <Bin*>realloc(run.bins, (last + 1) * sizeof(Bin))
    if smaller:
        run.bins = smaller
    run.count = last + 1
    return run


cdef inline int least_shift(Run run, Py_ssize_t limit) noexcept nogil:
    cdef Py_ssize_t[65] paired  # the neighbours that each shift is the first to put in one bin
    cdef Py_ssize_t at, bins = run.count
    cdef int shift
    memset(paired, 0, sizeof(paired))
    for at in range(1, run.count):
        paired[bit_length(run.bins[at].lowest ^ run.bins[at - 1].lowest)] += 1
    for shift in range(63):
        bins -= paired[shift]
        if shift >= run.shift and bins <= limit:
            return shift
    return 63
