"""The range outside which a number is taken to be broken."""

from typing import Self

import msgspec

from streamkpi.alerts.fields.cuts import DistinctNumbers

_REACH = 5  # in interquartile ranges
_WINDOWS_TO_FOLLOW = 24
_LONGEST_CYCLE = 366
_FEWEST_EVENTS = 100


class Fences(msgspec.Struct, array_like=True):
    """The fences start from the baseline's quartiles, and widen as the median creeps past those.

    So a slow seasonal change stays inside them, and a jump does not.
    """

    least: float  # of the quartiles, and of all the levels since
    greatest: float
    spread: float
    level: float  # a moving average of the windows' medians
    may_wrap: bool  # the field may count days, weeks or months, and so restart near 0
    is_amount: bool = False  # its values pile up against 0, so none is negative

    @classmethod
    def of(cls, numbers: DistinctNumbers) -> Self:
        least, median, greatest = numbers.quantiles([0.25, 0.5, 0.75])
        is_rest = numbers.counts <= numbers.counts.sum() / 2
        if is_rest.any() and not is_rest.all():  # mostly one value, which says nothing of a range
            low, high = numbers.only(is_rest).quantiles([0.25, 0.75])
            least, greatest = min(least, low), max(greatest, high)
        may_wrap = numbers.are_whole and least >= 0 and greatest <= _LONGEST_CYCLE
        spread = greatest - least or max(abs(median), 1)
        return cls(least, greatest, spread, median, may_wrap, _is_amount(numbers, spread))

    @property
    def limits(self) -> tuple[float, float]:
        reach = _REACH * max(self.spread, (self.greatest - self.least) / 4)
        low = self.least - reach
        low = 0 if self.is_amount else min(low, -0.5) if self.may_wrap else low
        return low, self.greatest + reach

    def holds(self, value: float) -> bool:
        low, high = self.limits
        return low <= value <= high

    def follow(self, median: float) -> None:
        if self.holds(median):
            self.level += (median - self.level) / _WINDOWS_TO_FOLLOW
            self.least, self.greatest = min(self.least, self.level), max(self.greatest, self.level)


def _is_amount(numbers: DistinctNumbers, spread: float) -> bool:
    """Whether the values pile up against 0. A temperature that has stayed above 0 does not."""
    least, events = numbers.least[0], numbers.counts.sum()
    if events < _FEWEST_EVENTS or not 0 <= least <= spread / 5:
        return False
    median, high = numbers.quantiles([0.5, 0.99])
    has_zeros = least == 0 and numbers.counts[0] >= events / 10
    return bool(has_zeros or high - median > 3 * (median - least))
