"""Limits for a series that has no baseline of its own: from reference data, or from its peers.

Both sources give the mean and the variance of an event, but not how much windows differ. So the
limits start wide, though a broken model still crosses them within a few windows.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from streamkpi.alerts.baseline_series import BaselineSeries, new_state
from streamkpi.alerts.control_limits import (
    LEAST_VARIANCE,
    ControlLimits,
    Scale,
    alert_limit,
    scale_of_errors,
)
from streamkpi.alerts.drift_state import DriftState, Reader, Sample, readings
from streamkpi.alerts.fields.quality import TOLERANCE, QualityChecks
from streamkpi.alerts.fields.sample import FieldSample
from streamkpi.alerts.incidents import wanders_for_days
from streamkpi.alerts.losses import Losses

# At first, as shares of the scale: the wander that is assumed, and how much wider the limits are.
_WANDER, _WIDENING = 0.15, 0.2
_REFERENCE_DRAWS = 20  # the margin allows for a reference that is the lowest of so many samples
_LARGEST_INCIDENTS = 0.6  # the first windows are few, so an incident can fill many of them
_SPREADS = 3  # standard deviations between the peers


class Peer(NamedTuple):
    """A slice that has a baseline."""

    events: float
    limits: ControlLimits
    target_scale: float = 0


def from_reference(
    reader: Reader | None, sample: Sample, tolerance: float, rivals: int
) -> DriftState:
    if isinstance(sample, Losses):
        limits = [
            _widened(_of_losses(sample, rivals), tolerance, 1, is_share=sample.variance is None)
        ]
        return new_state(limits, None, [], 0, 1)
    assert reader
    events, shares = readings(reader, FieldSample(sample.sketch, sample.positive_rate, ()))
    if reader.vocabulary and reader.unseen_at is not None:
        shares[reader.unseen_at] += reader.vocabulary.novel / events
    if isinstance(reader, QualityChecks):
        reader.runs.length = 0
    rivals, doubt = rivals * len(shares), _doubt(reader)
    limits = [
        _widened(
            _of_bin(share, events, reader.scale_of(at), rivals), tolerance, doubt, is_share=True
        )
        for at, share in enumerate(shares)
    ]
    return new_state(limits, reader, [], 0, sum(map(bool, shares)))


def narrow(drift: DriftState, live: BaselineSeries, tolerance: float, progress: float) -> None:
    """Fits the limits to the live windows' variation. `progress` is their share of a baseline."""
    fits, series = live.limits(tolerance, 1, _LARGEST_INCIDENTS), next(live.series())
    for cusum, (own, _) in zip(drift.cusums, fits, strict=True):
        limits = cusum.limits._replace(wander=own.wander, damping=own.damping)
        doubt = _doubt(drift.reader) * (1 - math.sqrt(progress))
        cusum.limits = _widened(limits, tolerance, doubt, is_share=series.variances is None)
    drift.median_count = statistics.median(series.counts.tolist())
    drift.wanders_for_days = not live.reader and wanders_for_days(series, *fits[0])
    if drift.checks and isinstance(live.reader, QualityChecks) and live.reader.runs.learn():
        runs = drift.checks.runs
        runs.unproven = 0
        if not runs.is_stuck:
            runs.allowed = live.reader.runs.allowed


def _of_losses(losses: Losses, rivals: int) -> ControlLimits:
    """The mean and variance only. `_widened` then sets the clear and alert limits."""
    if losses.variance is None:
        return _of_share(losses.mean, losses.events, scale_of_errors, rivals)
    return _unfitted(losses.mean, losses.mean, losses.variance, losses.events, rivals)


