"""Reads every field of a source beside a target, for `splits` and `tree`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamkpi.analysis.fields import MISSING, NO_CATEGORY, Values
from streamkpi.api.trees.attributes import UNKNOWN, Survey, check_fields
from streamkpi.api.trees.targets import ErrorTarget, FieldTarget, Target
from streamkpi.errors import ConfigError, SourceError, counted
from streamkpi.ingest.columns import as_labels
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.inference.sample import take_sample
from streamkpi.ingest.inference.schema import provisional_config
from streamkpi.ingest.source import Batch, OnBatch, ReadRequest, Source
from streamkpi.ingest.validation.features import observe_feature
from streamkpi.ingest.validation.rejects import RejectLog
from streamkpi.metrics.inputs.columns import Floats

_MODEL_KEYS = {"task", "positive", "threshold", "y_true", "y_pred", "y_score"}


@dataclass(frozen=True)
class Question:
    keys: Mapping[str, Any]  # of a configuration
    target: str | None
    errors: bool
    categorical: Sequence[str]
    ignore: Sequence[str]
    tolerance: float | None


class Lot(NamedTuple):
    """Some rows that have a class."""

    classes: Values
    weights: Floats
    fields: dict[str, Values]


class Cases:
    def __init__(self, source: Source, question: Question, folds: str | None = None) -> None:
        """The field of the `folds` is read too."""
        self._source, self._folds = source, [folds] if folds else []
        _check(question)
        named = [*question.categorical, *self._folds, *filter(None, [question.target])]
        named += [name for name in question.keys["fields"].values() if isinstance(name, str)]
        config = provisional_config(question.keys)
        sample = take_sample(source, config, "predictions", named, lambda name: True)
        if not sample.size:
            raise SourceError(f"no usable record in {source.name}")
        for flag, names in (
            ("--categorical", question.categorical),
            ("--ignore", question.ignore),
            ("--folds", self._folds),
        ):
            check_fields(sample, flag, names)
        self.target: Target
        if question.target:
            is_sure = question.target in question.categorical
            self.target = FieldTarget(question.target, question.keys, sample, is_sure=is_sure)
        else:
            self.target = ErrorTarget(question.keys, source, sample, question.tolerance)
        within = tuple(f"{name}." for name in question.ignore)
        taken = {*self.target.taken, *question.ignore, *self._folds}
        taken |= {name for name in sample.cells if name.startswith(within)}
        self._survey = Survey.of(sample, taken, question.categorical)
        kept = {*self._survey.numeric, *self._survey.categorical}
        self.names = [name for name in sample.cells if name in kept]
        self._fates = Counter(dict.fromkeys(("read", "rejected", "filtered", "unlabelled"), 0))

    def lots(self, watch: OnBatch) -> Iterator[Lot]:
        own, rejects, count = self.target.projection, RejectLog(), 0
        fields = list(dict.fromkeys([*own.fields, *self.names, *self._folds]))
        projection = replace(own, fields=fields, numbers=[*own.numbers, *self._survey.numeric])
        with closing(self._source):
            for batch in decoded(
                self._source, ReadRequest(self.target.config, {}, chosen=projection)
            ):
                if batch and batch.size:
                    lot = self._lot(batch, rejects)
                    count += len(lot.weights)
                    watch(batch)
                    yield lot
        if not count:
            fates = ", ".join(f"{n:,} {fate}" for fate, n in self._fates.items())
            raise SourceError(f"no usable record in {self._source.name}: {fates}")

    def figures(self, notes: list[str]) -> dict[str, Any]:
        """Once it has been read."""
        fates = self._fates
        told = [*self.target.notes, *self._survey.notes()]
        for fate, why in (("rejected", "had to be rejected"), ("unlabelled", "had no class")):
            told += [f"Left out {counted(fates[fate], 'row')} that {why}."] if fates[fate] else []
        return {"target": self.target.name, "events": dict(fates), "notes": told + notes}

    def _lot(self, batch: Batch, rejects: RejectLog) -> Lot:
        sorting, classes, weights = self.target.read(batch)
        rejects.add_faults(batch, sorting.row_errors)
        rows = np.flatnonzero(sorting.usable & (classes.codes != NO_CATEGORY))
        self._fates.update(
            read=batch.size,
            rejected=len(sorting.row_errors),
            filtered=int(sorting.filtered.sum()),
            unlabelled=int(sorting.usable.sum()) - len(rows),
        )
        fields = {name: self._values(batch, name)[rows] for name in [*self.names, *self._folds]}
        return Lot(classes[rows], np.ones(len(rows)) if weights is None else weights[rows], fields)

    def _values(self, batch: Batch, name: str) -> Values:
        column = batch.columns.get(name, [None] * batch.size)
        if name not in self._survey.numeric:
            return Values.read(name, as_labels(column), {}, is_categorical=True).without(UNKNOWN)
        observed = observe_feature(column, batch.format_options.decimal)
        assert observed.numbers is not None
        codes, words = np.full(batch.size, NO_CATEGORY), observed.categories
        if words is not None:
            codes[words.is_filled] = words.entry_codes()
        values = Values(observed.numbers, [] if words is None else words.names, codes)
        return values.without(UNKNOWN).without(MISSING)


def _check(question: Question) -> None:
    if bool(question.target) == question.errors:
        raise ConfigError("give either --target FIELD, or --errors for a model's mistakes")
    given = sorted(_MODEL_KEYS & {*question.keys, *question.keys["fields"]})
    if question.target and (given := given + ["tolerance"] * (question.tolerance is not None)):
        raise ConfigError(f"--{given[0].replace('_', '-')}: applies only with --errors")
