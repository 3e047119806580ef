"""The CUSUM: it adds up the evidence that a series has risen, and then that it is back."""

import math

import msgspec

from streamkpi.alerts.control_limits import ControlLimits

_WINDOWS_TO_CLOSE = 24


class Level(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The mean of some windows."""

    windows: int = 0
    events: float = 0.0
    mean: float = 0.0

    def plus(self, events: float, mean: float) -> "Level":
        total = self.events + events
        return Level(self.windows + 1, total, self.mean + (mean - self.mean) * (events / total))


class Cusum(msgspec.Struct, array_like=True, gc=False):
    limits: ControlLimits
    evidence: float = 0.0
    is_open: bool = False
    # The latest run of windows that raised the evidence, or else the last window.
    recent: Level = Level()
    high: Level = Level()  # the windows that have held the evidence at its limit
    episode: Level = Level()  # all the windows since the evidence was last 0

    def update(
        self, count: float, mean: float, limit: float, largest: float, *, may_open: bool
    ) -> None:
        """It opens at `limit` evidence, and closes at 0. One window gives at most `largest`."""
        if not self.evidence and mean <= self.limits.alert:  # as nearly always, so it must be quick
            self.episode = self.recent = Level(1, count, mean)
            return
        self.episode = (self.episode if self.evidence else Level()).plus(count, mean)
        limits = self._closing_limits(limit) if self.is_open else self.limits
        line = limits.clear if self.is_open else limits.alert
        step = min(limits.weight(count) * (mean - line), largest)
        step = max(step, -largest) if self.is_open else step
        is_rising = (
            step > 0 and self.recent.mean > line and self.evidence < limit and not self.is_open
        )
        self.recent = (self.recent if is_rising else Level()).plus(count, mean)
        self.evidence = min(max(self.evidence + step, 0.0), limit)
        if self.evidence == limit and (may_open or self.is_open):
            self.open(limit)
            self.high = self.high.plus(count, mean)
        elif not self.evidence:
            self.is_open = False

    def credit_clean(self, count: float, mean: float, largest: float) -> None:
        """A quality fault ends abruptly, so a clean window counts by its distance below it."""
        if self.is_open and mean <= self.limits.clear and self.high.windows:
            self.evidence = max(
                self.evidence - min(count * (self.high.mean - mean), largest / 3), 0.0
            )
            self.is_open = bool(self.evidence)

    def open(self, limit: float) -> None:
        if not self.is_open:
            self.high = Level()
        self.evidence, self.is_open = limit, True

    def _closing_limits(self, limit: float) -> ControlLimits:
        """Higher limits for ending a large episode, at a rise that about a day can rule out.

        With few errors, ruling out a rise as slight as the tolerance would take weeks.
        """
        limits, episode = self.limits, self.episode
        noise = limits.variance * episode.windows / episode.events
        rise = min(
            math.sqrt(2 * noise * limit / _WINDOWS_TO_CLOSE), (episode.mean - limits.mean) / 2
        )
        line = limits.mean + limits.margin + rise / 2
        return limits._replace(clear=max(limits.clear, line), alert=max(limits.alert, line))

    @property
    def was_large(self) -> bool:
        """Whether the last episode was so high that a cycle's trough cannot pass for its end."""
        limits, high = self.limits, self.high
        doubt = 3 * limits.wander + 2 * math.sqrt(limits.variance / max(high.events, 1))
        return high.mean > limits.clear + 0.2 * limits.scale + doubt
