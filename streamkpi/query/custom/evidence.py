"""Tests a custom metric's causes again, each by the spread of its own slice.

The search takes a slice's spread to follow its mean loss. Money does not: a few large amounts give
one slice far more of it, and chance would often make that slice a cause.
"""

import math
from functools import reduce
from typing import NamedTuple

from streamkpi.analysis.causes.finding import Cause, Finding, Verdict
from streamkpi.query.custom.losses import CustomLoss
from streamkpi.state.custom.component import NO_SUMS, FeatureValues, ValueSums
from streamkpi.state.panes import Panes
from streamkpi.state.windows import OVERALL, Slice

_CLEAR_Z = 2.0
_Z_OF_THE_BEST = 3.3  # a cause was chosen among many slices


class PeriodValues(NamedTuple):
    panes: Panes
    which: Slice  # all there is, for this explanation
    events: float  # their effective number


class _Moments(NamedTuple):
    events: float
    mean: float
    variance: float


def confirmed(
    finding: Finding, loss: CustomLoss, before: PeriodValues, after: PeriodValues
) -> Finding:
    """`finding` has only causes of one field."""
    old, new = (
        _of_sums(x.panes[x.which].custom_sums(loss.name), x.events) for x in (before, after)
    )

    def holds(cause: Cause) -> bool:
        if cause.kind == "mix":
            return True
        was = _of_slice(cause, loss, before, cause.before, cause.share_before)
        now = _of_slice(cause, loss, after, cause.after, cause.share_after)
        apart, pooled = _z_scores(old if cause.kind == "new" or not was else was, now or new, loss)
        return apart > _CLEAR_Z and pooled > _Z_OF_THE_BEST

    causes = list(filter(holds, finding.causes))
    # Whatever goes wrong, it costs most where the amounts are large.
    if any(x.kind != "mix" and x.field not in loss.factors for x in causes):
        causes = [x for x in causes if x.kind != "decline" or x.field not in loss.factors]
    if finding.at_old_rates is not None:  # the verdict is about the mix
        return finding._replace(causes=causes)
    z = min(_z_scores(old, new, loss), key=abs)
    verdict: Verdict = "decline" if causes or z > _CLEAR_Z else "unchanged"
    return Finding("improved" if z < -_CLEAR_Z else verdict, causes, None)


def _z_scores(old: _Moments, new: _Moments, loss: CustomLoss) -> tuple[float, float]:
    """Of the rise in the loss: by Welch, which one huge value cannot pass, and as if the periods
    were alike, which a period that merely lacks the rare values cannot pass.
    """
    rise, share = loss.sign * (new.mean - old.mean), new.events / (old.events + new.events)
    pooled = (1 - share) * old.variance + share * new.variance + share * (1 - share) * rise**2
    variances = (
        old.variance / old.events + new.variance / new.events,
        pooled * (1 / old.events + 1 / new.events),
    )
    least = 1e-9 * abs(old.mean) + 1e-300  # rounding is no change
    apart, alike = (rise / max(math.sqrt(each), least) for each in variances)
    return apart, alike


def _of_sums(sums: ValueSums, events: float) -> _Moments:
    return _Moments(events, sums.mean, sums.variance)


def _of_slice(
    cause: Cause, loss: CustomLoss, period: PeriodValues, rate: float | None, share: float | None
) -> _Moments | None:
    """`rate` and `share` are the cause's in that period."""
    if rate is None or not share:
        return None
    events, wanted = share * period.events, (period.which.to_json() | cause.segment).items()
    holding = [which for which in period.panes if wanted <= which.to_json().items()]
    if holding:
        fields = min((which.fields for which in holding), key=len)
        own = (period.panes[x].custom_sums(loss.name) for x in holding if x.fields == fields)
        return _of_sums(reduce(ValueSums.plus, own, NO_SUMS), events)
    mean, name = loss.as_figure(rate), FeatureValues.names_for(loss.name)[-1]
    weight = squares = 0.0
    if sketch := period.panes[OVERALL].sketches(name).get(cause.field or ""):
        weight, squares = sketch.categories.get(cause.value or "", (0, 0))
        if cause.range:
            (low, high), bins = cause.range, sketch.numbers.bins()
            bins = bins if low is None else bins[bins[:, 1] >= low]
            bins = bins if high is None else bins[bins[:, 0] <= high]
            weight, squares = bins[:, 2:].sum(axis=0).tolist()
    if not weight:  # as for the events that lack a field which a pattern matches
        return _Moments(events, mean, period.panes[OVERALL].custom_sums(loss.name).variance)
    return _Moments(events, mean, max(squares / weight - mean**2, 0))
