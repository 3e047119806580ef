"""Shiryaev-Roberts bets against "nothing has changed", settled one event at a time."""

from libc.math cimport NAN, fabs
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memmove, memset

from streamkpi.accumulators.accumulator cimport LARGEST, plain_number
from streamkpi.accumulators.keys cimport value_key

import numpy as np

cdef enum:
    ERROR_BETS = 6
    LOSS_BETS = 12
    SCORE_BETS = 24
    CELLS = 26
    SLOTS = 1024  # each narrower than any cell
    SAMPLE = 1023
    BINS = 32  # a power of two
    CROWDED = 6  # no bin expects over 8% of the events, so none gets a sixth by chance

# The places in the sorted sample that become edges: 1024 Φ(z), for z from -3 to 3 by 0.2.
cdef int[BINS] PLACES = [
    1, 3, 5, 8, 14, 23, 37, 56, 83, 118, 162, 217, 281, 353, 431, 512,
    593, 671, 743, 807, 862, 906, 941, 968, 987, 1001, 1010, 1016, 1019, 1021, 1023, 1024,
]
cdef frozenset NUMPY_NUMBERS = frozenset([np.dtype(code).type for code in "?bBhHiIlLqQef"])


# The order of the fields in these three structs is part of the stored format.
cdef struct Value:
    uint64_t key
    uint64_t tiebreak


cdef struct Ranks:
    uint64_t events
    int64_t[BINS] counts  # of the ranks that each bin spans
    int64_t[BINS] tree  # the same, as a Fenwick tree
    Value[BINS - 1] edges
    Value[SAMPLE] sample  # the first values, in order


cdef struct Purse:
    uint64_t random
    uint64_t drift
    uint64_t varied
    double first
    double events
    double errors
    double[SCORE_BETS] wealth


cdef class Bets:
    """Subclasses supply `_read_value`, which reads or refuses what the fast path does not know."""

    cdef Purse purse
    cdef Ranks ranks
    cdef bint ranked
    cdef int count
    cdef double stake
    cdef double[SCORE_BETS] warning_weights
    cdef double[ERROR_BETS] odds
    cdef double[CELLS] tops
    cdef uint8_t[SLOTS + 1] cell_at
    cdef double[CELLS][SCORE_BETS] payouts

    def update(self, x):
        """Takes one event, and sets `drift_detected` and `warning_detected`.

        Raises InvalidEvent, and changes nothing, if the value does not fit the kind.
        """
        cdef double value = quick_number(x)
        if not (fabs(value) <= LARGEST if self.ranked else (value == 0) | (value == 1)):
            value = self._read_value(x)
        step(self, value)

    @property
    def drift_detected(self):
        """Whether the last event raised an alarm. The next one starts a new baseline."""
        return self.purse.drift != 0

    @property
    def warning_detected(self):
        """Whether an alarm may be on its way. False on the event that raises it."""
        cdef double weighted = 0, rate = error_rate(&self.purse)
        cdef int bet
        for bet in range(self.count):
            weighted += self.warning_weights[bet] * self.purse.wealth[bet]
        # A bet on errors swings less where they are rare.
        return weighted * (1 if self.ranked else rate * (1 - rate)) >= self.count

    def _bet_on_errors(self, odds):
        """Each bet is that the odds of an error have grown by one of these factors."""
        self.odds = odds
        self.ranked, self.count = False, ERROR_BETS

    def _bet_on_ranks(self, cuts, const double[:, ::1] payouts not None):
        """`cuts` divide the ranks into cells, and `payouts` has a row for each cell."""
        cdef int cell, slot, count = payouts.shape[1]
        if payouts.shape[0] != CELLS or count not in (LOSS_BETS, SCORE_BETS):
            raise ValueError("the payouts have the wrong shape")
        self.tops = [*cuts, float("inf")]
        for cell in range(CELLS):
            memcpy(self.payouts[cell], &payouts[cell, 0], count * sizeof(double))
        cell = 0
        for slot in range(SLOTS + 1):
            cell += slot > self.tops[cell] * SLOTS
            self.cell_at[slot] = cell
        self.ranked, self.count = True, count

    def _start(self, double stake, warning_weights, uint64_t seed):
        cdef int bet
        for bet in range(self.count):
            self.warning_weights[bet] = warning_weights[bet]
        self.stake, self.purse.random = stake, seed
        restart(self)

    def _wealth(self):
        return [self.purse.wealth[bet] for bet in range(self.count)]

    def dump(self):
        return (
            (<char*>&self.purse)[:sizeof(Purse)],
            (<char*>&self.ranks)[:sizeof(Ranks) * self.ranked],
        )

    def _load(self, bytes purse not None, bytes ranks not None):
        if <size_t>len(purse) != sizeof(Purse) or <size_t>len(ranks) != sizeof(Ranks) * self.ranked:
            raise ValueError("these bytes are damaged: the state has the wrong length")
        memcpy(&self.purse, <const char*>purse, len(purse))
        memcpy(&self.ranks, <const char*>ranks, len(ranks))


cdef inline double quick_number(object value) except? -1:
    if type(value) is bool:
        return value is True
    cdef double number = plain_number(value)
    if number == number:
        return number
    return float(value) if type(value) in NUMPY_NUMBERS else NAN


