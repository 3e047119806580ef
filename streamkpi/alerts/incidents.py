"""Finds the incidents inside a baseline. Left in, they would widen its limits."""

import numpy as np

from streamkpi.alerts.control_limits import ControlLimits, Series, fit_limits, strongest_run
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.times import DAY, HOUR

Span = tuple[int, int]  # the starts of its first and last windows

_MOST_INCIDENTS = 3
LARGEST_SHARE = 0.2  # of the windows: less than a weekend's
_RAISED = 0.3  # of the scale: how far above the mean a run must be
_CLEAR_EVIDENCE = 12.0  # three times the evidence that the rest of the baseline raises
_FURTHEST_WANDER = 3.5  # in standard deviations: a bad spell within it is an ordinary one
_DAILY_WANDER, _FEWEST_DAYS = 0.07, 5  # the former is a standard deviation, of the scale
_LOW_SENSITIVITY = 0.4  # at this evidence for each window, a doubling takes about 20 of them


def fit_without_incidents(
    series: Series, tolerance: float, rivals: int = 1, largest_share: float = LARGEST_SHARE
) -> tuple[ControlLimits, list[Span]]:
    """Leaves out the few runs that stand far above all the rest, unless they are a cycle."""
    best = limits = fit_limits(series, tolerance, rivals)
    if not series.means.any():
        return best, []
    kept = np.ones(len(series.starts), np.bool_)
    runs: list[Mask] = []
    left_out = 0
    while len(runs) < _MOST_INCIDENTS:
        run = _highest_run(series, kept, limits)
        kept = kept & ~run
        if not run.any() or 1 - kept.mean() > largest_share:
            break
        runs.append(run)
        limits = fit_limits(rest := series.only(kept), tolerance, rivals)
        if _is_regular(series, run, limits):
            break
        needed = min(_sensitivity(limits, rest, limits) / 2, _LOW_SENSITIVITY)
        if _sensitivity(best, rest, limits) < needed and _stands_out(series.only(run), limits):
            best, left_out = limits, len(runs)
    spans = (series.starts[run] for run in runs[:left_out])
    return best, sorted((int(starts[0]), int(starts[-1])) for starts in spans)


def wanders_for_days(series: Series, limits: ControlLimits, incidents: list[Span]) -> bool:
    """Whether whole days differ, by more than chance and apart from the incidents."""
    for first, last in incidents:
        series = series.only((series.starts < first) | (series.starts > last))
    days = np.unique((series.starts - series.starts[0]) // DAY, return_inverse=True)[1]
    counts, sums = (np.bincount(days, x) for x in (series.counts, series.counts * series.means))
    scatter = float(counts @ (sums / counts - limits.mean) ** 2)
    chance = len(counts) * limits.variance
    is_large = scatter - chance > counts.sum() * (_DAILY_WANDER * limits.scale) ** 2
    return len(counts) >= _FEWEST_DAYS and scatter > 3 * chance and bool(is_large)


def _highest_run(series: Series, kept: Mask, limits: ControlLimits) -> Mask:
    excess = series.counts * (series.means - limits.mean - _RAISED * limits.scale)
    run = np.zeros(len(kept), np.bool_)
    run[np.flatnonzero(kept)[strongest_run(excess[kept])[1]]] = True
    return run


def _stands_out(run: Series, clean: ControlLimits) -> bool:
    is_high = _rise(run, clean) > _FURTHEST_WANDER * clean.wander
    return is_high and bool(clean.evidence(run).sum() > _CLEAR_EVIDENCE)


def _rise(windows: Series, clean: ControlLimits) -> float:
    return float(np.average(windows.means, weights=windows.counts)) - clean.mean


def _sensitivity(limits: ControlLimits, normal: Series, clean: ControlLimits) -> float:
    """The evidence that a window gives once things are twice as bad."""
    weight = limits.weight(float(np.median(normal.counts)))
    return float(weight * (clean.mean + clean.scale - limits.alert))


def _is_regular(series: Series, run: Mask, clean: ControlLimits) -> bool:
    first, last = series.starts[run][[0, -1]]
    rise = _rise(series.only(run), clean)
    for period in (DAY, 7 * DAY):
        alike = ((series.starts - first) % period <= last - first) & ~run
        if last - first < period and alike.any() and _rise(series.only(alike), clean) > rise / 2:
            return True
    # A baseline of one week cannot show that a somewhat worse Sunday comes again.
    is_a_day = 20 * HOUR <= last - first <= 26 * HOUR
    return bool(is_a_day and not alike.any() and rise < 0.8 * clean.scale)
