"""While a loss alert is open, tells when the loss gets much worse still.

The present loss is the mean of the last half day. It is compared with the worst of the recent past,
since an open alert shows that the baseline no longer describes the stream.
"""

import math
from typing import NamedTuple

import msgspec

from streamkpi.alerts.control_limits import ControlLimits
from streamkpi.alerts.cusum import Level
from streamkpi.times import DAY

_FEWEST_WINDOWS = 4
_MOST_BLOCKS = 12
_SAMPLES_A_SPAN = 4
_MANY_EVENTS = 100
_PERCENTILE = 0.98
_CREEP = 2  # the usual loss may creep up to this multiple of the worst that an alert reported
_STREAK = 3  # windows in a row, so that no wild value is a surge


class SurgeTerms(NamedTuple):
    """Lengths are in windows that have events."""

    span: int
    block: int  # the span moves by blocks, so that short windows take no more state
    sampled_every: int
    memory: int
    is_zero_one: bool

    @classmethod
    def of(cls, window: int, baseline: int, *, is_zero_one: bool) -> "SurgeTerms":
        span = max(-(-DAY // 2 // window), _FEWEST_WINDOWS)
        block, every = -(-span // _MOST_BLOCKS), span // _SAMPLES_A_SPAN
        return cls(span, block, every, baseline // window, is_zero_one)

    def line(self, loss: float) -> float:
        """The loss that counts as much worse: double, or for an error rate at most halfway to 1."""
        return min(2 * loss, (1 + loss) / 2) if self.is_zero_one else 2 * loss


class Plateau(msgspec.Struct, array_like=True):
    """The loss that an open alert has reported."""

    slot: int
    level: float
    before: float = 0  # for a surge: the worst that was usual until then
    age: int = 0
    calm: int = 0  # for how many windows the loss has been back near `before`
    calm_since: int = 0


class Surges(msgspec.Struct, array_like=True):
    blocks: list[Level] = []
    history: list[float] = []  # the present, as it was every so many windows
    windows: int = 0
    streak: Level = Level()  # the last windows that were each well above the usual
    latest: list[Level] = []  # the last few windows
    plateaus: list[Plateau] = []  # of the first alert, and then of each open surge
    worst_told: float = 0  # the highest loss reported since the first alert opened

    @property
    def present(self) -> Level:
        return _pooled(self.blocks)

    def add(self, terms: SurgeTerms, events: float, mean: float, floor: float) -> None:
        """`floor` is the least loss that counts as usual."""
        is_full = not self.blocks or self.blocks[-1].windows >= terms.block
        self.blocks.append((Level() if is_full else self.blocks.pop()).plus(events, mean))
        del self.blocks[: -(terms.span // terms.block)]
        self.latest = [*self.latest[1 - _STREAK :], Level(1, events, mean)]
        self.windows += 1
        for plateau in self.plateaus:
            plateau.age += 1
            plateau.level = max(plateau.level, self._shown_by(terms, plateau))
            self.worst_told = max(self.worst_told, plateau.level)
        usual = self.usual(terms, floor)
        is_high = mean > (usual + terms.line(usual)) / 2
        self.streak = self.streak.plus(events, mean) if is_high else Level()
        if self.windows % terms.sampled_every == 0:
            # Capped, or one incident would hide every other for a baseline's length.
            cap = self.plateaus[1].before if self.plateaus[1:] else terms.line(usual)
            self.history.append(float(f"{min(self.present.mean, cap):.4g}"))
            del self.history[: -(terms.memory // terms.sampled_every + _SAMPLES_A_SPAN)]

    def _shown_by(self, terms: SurgeTerms, plateau: Plateau) -> float:
        """The loss just after an alert opened, which shows the whole of its rise. Later, 0."""
        if plateau.before:  # a surge takes a span to show whole
            return self.present.mean if plateau.age <= terms.span else 0
        # A step may have begun inside the window that opened the alert. The next has all of it.
        if (last := self.latest[-1]).events >= _MANY_EVENTS:
            return last.mean if plateau.age == 1 else 0
        return _pooled(self.latest).mean if plateau.age <= _STREAK else 0

    def usual(self, terms: SurgeTerms, floor: float) -> float:
        """The worst of the recent past, and of what the open alerts have reported."""
        past = sorted(self.history[:-_SAMPLES_A_SPAN])
        worst = past[round(_PERCENTILE * (len(past) - 1))] if past else 0
        worst = min(worst, _CREEP * self.worst_told) if self.plateaus else worst
        told = (x.level for x in self.plateaus if x.before or x.age <= terms.memory)
        return max(floor, worst, *told)

    def follow(self, level: float) -> None:
        """An alert has opened at this loss."""
        self.plateaus, self.worst_told = [Plateau(0, level)], level

    def begin(self, slot: int, usual: float) -> None:
        self.plateaus.append(Plateau(slot, self.present.mean, usual))
        self.history[-_SAMPLES_A_SPAN:] = [min(x, usual) for x in self.history[-_SAMPLES_A_SPAN:]]

    def find(self, terms: SurgeTerms, limits: ControlLimits, limit: float) -> float | None:
        """If a surge has begun, the usual loss that it stands out from."""
        newest, present = self.plateaus[-1], self.present
        is_settled = newest.age > (terms.span if newest.before else _STREAK)
        if not is_settled or self.streak.windows < _STREAK:
            return None
        usual = self.usual(terms, limits.alert)
        if present.mean <= terms.line(usual):
            return None
        return usual if _evidence(terms, present, usual, limits) >= limit else None

    def ended(self, terms: SurgeTerms, time: int) -> list[Plateau]:
        """Takes out the surges whose loss has been back for a whole span."""
        for plateau in self.plateaus[1:]:
            is_calm = self.present.mean <= (3 * plateau.before + terms.line(plateau.before)) / 4
            plateau.calm_since = plateau.calm_since if plateau.calm else time
            plateau.calm = plateau.calm + 1 if is_calm else 0
        over = [plateau for plateau in self.plateaus if plateau.calm >= terms.span]
        self.plateaus = [plateau for plateau in self.plateaus if plateau.calm < terms.span]
        return over


def _pooled(levels: list[Level]) -> Level:
    events = sum(level.events for level in levels)
    mean = sum(level.events * level.mean for level in levels) / events if events else 0
    return Level(sum(level.windows for level in levels), events, mean)


def _evidence(terms: SurgeTerms, present: Level, usual: float, limits: ControlLimits) -> float:
    """The log-likelihood ratio against the usual loss: binomial for errors, and else gamma."""
    ratio = present.mean / max(usual, 1e-300)
    if terms.is_zero_one:
        right = max(1 - present.mean, 1e-12)
        each = present.mean * math.log(ratio) + right * math.log(right / (1 - usual))
        return present.events * each
    dispersion = limits.variance / max(limits.mean**2, 1e-300)
    return present.events * (ratio - 1 - math.log(ratio)) / dispersion