cdef inline void step(Bets self, double value) noexcept:
    cdef Purse* purse = &self.purse
    cdef double[ERROR_BETS] payouts
    cdef double rate, rank, wealth
    cdef int bet, cell
    if purse.events == 0:
        purse.first = value
    purse.varied |= value != purse.first
    purse.drift = False
    if self.ranked:
        rank = next_rank(&self.ranks, value_key(value), next_random(&purse.random))
        cell = self.cell_at[min(<size_t><int>(rank * SLOTS), <size_t>SLOTS)]  # even if forged
        cell += rank > self.tops[cell]
        # A constant count lets the compiler unroll the loops.
        if self.count == LOSS_BETS:
            wealth = settle(self, self.payouts[cell], LOSS_BETS)
        else:
            wealth = settle(self, self.payouts[cell], SCORE_BETS)
    else:
        rate = error_rate(purse)
        for bet in range(ERROR_BETS):
            payouts[bet] = (1 + value * (self.odds[bet] - 1)) / (1 + rate * (self.odds[bet] - 1))
        # The stakes alone can carry the wealth over the line, but only an error may raise an alarm.
        wealth = settle(self, payouts, ERROR_BETS) * value
        purse.errors += value
    purse.events += 1
    if wealth >= self.count:
        restart(self)
        purse.drift = True


cdef inline double settle(Bets self, const double* payouts, int count) noexcept:
    """Pays every bet, and returns the total wealth."""
    if not self.purse.varied:
        return 0  # sitting out can only put an alarm off, and it keeps a constant stream quiet
    cdef double* wealth = self.purse.wealth
    cdef double stake = self.stake
    cdef double[SCORE_BETS] paid
    cdef int bet
    memcpy(paid, payouts, count * sizeof(double))  # a copy cannot alias, so the loop is vectorised
    for bet in range(count):
        wealth[bet] = (wealth[bet] + stake) * paid[bet]
    # Three sums, which do not wait for each other.
    cdef double first = wealth[0], second = wealth[1], third = wealth[2]
    for bet in range(3, count, 3):
        first += wealth[bet]
        second += wealth[bet + 1]
        third += wealth[bet + 2]
    return first + second + third


cdef inline double error_rate(const Purse* purse) noexcept:
    return (purse.errors + 1) / (purse.events + 2)


cdef void restart(Bets self) noexcept:
    cdef uint64_t random = self.purse.random
    memset(&self.purse, 0, sizeof(Purse))
    self.purse.random = random
    self.ranks.events = 0


cdef inline double next_rank(Ranks* ranks, uint64_t key, uint64_t random) noexcept:
    """The value's rank among all so far, in [0, 1], drawn at random from those that its bin spans.

    Independent events give independent, uniform ranks, whatever their distribution.
    """
    cdef Value value = Value(key, random >> 32)
    cdef double within = <double><int64_t>(random & 0xFFFFFFFFU) / 4294967296.0
    cdef double share = 1 / (<int64_t>ranks.events + 1.0)
    if ranks.events < SAMPLE:
        return (add_to_sample(ranks, value) + within) * share
    cdef int64_t at = 0, below = 0, stride = BINS // 2, node, right
    while stride:
        node = at + stride - 1
        # Masks, not branches: the way down cannot be predicted.
        right = -<int64_t>precedes(ranks.edges[node], value)
        at += stride & right
        below += ranks.tree[node] & right
        ranks.tree[node] += 1 + right
        stride >>= 1
    cdef int64_t own = ranks.counts[at]
    ranks.counts[at] += 1
    ranks.events += 1
    if own * CROWDED > <int64_t>ranks.events:
        # The values have left the edges behind, as falling losses do, and a rise would be unseen.
        ranks.events = 0
    return (below + within * own) * share


cdef inline bint precedes(Value one, Value other) noexcept:
    return one.key < other.key + (one.tiebreak < other.tiebreak)


cdef int64_t add_to_sample(Ranks* ranks, Value value) noexcept:
    """Returns how many values precede this one."""
    cdef int64_t low = 0, high = ranks.events, middle
    while low < high:
        middle = (low + high) // 2
        if precedes(ranks.sample[middle], value):
            low = middle + 1
        else:
            high = middle
    memmove(&ranks.sample[low + 1], &ranks.sample[low], (ranks.events - low) * sizeof(Value))
    ranks.sample[low] = value
    ranks.events += 1
    if ranks.events == SAMPLE:
        lay_bins(ranks)
    return low


cdef void lay_bins(Ranks* ranks) noexcept:
    cdef int at, start
    for at in range(BINS):
        start = at & (at + 1)  # the first bin under this node of the tree
        ranks.counts[at] = PLACES[at] - (PLACES[at - 1] if at else 0)
        ranks.tree[at] = PLACES[at] - (PLACES[start - 1] if start else 0)
    for at in range(BINS - 1):
        ranks.edges[at] = ranks.sample[PLACES[at] - 1]


cdef inline uint64_t next_random(uint64_t* state) noexcept:
    """SplitMix64."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t bits = state[0]
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)
