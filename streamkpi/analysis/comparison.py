"""Two models on the same events, and a verdict that stays valid however often it is read."""

import json
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from streamkpi.accumulators.histogram import Histogram
from streamkpi.analysis.buffered import BUFFER_SIZE, BufferedAccumulator
from streamkpi.analysis.score_or_label import by_role, has_numbered_classes, is_score
from streamkpi.analysis.sequence import ConfidenceSequence
from streamkpi.errors import InvalidEvent, counted, shown, suggestion
from streamkpi.metrics.base import FEWEST_BINS, Metrics, finite
from streamkpi.metrics.binned.distribution import Distribution
from streamkpi.metrics.envelope import pack_parts, unpack_parts
from streamkpi.metrics.inputs.arguments import checked_columns, raise_first
from streamkpi.metrics.inputs.columns import Floats, RowErrors, read_numbers
from streamkpi.metrics.task import TASKS, Columns, Loss
from streamkpi.metrics.values import defensive_copy, missing, read_number, required

SIDES = ("baseline", "candidate")

_CDF_BINS = 4096
_CDF_SHARES = np.arange(1, 101) / 100


class Comparison(BufferedAccumulator):
    """A baseline model against a candidate. The other arguments are those of the task's metrics.

    >>> comparison = Comparison("regression")
    >>> comparison.update(10, baseline=7, candidate=9)
    >>> comparison.update_many([4, 8] * 100, [5, 6] * 100, [4, 9] * 100)
    >>> comparison.verdict(), comparison.candidate.get("max_error")
    ('candidate', 1.0)
    """

    KIND = "comparison"

    def __init__(self, task: str = "binary", **settings: Any) -> None:
        if task not in TASKS:
            raise ValueError(f"{shown(task)} is not a task: {suggestion(task, TASKS)}")
        self._task = TASKS[task]
        self._models = [self._task.accumulator(**settings) for _ in SIDES]
        self.settings = {"task": task, **self._models[0].settings}
        self._has_numbered_classes = has_numbered_classes(self.settings.get("positive"))
        self._sequences = {loss.name: ConfidenceSequence() for loss in self._task.comparison_losses}
        self._errors = [Histogram(_CDF_BINS, False) for _ in SIDES]
        # For each model, the events with a score inside (0, 1), and with one outside [0, 1].
        self._fractional, self._out_of_range = np.zeros((2, len(SIDES)), np.int64)
        self._buffer: list[tuple[Any, ...]] = []
        self._validator: Any = None

    @property
    def baseline(self) -> Any:
        """The baseline's metrics, to be read and not updated."""
        self._flush()
        return self._models[0]

    @property
    def candidate(self) -> Any:
        """The candidate's metrics, to be read and not updated."""
        self._flush()
        return self._models[1]

    def update(
        self,
        y_true: object,
        baseline: object,
        candidate: object,
        *,
        weight: object = 1.0,
        window: object = None,
    ) -> None:
        """Counts one event. Each model gives a score or a prediction, as its metrics take them.

        Events that may be correlated should share a `window`, which is a number such as the hour.
        """
        if self._models[0].outputs_may_differ:  # which must be found now, and not at a flush
            self.update_many([y_true], [baseline], [candidate], weight=[weight], window=window)
            return
        self._validator = self._validator or self._models[0].empty(FEWEST_BINS)
        outputs = defensive_copy(baseline), defensive_copy(candidate)
        score_type = self._task.roles.get("y_score")
        for side, output in zip(SIDES, outputs, strict=True):
            is_label = self._has_numbered_classes and isinstance(output, int | np.integer)
            role = "y_score" if is_score(score_type, output) and not is_label else "y_pred"
            try:
                self._validator.update(y_true, **{role: output}, weight=weight)
            except InvalidEvent as error:
                raise InvalidEvent(f"{side}: {error}") from None
        at = window if window is None else required("window", window, read_number)
        if self._buffer and (at is None) != (self._buffer[-1][-1] is None):
            self._flush()
        self._buffer.append((defensive_copy(y_true), *outputs, weight, at))
        if len(self._buffer) >= BUFFER_SIZE:
            self._flush()

    def update_many(
        self,
        y_true: Any,
        baseline: Any,
        candidate: Any,
        *,
        weight: Any = None,
        window: Any = None,
        classes: Any = None,
    ) -> None:
        """Counts columns of events. Multiclass scores may be matrices, of these `classes`.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        given = {"y_true": y_true, "baseline": baseline, "candidate": candidate}
        given |= {side: self._models[0].as_output(side, given[side], classes) for side in SIDES}
        if window is not None and np.ndim(window) == 0:
            window = np.full(len(y_true), required("window", window, read_number))
        given |= {name: x for name, x in (("weight", weight), ("window", window)) if x is not None}
        columns = dict(zip(given, checked_columns(given.items(), SIDES), strict=True))
        row_errors: RowErrors = {}
        events = [self._read(side, columns, row_errors) for side in SIDES]
        self._models[0].find_unlike(events[0], events[1], row_errors)
        if window is not None:
            window = read_numbers("window", columns["window"], row_errors, optional=False)
        raise_first(row_errors)
        self.add_validated(events[0], events[1], window)

    def verdict(self) -> str:
        """The better model, "baseline" or "candidate", or else "undecided"."""
        self._flush()
        _, low, high, _ = self._sequences[self._loss.name].interval()
        return "candidate" if high < 0 else "baseline" if low > 0 else "undecided"

    def result(self) -> dict[str, Any]:
        """What `streamkpi compare` prints as JSON. An undefined figure is None."""
        self._flush()
        sequence = self._sequences[self._loss.name]
        mean, low, high, _ = sequence.interval()
        return {
            "task": self._task.name,
            **self.sides(),
            "loss": self._loss.name,
            "difference": finite(mean),
            "interval": [low, high] if math.isfinite(high - low) else [None, None],
            "verdict": self.verdict(),
            "window_count": len(sequence.windows),
            **self._cdfs(),
            "notes": list(self._notes()),
        }

    def __repr__(self) -> str:
        events = counted(int(self.baseline.get("count")), "event")
        return f"<Comparison: {events}, verdict={self.verdict()}>"

    @property
    def _loss(self) -> Loss:
        """The Brier score is fair only if both give probabilities."""
        is_fair = self._fractional.all() and not self._out_of_range.any()
        return self._task.comparison_losses[0 if is_fair else -1]

    def _read(self, side: str, columns: dict[str, Any], row_errors: RowErrors) -> Columns:
        outputs, errors = columns[side], RowErrors()
        are_labels = self._has_numbered_classes and np.array(
            [isinstance(value, int | np.integer) for value in outputs], np.bool_
        )
        roles = by_role(self._task.name, outputs, wholes_are_labels=are_labels)
        roles |= {name: columns[name] for name in ("y_true", "weight") if name in columns}
        events = self._models[0].read_columns(roles, errors, as_records=True)
        assert events.labelled is not None
        for row in np.flatnonzero(~events.labelled).tolist():
            errors.setdefault(row, str(missing("y_true", None)))
        for row, reason in errors.items():
            row_errors.setdefault(row, f"{side}: {reason}")
        return events.columns

    def add_validated(
        self, baseline: Columns, candidate: Columns, windows: Floats | None = None
    ) -> None:
        """Counts validated events, which all have a label."""
        sides, template = (baseline, candidate), self._models[0]
        if (weights := baseline["weight"]) is None:
            weights = np.ones(len(baseline["y_true"]))
        for at, columns in enumerate(sides):
            self._models[at].add_columns(columns)
            errors = (self._task.error_size or self._task.loss()).of_events(template, columns)
            is_known = ~np.isnan(errors)
            self._errors[at].add(errors[is_known], weights[is_known])
            self._fractional[at] += np.count_nonzero((errors > 0) & (errors < 1) & (weights > 0))
            self._out_of_range[at] += np.count_nonzero(~is_known & (weights > 0))
        for loss in self._task.comparison_losses:
            differences = _differences(template, sides, loss)
            bounds = np.abs(differences)
            if loss.is_zero_one:  # models that have agreed so far may yet differ
                bounds = np.ones(len(weights))
            elif self._task.has_positive_class:  # a rare class may not have occurred yet
                flipped = [{**columns, "y_true": 1 - columns["y_true"]} for columns in sides]
                bounds = np.maximum(bounds, np.abs(_differences(template, flipped, loss)))
            self._sequences[loss.name].add(differences, weights, bounds, windows)

    def _flush(self) -> None:
        if self._buffer:
            *columns, weights, windows = map(list, zip(*self._buffer, strict=True))
            self._buffer, self._validator = [], None
            window = None if windows[0] is None else windows
            self.update_many(columns[0], columns[1], columns[2], weight=weights, window=window)

    def _merge(self, other: Self) -> None:
        self.merge_window(other, None)

    def merge_window(self, other: Self, window: float | None) -> None:
        """With a `window`, all the other's events make one term of the confidence sequence."""
        for at in range(len(SIDES)):
            self._models[at].merge(other._models[at])
            self._errors[at].merge(other._errors[at])
        self._fractional += other._fractional
        self._out_of_range += other._out_of_range
        for loss, sequence in self._sequences.items():
            sequence.merge(other._sequences[loss], window)

    def dump(self) -> tuple[bytes, bytes]:
        sequences = {loss: each.dump() for loss, each in self._sequences.items()}
        sums = json.dumps([sequences, self._fractional.tolist(), self._out_of_range.tolist()])
        parts = [part for model in self._models for part in model.dump()]
        return sums.encode(), pack_parts([*parts, *(each.dump() for each in self._errors)])

    def load(self, sums: bytes, histogram: bytes) -> None:
        """Adds what `dump` gave, so this comparison need not be empty."""
        sequences, fractional, out_of_range = json.loads(sums)
        for loss, sequence in self._sequences.items():
            sequence.merge_dump(sequences[loss])
        self._fractional += fractional
        self._out_of_range += out_of_range
        parts = unpack_parts(histogram)
        for at in range(len(SIDES)):
            self._models[at].merge_dump(parts[2 * at], parts[2 * at + 1])
            self._errors[at].merge_dump(parts[4 + at])

    def sides(self) -> dict[str, Any]:
        return {side: model.figures() for side, model in zip(SIDES, self._models, strict=True)}

    def _cdfs(self) -> dict[str, Any]:
        """The share of each model's errors that are at most each size."""
        if self._loss.is_zero_one or not all(self._errors):
            return {}
        distributions = [Distribution.of(each, whole_weights=False) for each in self._errors]
        quantiles = np.concatenate([each.quantiles(_CDF_SHARES) for each in distributions])
        sizes = sorted({float(f"{size:.2g}") for size in quantiles} | {float(quantiles.max())})
        shares = {
            side: [each.share_up_to(size).value for size in sizes]
            for side, each in zip(SIDES, distributions, strict=True)
        }
        return {"error_cdf": {"error": sizes, **shares}}

    def _notes(self) -> Iterator[str]:
        is_outside = self._out_of_range.any()
        if self._loss.is_zero_one and (self._fractional.any() or is_outside):
            why = "a score lies outside [0, 1]" if is_outside else "one model has none"
            yield f"The verdict is on the error rate and not on the probabilities, since {why}."
        if self._has_numbered_classes and is_outside:
            yield "A float is read as a score. If those are labels, give them as ints or as text."
        sequence = self._sequences[self._loss.name]
        mean, low, _, correlation = sequence.interval()
        if math.isinf(low) and not math.isnan(mean):
            terms = "windows" if sequence.windows else "events"
            yield f"There are too few {terms} for an interval yet, or a few outweigh the rest."
        if correlation:
            yield (
                f"Neighbouring windows are correlated ({correlation:.2f}), so the interval is "
                "widened. It may still be too narrow: longer windows are safer."
            )
        firsts, seconds = (model.notes() for model in self._models)
        for note in dict.fromkeys(firsts + seconds):
            side = "Candidate" if note not in firsts else "Both" if note in seconds else "Baseline"
            yield f"{side}: {note}"


def _differences(template: Metrics, sides: Any, loss: Loss) -> Floats:
    baseline, candidate = (loss.of_events(template, columns) for columns in sides)
    return np.nan_to_num(candidate - baseline)
