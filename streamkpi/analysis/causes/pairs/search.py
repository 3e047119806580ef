"""Finds the pair of conditions that has got worse by more than either condition alone.

Quick sums rank the candidates. The best few then face tests that hold for a small, uneven sample.
"""

from collections.abc import Collection, Iterator, Sequence
from statistics import NormalDist

import numpy as np
from msgspec.structs import replace

from streamkpi.analysis.causes.breakdown import Breakdown
from streamkpi.analysis.causes.finding import Cause, Finding, bits, rounded, strongest
from streamkpi.analysis.causes.pairs.comparison import PeriodComparison
from streamkpi.analysis.causes.pairs.conditions import Conditions
from streamkpi.analysis.causes.pairs.events import WeightedEvents
from streamkpi.analysis.causes.significance import gap_z, rate, rate_z
from streamkpi.metrics.inputs.columns import Floats, Mask

Periods = tuple[WeightedEvents, WeightedEvents]

_ALPHA = 0.01  # the probability that chance alone gives a pair
_CLEAR_Z = 2.5
_MOST_FOUND, _MOST_TESTED, _MOST_FIRSTS, _MOST_FIELDS = 3, 12, 24, 40
_FEWEST_EVENTS = 10
_PRIOR_EVENTS, _TAKEN_AS_EXACT = 20, 1000


def with_pairs(
    finding: Finding, before: Breakdown, after: Breakdown, samples: Periods | None = None
) -> Finding:
    """Adds the pairs that the crosses and the samples show, in place of the causes that they make.

    A field that the breakdowns lack can also be a cause alone.
    """
    if finding.verdict in ("mix", "unclear"):  # any rise in a pair may be that mix again
        return finding
    sources = [(each, False) for each in _crosses(before, after)]
    sources += [(samples, True)] if samples else []
    covered = [
        {x}
        for x in (*after.segments, *after.features)
        if before.segments.get(x) or x in before.features
    ]
    singles, found = finding.causes, list[Cause]()
    for periods, is_sample in sources:
        if fields := [x for x in periods[1].fields if x in periods[0].fields]:
            search = _Search(periods, fields, (before, after), singles, covered)
            for cause in search.causes(found):
                # The gains of exact and of sampled figures compare badly, so it takes their place.
                own = [each for each in singles if search.accounts_for(cause, each)]
                gain = max(each.gain for each in (cause, *own))
                found.append(replace(cause, gain=gain, estimated=is_sample))
                singles = [each for each in singles if each not in own]
            covered.append(set(fields))
    if not found:
        return finding
    verdict = "decline" if finding.verdict == "unchanged" else finding.verdict
    return Finding(verdict, strongest([*found, *singles]), finding.at_old_rates)


def _crosses(before: Breakdown, after: Breakdown) -> Iterator[Periods]:
    for fields in after.crosses:
        if before.crosses.get(fields) and after.crosses[fields]:
            old, new = (
                WeightedEvents.of_cross(fields, x.crosses[fields], x.spread)
                for x in (before, after)
            )
            yield old, new


