"""Labels in a file of their own, for `splits` and `tree`, which keep every field of a record."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from streamkpi.config.schema import Config
from streamkpi.errors import SourceError
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.events import Events
from streamkpi.ingest.source import ReadRequest, Source
from streamkpi.ingest.validation.class_limit import ClassLimit
from streamkpi.ingest.validation.labels import LabelValidator
from streamkpi.ingest.validation.predictions import ValidatedPredictions
from streamkpi.ingest.validation.rejects import RejectLog
from streamkpi.metrics.inputs.class_rows import ClassRows, concatenate
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.metrics.inputs.items import Grades, united
from streamkpi.metrics.inputs.plain import as_plain, from_plain
from streamkpi.metrics.task import TASKS


class LabelLookup:
    """As in the join, an id's latest label stands or they add up, and a repeat counts once."""

    def __init__(self, source: Source, config: Config) -> None:
        validator, rejects, found = LabelValidator(config, ClassLimit(())), RejectLog(), []
        self.rejected = 0
        with closing(source):
            for batch in decoded(source, ReadRequest(config, {}, "labels")):
                if batch and batch.size:
                    labels = validator.validate(batch)
                    rejects.add_row_errors(batch, labels.row_errors)
                    self.rejected += len(labels.row_errors)
                    found.append((labels.ids.keys(), labels.times[labels.usable], labels.values))
        if not any(len(keys) for keys, _, _ in found):
            raise SourceError(f"no usable label in {source.name}")
        keys, times, values = zip(*found, strict=True)
        latest_first = np.argsort(np.concatenate(times), kind="stable")[::-1]
        self._keys, rows = np.unique(np.concatenate(keys)[latest_first], return_index=True)
        joined = concatenate(values) if isinstance(values[0], ClassRows) else np.concatenate(values)
        self._values, self._is_used = joined[latest_first[rows]], np.zeros(len(rows), np.bool_)
        if TASKS[config.task].labels_add_up:
            parts: list[list[Grades]] = [[] for _ in rows]
            places = self._keys.searchsorted(np.concatenate(keys)).tolist()
            for place, label in zip(places, as_plain(joined), strict=True):
                parts[place].append(label)
            self._values = from_plain(list(map(united, parts)), joined)

    def labelled(self, result: ValidatedPredictions) -> tuple[Events, Mask]:
        """The events with their labels, and which of them repeat one that had a label."""
        keys = result.join_ids.keys()
        at = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        has_label, is_first = self._keys[at] == keys, np.zeros(len(keys), np.bool_)
        is_first[np.unique(keys, return_index=True)[1]] = True
        is_new = has_label & is_first & ~self._is_used[at]
        self._is_used[at[is_new]] = True
        columns = {**result.events.columns, "y_true": self._values[at]}
        return replace(result.events, columns=columns, labelled=is_new), has_label & ~is_new
