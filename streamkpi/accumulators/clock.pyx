"""Moves one partition's clock over its records' times. `PartitionClock` describes the state."""

from libc.stdint cimport int64_t

cdef int64_t MINUTE = 60_000_000
cdef int64_t HOUR = 60 * MINUTE
cdef int64_t LEAST_STEP = 15 * MINUTE  # well under the least difference between two time zones
cdef int64_t LIVE = 5 * MINUTE
cdef int64_t MOST_VOTES = 1000
cdef int64_t FAR = 30  # gaps: a record that is less far ahead is only out of order

CLOCK_SKEW = LIVE

cdef enum Trust:
    BY_RECORDS
    BY_WALL_CLOCK  # the last jump was taken because it led to the present
    WARY  # such a jump has proved wrong


cdef struct Clock:
    int64_t reached, previous, peak, pace, first, seen, read_at
    int64_t landed, backing, trust
    int64_t votes, run_size, run_start, candidate, lead
    int64_t dissent, dissent_start, retreats


cdef struct Setting:
    int64_t no_time, now, step


def advance(
    Clock clock,
    const int64_t[::1] times,
    int64_t window,
    int64_t now,
    int64_t no_time,
    int64_t[:, ::1] out,
):
    """Returns the new state. For each record, `out` gets the time reached before it, the same if
    that was settled, and the number of earlier records that it shows to be strays.
    """
    cdef Setting at = Setting(no_time, now, 0)
    cdef int64_t time, gap, least_step = min(window, LEAST_STEP)
    cdef Py_ssize_t row
    with nogil:
        for row in range(times.shape[0]):
            time = times[row]
            out[0, row] = clock.reached
            out[1, row] = clock.reached if _is_settled(&clock, &at) else no_time
            out[2, row] = 0
            if time == no_time:
                continue
            if clock.reached == no_time:
                _land(&clock, time, 1)
                clock.first, clock.pace = time, least_step // 3 + 1
            else:
                at.step = max(least_step, 3 * clock.pace)
                if time - clock.reached > at.step or _is_thin_lead(&clock, time, &at):
                    _take_ahead(&clock, time, &at)
                else:
                    out[2, row] = _take_other(&clock, time, &at)
                # It follows the median gap, which a few strays do not move.
                gap = _distance(time, clock.previous)
                clock.pace = min(max(gap, clock.pace * 2 // 3), clock.pace * 3 // 2 + 1000)
            clock.previous, clock.read_at = time, now
            clock.seen += 1
    return clock


cdef inline int64_t _distance(int64_t one, int64_t other) noexcept nogil:
    return max(one, other) - min(one, other)


cdef inline bint _is_settled(Clock* clock, Setting* at) noexcept nogil:
    return clock.reached != at.no_time and clock.reached - clock.landed >= HOUR


cdef inline bint _leads_to_future(Clock* clock, int64_t time, Setting* at) noexcept nogil:
    return time - at.now > LIVE and clock.reached - at.now <= LIVE


cdef inline bint _is_thin_lead(Clock* clock, int64_t time, Setting* at) noexcept nogil:
    """A lot from a host that is an hour ahead starts at the present, and goes on in small steps."""
    return _leads_to_future(clock, time, at) and _records_in(clock, time - clock.reached) > 3


cdef inline void _land(Clock* clock, int64_t time, int64_t backing) noexcept nogil:
    clock.landed, clock.reached, clock.backing = time, time, backing
    clock.votes = clock.run_size = clock.dissent = 0


cdef void _take_ahead(Clock* clock, int64_t time, Setting* at) noexcept nogil:
    cdef bint is_future = time - at.now > LIVE
    cdef int64_t needed, jump
    if clock.trust != WARY and _distance(time, at.now) <= LIVE:
        _land(clock, time, 1)
        clock.trust = BY_WALL_CLOCK
        return
    _vote(clock, time, at.step)
    jump = clock.run_start - clock.reached
    needed = _votes_needed(clock, jump)
    if _leads_to_future(clock, time, at):
        needed *= 10
        # The stream itself would come about as densely as before.
        if clock.votes < _records_in(clock, clock.candidate - clock.run_start) // 3:
            return
    if _votes_needed(clock, time - clock.reached) <= 3 and not is_future:
        clock.peak = max(clock.peak, time)
    if clock.votes >= needed or (clock.votes >= 5 and clock.candidate - clock.run_start > jump // 2):
        _land(clock, clock.candidate, clock.votes)
        clock.trust = BY_RECORDS
        if needed == 2 and _distance(jump, time - clock.previous) < jump // 2:
            clock.pace = jump  # the stream is that sparse
        if time - clock.reached > max(at.step, 3 * clock.pace):
            _vote(clock, time, at.step)
        else:
            clock.reached = max(clock.reached, time)


cdef inline void _vote(Clock* clock, int64_t time, int64_t step) noexcept nogil:
    """The candidate follows the run from below, so that a stray inside the run does not lift it."""
    cdef int64_t jump
    if not clock.votes:
        clock.candidate = clock.run_start = time
    elif time - clock.candidate <= step:
        clock.candidate = time
    elif time - clock.previous > step or clock.previous - clock.candidate <= step:
        # In a sparse stream, each record confirms the last.
        clock.candidate = max(clock.candidate, clock.previous)
    clock.run_start = min(clock.run_start, time)
    clock.votes += 1
    jump = time - clock.reached
    clock.run_size += jump > FAR * clock.pace and _records_in(clock, jump) > FAR


cdef inline int64_t _records_in(Clock* clock, int64_t span) noexcept nogil:
    """How many the partition gives in so long a time, but no more than it has given."""
    return <int64_t> (clock.seen * (<double> span / max(clock.reached - clock.first, span, 1)))


cdef inline int64_t _votes_needed(Clock* clock, int64_t jump) noexcept nogil:
    return min(2 + (_records_in(clock, jump) + 6) // 10, MOST_VOTES)


cdef inline int64_t _take_other(Clock* clock, int64_t time, Setting* at) noexcept nogil:
    cdef bint is_behind = clock.reached - time > at.step
    cdef int64_t strays = 0
    if clock.votes:
        clock.votes -= 1
        if not clock.votes:
            if not is_behind and clock.run_size:
                strays, clock.lead = clock.run_size, clock.candidate - clock.reached
            clock.run_size = 0
    # A log that is sorted from new to old falls behind too, but without a break.
    if is_behind and (clock.dissent or clock.previous - time > at.step):
        return _dissent(clock, time, at)
    clock.reached = max(clock.reached, time)
    clock.backing += not clock.dissent
    clock.dissent = max(clock.dissent - 1, 0)
    return strays


cdef int64_t _dissent(Clock* clock, int64_t time, Setting* at) noexcept nogil:
    """Takes a jump back, if the stream carries on behind it. Returns the records that made it."""
    cdef int64_t strays, needed = 10 * clock.backing - 9
    if clock.reached - at.now > LIVE and time - at.now <= LIVE:
        needed = min(needed, MOST_VOTES)
    elif _is_settled(clock, at):
        return 0
    if not clock.dissent:
        clock.dissent_start = time
    clock.dissent += 1
    if clock.dissent < needed or time <= clock.dissent_start:
        return 0
    if not 0 <= time - clock.previous <= at.step:
        return 0
    strays = clock.backing if clock.reached - time > FAR * clock.pace else 0
    clock.lead, clock.peak, clock.first = clock.reached - time, time, min(clock.first, time)
    clock.trust = BY_RECORDS if clock.trust == BY_RECORDS else WARY
    clock.retreats += 1
    _land(clock, time, clock.dissent)
    return strays