class Canary(NamedTuple):
    """Limits for a new slice: the loss of the other slices, plus the spread between those."""

    limits: ControlLimits
    target_scale: float  # 0 if the loss has no unit
    is_proportional: bool  # the peers with larger targets have larger losses

    @classmethod
    def among(cls, peers: Sequence[Peer], tolerance: float, *, is_zero_one: bool) -> "Canary":
        weights = [peer.events for peer in peers]
        scale = statistics.fmean([peer.target_scale for peer in peers], weights)
        factors = [peer.target_scale / scale if scale else 1 for peer in peers]
        is_proportional = all(factors) and _scatter(peers, factors) < _scatter(peers, None) / 2
        factors = [x if is_proportional else max(x, 1) for x in factors]
        scaled = [_divided(peer.limits, x) for peer, x in zip(peers, factors, strict=True)]
        mean = statistics.fmean([each.mean for each in scaled], weights)
        variance = statistics.fmean([x.variance + (x.mean - mean) ** 2 for x in scaled], weights)
        noises = [x.variance / events for x, events in zip(scaled, weights, strict=True)]
        # Each peer counts alike, however small, as far as its mean is known.
        trust = [1 / (noise + (0.1 * mean) ** 2 + 1e-300) for noise in noises]
        gaps = [(x.mean - mean) ** 2 - noise for x, noise in zip(scaled, noises, strict=True)]
        spread = math.sqrt(max(statistics.fmean(gaps, trust), 0))
        worst = max(x.mean - 2 * math.sqrt(noise) for x, noise in zip(scaled, noises, strict=True))
        room = max(worst - mean, min(_SPREADS * spread, worst - mean + spread), 0)
        limits = _unfitted(
            mean, scale_of_errors(mean) if is_zero_one else mean, variance, sum(weights), 1
        )
        limits = limits._replace(
            margin=limits.margin + room,
            wander=statistics.fmean([each.wander for each in scaled], weights),
            damping=statistics.fmean([each.damping for each in scaled], weights),
        )
        return cls(_widened(limits, tolerance, 1, is_share=is_zero_one), scale, is_proportional)

    @classmethod
    def beside(cls, whole: Losses, tolerance: float) -> "Canary":
        """From the whole stream. The spread between slices is unknown, so these are wide."""
        limits, is_zero_one = _of_losses(whole, 1), whole.variance is None
        to_chance = max(0.5 - limits.mean, 0)
        room = (
            max(min(2 * limits.mean, to_chance), to_chance / 2) if is_zero_one else 3 * limits.mean
        )
        limits = limits._replace(margin=limits.margin + room)
        return cls(
            _widened(limits, tolerance, 1, is_share=is_zero_one), whole.scale, is_proportional=False
        )

    def limits_at(self, target_scale: float) -> ControlLimits:
        """For a slice whose targets are this large."""
        factor = target_scale / self.target_scale if self.target_scale and target_scale else 1
        return _divided(self.limits, 1 / (factor if self.is_proportional else max(factor, 1)))


def _doubt(reader: Reader | None) -> float:
    """How much of the widening applies. A quality check's limits already allow for seasons."""
    return TOLERANCE if isinstance(reader, QualityChecks) else 1


def _scatter(peers: Sequence[Peer], factors: Sequence[float] | None) -> float:
    means = [peer.limits.mean / (factors[at] if factors else 1) for at, peer in enumerate(peers)]
    return statistics.pvariance([math.log(max(mean, 1e-300)) for mean in means])


def _divided(limits: ControlLimits, factor: float) -> ControlLimits:
    factor = min(max(factor, 1e-50), 1e50)
    scaled = ControlLimits(*(each / factor for each in limits))
    return scaled._replace(variance=scaled.variance / factor, damping=limits.damping)


def _of_share(share: float, events: float, scale: Scale, rivals: int) -> ControlLimits:
    mean = (share * events + 1) / (events + 2)
    return _unfitted(mean, scale(mean), mean * (1 - mean), events, rivals)


def _of_bin(share: float, events: float, scale: Scale, rivals: int) -> ControlLimits:
    """With a wider margin for small counts, which the normal approximation understates."""
    limits = _of_share(share, events, scale, rivals)
    skew = math.log(_REFERENCE_DRAWS * rivals) / events * (1 - limits.mean) ** 2
    return limits._replace(margin=limits.margin + skew)


def _unfitted(
    mean: float, scale: float, variance: float, events: float, rivals: int
) -> ControlLimits:
    margin = math.sqrt(variance / events * 2 * math.log(_REFERENCE_DRAWS * rivals))
    return ControlLimits(mean, scale, max(variance, LEAST_VARIANCE), 0, mean, mean, margin)


def _widened(
    limits: ControlLimits, tolerance: float, doubt: float, *, is_share: bool
) -> ControlLimits:
    """`doubt` falls from 1 to 0 as live windows show the variation."""
    # An error rate near a half has little room to rise in.
    room = limits.scale * (max(limits.mean, 1 - limits.mean) if is_share else 1)
    wander = max(limits.wander, doubt * _WANDER * room)
    clear = limits.mean + limits.margin + tolerance * limits.scale + doubt * _WIDENING * room
    return limits._replace(
        wander=wander, clear=clear, alert=alert_limit(clear, wander, limits.scale)
    )
