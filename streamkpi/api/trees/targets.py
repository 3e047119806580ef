"""What `splits` and `tree` try to explain: a field's classes, or whether a model was wrong.

A target's `source_fields` are those that it is computed from, and so are not split on. Its `read`
returns each row's validation outcome, its class (which may be missing) and its weight.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamkpi.analysis.fields import NO_CATEGORY, Values
from streamkpi.api.trees.attributes import UNKNOWN, check_fields
from streamkpi.api.trees.labels import LabelLookup
from streamkpi.config.class_columns import spread_over
from streamkpi.config.schema import Config
from streamkpi.config.validation import make_config
from streamkpi.errors import ConfigError, counted, shown
from streamkpi.ingest.columns import as_labels, as_numbers
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.inference.sample import Sample
from streamkpi.ingest.inference.schema import inferred_config
from streamkpi.ingest.inference.value_types import numbers_in, value_kind
from streamkpi.ingest.projection import Projection
from streamkpi.ingest.source import Batch, Side, Source
from streamkpi.ingest.validation.predictions import PredictionValidator, ValidationResult
from streamkpi.metrics.inputs.class_reader import ClassReader
from streamkpi.metrics.inputs.columns import Coded, Floats, read_weights
from streamkpi.metrics.task import LARGEST_LOSS, TASKS

RIGHT, WRONG = "right", "wrong"

_WORST_SHARE = 0.1
_FIRST_LABELLED = 2000


class FieldTarget:
    def __init__(
        self, name: str, keys: Mapping[str, Any], sample: Sample, categorical: Collection[str]
    ) -> None:
        self.name, self.config, self.notes = name, make_config(keys), list[str]()
        check_fields(sample, "--target", [name])
        if name not in categorical and value_kind(sample.values(name)) == "fractions":
            raise ConfigError(
                f"--target: {shown(name)} holds quantities, and not classes. For a regression "
                "model use --errors, or else name it in --categorical too"
            )
        weights = [self.config.fields.weight] if self.config.fields.weight else []
        where = self.config.predictions.where
        needed = {name: "the target"} | dict.fromkeys(weights, "weight")
        needed |= dict.fromkeys(where, "where")
        self.source_fields = fields = list(needed)
        self.projection = Projection(fields=fields, needed=needed, numbers=weights, where=where)

    def read(self, batch: Batch) -> tuple[ValidationResult, Values, Floats | None]:
        row_errors = dict(batch.decode_errors)
        wanted = rows_matching(batch, self.projection.where)
        labels = as_labels(batch.column(self.name), batch.format_options.decimal)
        distinct = [None if isinstance(x, str) and x == UNKNOWN else x for x in labels.distinct]
        reader = ClassReader((), np.inf)
        classes = reader.labels(self.name, Coded(distinct, labels.codes), row_errors, optional=True)
        weights = None
        if name := self.config.fields.weight:
            column = as_numbers(batch.column(name), batch.format_options.decimal)
            weights = read_weights(column, row_errors)
        result = ValidationResult.of(batch, wanted, np.zeros(batch.size, np.int64), row_errors)
        codes = np.where(classes.is_filled, classes.starts, NO_CATEGORY)
        return result, Values(np.full(batch.size, np.nan), classes.names, codes), weights


class ErrorTarget:
    def __init__(
        self,
        keys: Mapping[str, Any],
        source: Source,
        labels: Source | None,
        sample: Sample,
        tolerance: float | None,
    ) -> None:
        self.name, self.notes = "errors", list[str]()
        sources: dict[Side, Source] = {"predictions": source}
        self.config = config = inferred_config(
            keys, sources | ({"labels": labels} if labels else {})
        )
        self._labels = LabelLookup(labels, config) if labels else None
        if self._labels and self._labels.rejected:
            self.notes.append(
                f"Left out {counted(self._labels.rejected, 'label')} that had to be rejected."
            )
        self.projection = projection = Projection.of_predictions(config)
        spread = (spread_over(each, sample.cells, projection.taken) for each in projection.spread)
        within = tuple(f"{field}{step}" for field in projection.fields for step in ".[")
        self.source_fields = [*projection.fields, *(name for each in spread for name in each)]
        self.source_fields += [name for name in sample.cells if name.startswith(within)]
        self._validator = PredictionValidator(config)
        self._template = config.new_metrics(bins=2)
        self._loss = self._template.task.error_loss
        self._tolerance = Tolerance(config, tolerance, self.notes)
        if not (self._tolerance.is_known or labels):
            fields, columns = config.metric_fields(), {}
            rows = sample.cells.get(fields["y_true"], {})
            for role, name in fields.items():
                columns[role] = numbers_in([sample.cells.get(name, {}).get(row) for row in rows])
            losses = self._loss.of_events(self._template, columns)
            self._tolerance.learn(losses, f"the first {sample.size:,} rows")

    def read(self, batch: Batch) -> tuple[ValidationResult, Values, Floats | None]:
        result, codes = self._validator.validate(batch), np.full(batch.size, NO_CATEGORY)
        events, rows = result.events, np.flatnonzero(result.usable)
        if self._labels:
            events, is_repeat = self._labels.labelled(result)
            result = replace(result, usable=result.usable.copy(), filtered=result.filtered.copy())
            result.usable[rows[is_repeat]], result.filtered[rows[is_repeat]] = False, True
        assert events.labelled is not None
        if events.labelled.any():
            losses = self._loss.of_events(self._template, events.where(events.labelled).columns)
            if not self._tolerance.is_known:
                first = losses[:_FIRST_LABELLED]
                self._tolerance.learn(first, f"the first {len(first):,} rows with a label")
            codes[rows[events.labelled]] = losses > self._tolerance.value
        weights = np.ones(batch.size)
        weights[rows] = 1 if events.columns["weight"] is None else events.columns["weight"]
        return result, Values(np.full(batch.size, np.nan), [RIGHT, WRONG], codes), weights


class Tolerance:
    """The greatest loss of a prediction that is not wrong."""

    def __init__(self, config: Config, given: float | None, notes: list[str]) -> None:
        self.value, self.is_known, self._notes = (
            0.0,
            TASKS[config.task].error_loss.is_zero_one,
            notes,
        )
        if given is None:
            return
        if self.is_known:
            raise ConfigError(f"--tolerance: applies to regression, and the task is {config.task}")
        if not given >= 0:
            raise ConfigError(f"--tolerance: must be 0 or more, got {given}")
        self._set(given, ".")

    def learn(self, losses: Floats, which: str, weights: Floats | None = None) -> None:
        is_valid, value = losses < LARGEST_LOSS, 0.0  # NaN and infinity are invalid values
        if weights is not None:
            order = np.argsort(losses)
            reached = np.cumsum(weights[order])
            value = losses[order[reached.searchsorted(reached[-1] * (1 - _WORST_SHARE))]]
        elif is_valid.any():
            value = float(np.quantile(losses[is_valid], 1 - _WORST_SHARE))
        self._set(
            float(f"{value:.2g}"), f", as in about a tenth of {which}. --tolerance sets that."
        )

    def _set(self, value: float, why: str) -> None:
        self.value, self.is_known = value, True
        self._notes.append(f"A prediction is wrong if it is off by more than {value:.15g}{why}")
