"""Reads a source as chunks of attributes and a target class, for `splits` and `tree`."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamkpi.analysis.fields import MISSING, NO_CATEGORY, Values
from streamkpi.analysis.trees.rows import is_padded
from streamkpi.api.trees.attributes import UNKNOWN, AttributeSelection, check_fields
from streamkpi.api.trees.targets import ErrorTarget, FieldTarget
from streamkpi.errors import ConfigError, SourceError, counted
from streamkpi.ingest.columns import as_coded, as_labels
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.inference.sample import take_sample
from streamkpi.ingest.inference.schema import provisional_config
from streamkpi.ingest.source import Batch, OnBatch, ReadRequest, Source
from streamkpi.ingest.validation.features import read_feature
from streamkpi.ingest.validation.rejects import RejectLog
from streamkpi.metrics.inputs.columns import Coded, Floats

_MODEL_KEYS = {"task", "positive", "threshold", "k", "y_true", "y_pred", "y_score", "labels", "id"}


@dataclass(frozen=True)
class TreeOptions:
    keys: Mapping[str, Any]  # the configuration keys that the other flags stand for
    target: str | None
    errors: bool
    categorical: Sequence[str]
    ignore: Sequence[str]
    tolerance: float | None


class TrainingChunk(NamedTuple):
    """One batch's usable rows that have a class."""

    classes: Values
    weights: Floats
    fields: dict[str, Values]


class Dataset(ABC):
    names: list[str]  # of the attributes
    is_of_errors: bool
    unit = 1.0  # the weight that is as much evidence as one row

    @abstractmethod
    def chunks(self) -> Iterator[TrainingChunk]: ...

    @abstractmethod
    def figures(self, notes: list[str]) -> dict[str, Any]:
        """The counts and notes for the result. Call it after reading the last chunk."""


class FileDataset(Dataset):
    def __init__(
        self,
        source: Source,
        labels: Source | None,
        options: TreeOptions,
        folds: str | None,
        on_batch: OnBatch,
    ) -> None:
        """`folds` names a field to read besides the attributes."""
        self._on_batch, self.is_of_errors = on_batch, options.errors
        self._source, self._folds = source, [folds] if folds else []
        _check(options)
        named = [*options.categorical, *self._folds, *filter(None, [options.target])]
        named += [name for name in options.keys["fields"].values() if isinstance(name, str)]
        config = provisional_config(options.keys)
        sample = take_sample(source, config, "predictions", named, lambda name: True)
        if not sample.size:
            raise SourceError(f"no usable record in {source.name}")
        for flag, names in (
            ("--categorical", options.categorical),
            ("--ignore", options.ignore),
            ("--folds", self._folds),
        ):
            check_fields(sample, flag, names)
        self.target: FieldTarget | ErrorTarget
        if options.target:
            self.target = FieldTarget(options.target, options.keys, sample, options.categorical)
        else:
            self.target = ErrorTarget(options.keys, source, labels, sample, options.tolerance)
        within = tuple(f"{name}." for name in options.ignore)
        excluded = {*self.target.source_fields, *options.ignore, *self._folds}
        excluded |= {name for name in sample.cells if name.startswith(within)}
        self.attributes = AttributeSelection(sample, excluded, options.categorical)
        self.names = self.attributes.names
        self._counts = Counter(dict.fromkeys(("read", "rejected", "filtered", "unlabelled"), 0))

    def chunks(self) -> Iterator[TrainingChunk]:
        own, rejects, count = self.target.projection, RejectLog(), 0
        fields = list(dict.fromkeys([*own.fields, *self.attributes.names, *self._folds]))
        projection = replace(own, fields=fields, numbers=[*own.numbers, *self.attributes.numeric])
        request = ReadRequest(self.target.config, {}, own_projection=projection)
        with closing(self._source):
            for batch in decoded(self._source, request):
                if batch and batch.size:
                    chunk = self._chunk(batch, rejects)
                    count += len(chunk.weights)
                    self._on_batch(batch)
                    yield chunk
        if not count:
            counts = ", ".join(f"{n:,} {outcome}" for outcome, n in self._counts.items())
            raise SourceError(f"no usable record in {self._source.name}: {counts}")

    def figures(self, notes: list[str]) -> dict[str, Any]:
        counts, own = dict(self._counts), [*self.target.notes, *self.attributes.notes()]
        for outcome, why in (("rejected", "had to be rejected"), ("unlabelled", "had no class")):
            if counts[outcome]:
                own.append(f"Left out {counted(counts[outcome], 'row')} that {why}.")
        return {"target": self.target.name, "events": counts, "notes": own + notes}

    def _chunk(self, batch: Batch, rejects: RejectLog) -> TrainingChunk:
        result, classes, weights = self.target.read(batch)
        rejects.add_row_errors(batch, result.row_errors)
        rows = np.flatnonzero(result.usable & (classes.codes != NO_CATEGORY))
        self._counts.update(
            read=batch.size,
            rejected=len(result.row_errors),
            filtered=int(result.filtered.sum()),
            unlabelled=int(result.usable.sum()) - len(rows),
        )
        names = [*self.attributes.names, *self._folds]
        fields = {name: self._values(batch, name)[rows] for name in names}
        weights = np.ones(batch.size) if weights is None else weights
        return TrainingChunk(classes[rows], weights[rows], fields)

    def _values(self, batch: Batch, name: str) -> Values:
        column = batch.column(name)
        if name not in self.attributes.numeric:
            labels = as_labels(column, batch.format_options.decimal)
            return Values.read(name, labels, {}, is_categorical=True).without(UNKNOWN)
        observed = read_feature(column, batch.format_options.decimal)
        assert observed.numbers is not None
        codes, words = np.full(batch.size, NO_CATEGORY), observed.categories
        if words is not None:
            codes[words.is_filled] = words.entry_codes()
        values = Values(observed.numbers, [] if words is None else words.names, codes)
        if name in self.attributes.unpadded:
            values = _with_codes(values, as_coded(column))
        return values.without(UNKNOWN).without(MISSING)


def _with_codes(values: Values, cells: Coded) -> Values:
    """Each cell such as 5.10 becomes a category."""
    padded = [at for at, value in enumerate(cells.distinct) if is_padded(value)]
    is_code = np.isin(cells.codes, padded)
    codes = len(values.categories) + np.searchsorted(padded, cells.codes)
    return Values(
        np.where(is_code, np.nan, values.numbers),
        [*values.categories, *(cells.distinct[at].strip() for at in padded)],
        np.where(is_code, codes, values.codes),
    )


def _check(options: TreeOptions) -> None:
    if bool(options.target) == options.errors:
        raise ConfigError("give either --target FIELD, or --errors for a model's mistakes")
    given = sorted(_MODEL_KEYS & {*options.keys, *options.keys["fields"]})
    if options.target and (given := given + ["tolerance"] * (options.tolerance is not None)):
        raise ConfigError(f"--{given[0].replace('_', '-')}: applies only with --errors")
