"""Offers a batch's labelled events to the samples of their windows."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from streamkpi.accumulators.digests import of_texts
from streamkpi.accumulators.draws import RowHashes
from streamkpi.analysis.fields import MISSING
from streamkpi.config.features import Features
from streamkpi.config.schema import Config
from streamkpi.ingest.events import Events
from streamkpi.metrics.inputs.class_rows import ClassRows, Indexes, concatenate
from streamkpi.metrics.inputs.columns import Coded
from streamkpi.metrics.task import ValueType
from streamkpi.state.column_blocks import Table, pack
from streamkpi.state.custom.component import bounded
from streamkpi.state.samples.component import COPIES, KEY, PRIORITY, EventSample, loss_column
from streamkpi.state.samples.selection import TIE_BITS, Hashes, draws_of
from streamkpi.state.tables import ID, TIME, table_of_fields

_TIES = np.uint64(2**TIE_BITS - 1)
(_OF_MISSING,) = of_texts([MISSING])


class Sampler:
    def __init__(self, config: Config, features: Features) -> None:
        self._features, self._template = features, config.new_metrics(bins=2)
        self._task = task = self._template.task
        # A score for each class would outweigh all the rest, so the losses are kept in its place.
        self._roles = [x for x, kind in task.roles.items() if kind is not ValueType.CLASS_SCORES]
        losses = [
            task.loss().name,
            task.error_loss.name,
            *(rule.explained_loss(task.name) for rule in config.alerts),
        ]
        self._custom = [metric.key for metric in config.metrics]
        self._losses = [task.loss(name) for name in dict.fromkeys(filter(None, losses))]

    def offer(
        self,
        events: Events,
        samples: Iterable[tuple[EventSample, Indexes | slice]],
        size: int,
        *,
        is_anonymous: bool,
    ) -> None:
        """Each sample comes with its rows. Only those that it may keep are made into a table."""
        keys, priorities = self._keys(events), self._priorities(events)
        draws, places, offers = draws_of(keys), np.arange(len(events)), []
        for sample, rows in samples:
            own = places[rows][sample.limits.admit(draws[rows], priorities[rows])]
            limits = sample.limits.narrowed(draws[own], priorities[own], size, are_distinct=False)
            offers.append((sample, limits, own[limits.admit(draws[own], priorities[own])]))
        chosen = np.concatenate([own for _, _, own in offers])
        some = events[chosen]
        losses = {
            loss_column(loss.name): loss.of_events(self._template, some.columns)
            for loss in (self._losses if len(some) else ())
        }
        for key in filter(some.custom.__contains__, self._custom):
            losses[loss_column(key)] = bounded(some.custom[key])
        table = self._roles_of(some) | losses | table_of_fields(some, self._features)
        table[KEY] = keys[chosen] & ~_TIES | self._hash_all(some, losses) & _TIES
        table |= {PRIORITY: priorities[chosen], COPIES: np.ones(len(chosen))}
        if is_anonymous:
            table = {name: column for name, column in table.items() if name not in (ID, TIME)}
        blocks = pack(table, [0, *accumulate(len(own) for _, _, own in offers)])
        for (sample, limits, own), block in zip(offers, blocks, strict=True):
            sample.add([block] if len(own) else [], len(own), limits, size)

    def _priorities(self, events: Events) -> Any:
        losses = np.fmax(self._losses[0].of_events(self._template, events.columns), 0)
        weights = events.columns["weight"]
        return losses if weights is None else losses * weights.clip(max=1e200)

    def _keys(self, events: Events) -> Hashes:
        """Hashes each event's id, time and output. Without an id, it hashes every kept field."""
        known = events.identities
        if not (known and (has_id := known.ids.is_filled).any()):
            return self._hash_all(events)
        hashes, output = RowHashes(len(events)), self._task.numeric_output or "y_pred"
        hashes.add_texts(*known.ids.spans)
        _add(hashes, {TIME: known.times, output: events.columns[output]})
        keys = hashes.result()
        if not has_id.all():
            keys[~has_id] = self._hash_all(events.where(~has_id))
        return keys

    def _hash_all(self, events: Events, more: Table | None = None) -> Hashes:
        hashes = RowHashes(len(events))
        _add(hashes, more or {})
        _add(hashes, self._roles_of(events) | {TIME: (events.identities or events).times})
        _add(hashes, {f"segment {name}": column for name, column in events.segments.items()})
        _add(hashes, {f"crossed {name}": column for name, column in events.crossed.items()})
        for name in self._features.among(events.features):
            values = events.features[name]
            _add(hashes, {f"numbers {name}": values.numbers, f"words {name}": values.categories})
        return hashes.result()

    def _roles_of(self, events: Events) -> Table:
        return {x: column for x in self._roles if (column := events.columns[x]) is not None}


def _add(hashes: RowHashes, columns: Mapping[str, Any]) -> None:
    for salt, column in zip(of_texts(list(columns)).tolist(), columns.values(), strict=True):
        if isinstance(column, Coded):
            hashes.add_names(
                salt, _digests(column.distinct), column.codes.astype(np.int64, copy=False)
            )
        elif isinstance(column, ClassRows) and column.names:
            lists = concatenate([column]) if column.codes is None else column
            assert lists.codes is not None
            hashes.add_lists(salt, _digests(lists.names), lists.codes, lists.starts, lists.stops)
        elif isinstance(column, np.ndarray):
            hashes.add_numbers(salt, column)


def _digests(names: list[Any]) -> Hashes:
    """A missing value is 0, as it is in a batch that lacks its column."""
    digests = of_texts([MISSING if name is None else name for name in names])
    return np.where(digests == _OF_MISSING, 0, digests)