class _Search:
    def __init__(
        self,
        periods: Periods,
        fields: list[str],
        totals: tuple[Breakdown, Breakdown],
        known: Sequence[Cause],
        covered: Collection[set[str]],
    ) -> None:
        """Each `covered` set of fields has exact figures already, so it is not searched again."""
        self._events = events = PeriodComparison(*periods)
        self._totals, self._covered, self._spread = totals, covered, totals[1].spread
        self._known = [events.within(each) for each in known if each.kind != "mix"]
        self._left, self._values = np.ones(len(events.losses), np.bool_), self._effective()
        self._conditions = Conditions(periods, fields, known)
        tests = self._conditions.tests
        self._z_alone = _critical_z(tests.sum())
        self._z_pair = _critical_z((tests.sum() ** 2 - tests @ tests) / 2)
        if len(fields) > _MOST_FIELDS:
            ranked = self._conditions.field_of[np.argsort(-self._rises(), kind="stable")]
            kept = sorted(list(dict.fromkeys(ranked.tolist()))[:_MOST_FIELDS])
            self._conditions = Conditions(periods, [fields[at] for at in kept], known)

    def causes(self, earlier: Sequence[Cause]) -> list[Cause]:
        """Each is found among the rows outside those before it."""
        for each in earlier:
            self._left &= ~self._events.within(each)
        found: list[Cause] = []
        while len(found) < _MOST_FOUND and (best := self._best()):
            found.append(self._cause(best, rows := self._rows(best)))
            self._left &= ~rows
        return found

    def accounts_for(self, found: Cause, single: Cause) -> bool:
        """Whether `single` has got worse only where it overlaps `found` or other causes found."""
        events = self._events
        rows, overlap = events.within(single), events.within(single) & events.within(found)
        if single.kind == "mix" or not overlap.any() or events.excess(overlap) <= 0:
            return False
        is_mostly = events.excess(rows & ~self._left) > events.excess(rows) * 2 / 3
        is_mostly &= events.excess(overlap) > events.excess(rows) / 3
        return is_mostly and not events.rise(rows & self._left).exceeds(2)

    def _effective(self) -> Floats:
        """For each row: its events and losses before, and after. They sum to effective sizes."""
        events, columns = self._events, []
        # One huge loss must not drown the others in the running sums.
        losses = events.losses.clip(max=np.quantile(events.losses, 0.999, method="higher"))
        for period in (~events.is_recent, events.is_recent):
            mass = events.mass * period
            squares = mass * (losses - mass @ losses / mass.sum()) ** 2
            squares = squares if squares.any() else mass
            sizes = mass * squares.sum() / (squares @ events.weights)
            columns += [sizes, sizes * losses]
        return np.stack(columns, axis=1)

    def _rises(self) -> Floats:
        """The evidence for each condition alone."""
        sums = self._conditions.sums(self._left, self._values)
        return self._z_rise(sums)

    def _z_rise(self, sums: Floats) -> Floats:
        is_rare = sums[:, :1] < 1
        old = np.where(is_rare, self._values[:, :2].sum(axis=0), sums[:, :2])
        return rate_z(sums[:, 2:].clip(0), old.clip(0), self._spread)

    def _z_above(self, sums: Floats, whole: Floats) -> Floats:
        rest = whole[..., 2:] - sums[:, 2:]
        return rate_z(sums[:, 2:].clip(0), np.where(rest > 1e-6, rest, 0), self._spread)

    def _best(self) -> tuple[int, ...] | None:
        alone = self._conditions.sums(self._left, self._values)
        for candidates in (self._pairs(alone), self._singles(alone)):
            for _, each in sorted(candidates, key=lambda x: (-x[0], x[1]))[:_MOST_TESTED]:
                if self._stands_out(each):
                    return each
        return None

    def _singles(self, alone: Floats) -> Iterator[tuple[float, tuple[int, ...]]]:
        z = np.minimum(self._z_rise(alone), self._z_above(alone, self._values[self._left].sum(0)))
        scores = self._scores(alone, z * self._are_open())
        return ((score, (at,)) for score, at in self._leaders(scores, 3))

    def _pairs(self, alone: Floats) -> Iterator[tuple[float, tuple[int, ...]]]:
        conditions, seen = self._conditions, set[tuple[int, ...]]()
        for _, first in self._leaders(self._z_rise(alone), 8)[:_MOST_FIRSTS]:
            both = conditions.sums(self._left & conditions.rows(first), self._values)
            z = np.minimum(self._z_above(both, alone[first]), self._z_above(both, alone))
            z = np.minimum(z, self._z_rise(both)) * self._are_open(first)
            for score, second in self._leaders(self._scores(both, z), 2):
                if (pair := (min(first, second), max(first, second))) not in seen:
                    seen.add(pair)
                    yield score, pair

    def _scores(self, sums: Floats, z: Floats) -> Floats:
        """Of those with nearly enough evidence, the best is the one that has risen most.

        The evidence itself would favour a range that is too wide, for its rows in the baseline.
        """
        whole = self._values[:, :2].sum(axis=0)
        usual = sums[:, :2].clip(0) + _PRIOR_EVENTS * whole / whole[0]
        scores = rate_z(sums[:, 2:].clip(0), usual * _TAKEN_AS_EXACT, self._spread)
        return np.where(z > 0.85 * self._z_alone, scores, 0)

    def _leaders(self, z: Floats, per_field: int) -> list[tuple[float, int]]:
        """The best conditions, with only a few of each field."""
        z, counts, found = z.round(9), np.zeros(len(self._conditions.fields)), []
        for at in np.argsort(-z, kind="stable")[: np.count_nonzero(z > 0)].tolist():
            counts[field := self._conditions.field_of[at]] += 1
            if counts[field] <= per_field:
                found.append((float(z[at]), at))
        return found

    def _are_open(self, first: int | None = None) -> Mask:
        """The conditions that may be a cause, alone or with this one."""
        fields, field_of = self._conditions.fields, self._conditions.field_of
        own = set() if first is None else {fields[field_of[first]]}
        is_open = [x not in own and not any({x, *own} <= y for y in self._covered) for x in fields]
        return np.array(is_open)[field_of]

    def _rows(self, chosen: tuple[int, ...]) -> Mask:
        rows: Mask = np.logical_and.reduce(list(map(self._conditions.rows, chosen)))
        return rows

    def _stands_out(self, chosen: tuple[int, ...]) -> bool:
        events, left = self._events, self._left
        rows, recent = self._rows(chosen) & left, events.is_recent & left
        if events.count(rows & recent) < _FEWEST_EVENTS:
            return False
        # Each is what would have got worse as well, if something simpler were the cause.
        rivals = [self._conditions.rows(at) & left for at in chosen] if len(chosen) > 1 else []
        rest = left & ~np.logical_or.reduce([rows, *rivals])
        rise, excess = events.rise(rows), events.excess(rows)
        beyond, usual = rise, events.rise(rest if (rest & recent).any() else left & ~rows)
        for rival in rivals:
            beyond -= events.rise(rival & ~rows) - usual._replace(variance=0)
        rivals += [x & left for x in self._known if events.excess(x & rows) > excess / 2]
        others = [each & ~rows for each in (*rivals, left)]
        if not (beyond - usual).exceeds(_CLEAR_Z):
            return False
        if any(rise.value <= 2 * max(events.rise(each).value, 0) for each in others):
            return False
        least = [self._z_alone] * len(rivals) + [self._z_pair if len(chosen) > 1 else self._z_alone]
        if any(
            events.z_above(rows & recent, x & recent) <= z
            for x, z in zip(others, least, strict=True)
        ):
            return False
        return events.is_new(rows) or events.z_above(rows & recent, rows & ~recent) > self._z_alone

    def _unseen(self, rows: Mask) -> float:
        """The share of the recent weight to add as right predictions, if these rows have none.

        The sample keeps few right predictions, so finding none does not mean an error rate of 1.
        Half of one sampled event is assumed.
        """
        events = self._events
        are_right = events.is_recent & (events.losses == 0)
        if self._spread is not None or (rows & are_right).any() or not are_right.any():
            return 0
        thinned = events.weights[are_right].mean() - events.weights[rows & events.is_recent].mean()
        return float(max(thinned, 0) / 2 / events.mass[events.is_recent].sum())

    def _cause(self, chosen: tuple[int, ...], rows: Mask) -> Cause:
        events, names = self._events, list(map(self._conditions.name, chosen))
        known = np.concatenate([x.have(each["field"] for each in names) for x in events.periods])
        own, rest = events.totals(rows, known), events.totals(known & ~rows, known)
        sizes = np.array([[each.events] for each in self._totals])
        old, new, old_rest, new_rest = np.vstack((own * sizes, rest * sizes))[:, None]
        spreads, is_new = (self._totals[0].spread, self._spread), events.is_new(rows)
        (z,) = gap_z(old, old_rest, new, new_rest, spreads)
        return Cause(
            field=None,
            value=None,
            kind="new" if is_new else "decline",
            gain=bits(z, self._totals[1].events),
            before=rounded(rate(own[0])),
            after=rounded(rate(own[1] + [self._unseen(rows), 0])),
            share_before=rounded(own[0, 0]),
            share_after=rounded(own[1, 0]),
            segment={each["field"]: each["value"] for each in names},
            ranges={each["field"]: each["range"] for each in names if "range" in each},
        )


def _critical_z(tests: float) -> float:
    """With a Bonferroni correction."""
    return NormalDist().inv_cdf(1 - _ALPHA / max(tests, 16))
