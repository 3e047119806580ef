"""Offers a batch's labelled events to the samples of their windows."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np

from streamkpi.accumulators.digests import combined, of_spans, of_texts
from streamkpi.analysis.fields import MISSING
from streamkpi.config.features import Features
from streamkpi.config.schema import Config
from streamkpi.ingest.digests import Digests, digests_of_column
from streamkpi.ingest.events import Events
from streamkpi.metrics.inputs.class_rows import ClassRows, Indexes
from streamkpi.metrics.task import ValueType
from streamkpi.state.column_blocks import Table, pack
from streamkpi.state.samples.component import COPIES, KEY, PRIORITY, EventSample, loss_column
from streamkpi.state.samples.selection import TIE_BITS, draws_of
from streamkpi.state.tables import ID, TIME, table_of_fields

_TIES = np.uint64(2**TIE_BITS - 1)
(_OF_MISSING,) = digests_of_column(ClassRows.single([MISSING], np.zeros(1)), 1)


class Sampler:
    def __init__(self, config: Config, features: Features) -> None:
        self._features, self._template = features, config.new_metrics(bins=2)
        self._task = task = self._template.task
        # A score for each class would outweigh all the rest, so the losses are kept in its place.
        self._roles = [x for x, kind in task.roles.items() if kind is not ValueType.CLASS_SCORES]
        losses = [task.loss().name, *(rule.explained_loss(task.name) for rule in config.alerts)]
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
        table = self._table(some := events[chosen])
        table[KEY] = keys[chosen] & ~_TIES | _digests(table, len(chosen)) & _TIES
        table |= {PRIORITY: priorities[chosen], COPIES: np.ones(len(chosen))}
        for loss in self._losses if len(chosen) else ():
            table[loss_column(loss.name)] = loss.of_events(self._template, some.columns)
        if is_anonymous:
            table = {name: column for name, column in table.items() if name not in (ID, TIME)}
        blocks = pack(table, [0, *accumulate(len(own) for _, _, own in offers)])
        for (sample, limits, own), block in zip(offers, blocks, strict=True):
            sample.add([block] if len(own) else [], len(own), limits, size)

    def _priorities(self, events: Events) -> Any:
        losses = np.fmax(self._losses[0].of_events(self._template, events.columns), 0)
        weights = events.columns["weight"]
        return losses if weights is None else losses * weights.clip(max=1e200)

    def _keys(self, events: Events) -> Digests:
        """From the id, the time and the output, or without an id, from all that is kept."""
        size, known = len(events), events.identities
        times = (known.times if known else events.times).view(np.uint64)
        if not (known and known.ids.is_filled.any()):
            return combined([times, _digests(self._table(events), size)])
        output = events.columns[self._task.numeric_output or "y_pred"]
        keys = combined([of_spans(*known.ids.spans), times, digests_of_column(output, size)])
        if len(lacking := np.flatnonzero(~known.ids.is_filled)):
            keys[lacking] = self._keys(events[lacking])
        return keys

    def _table(self, events: Events) -> Table:
        roles = {x: column for x in self._roles if (column := events.columns[x]) is not None}
        return roles | table_of_fields(events, self._features)


def _digests(table: Table, size: int) -> Digests:
    """Of each row's values. A missing one adds nothing, as another batch may lack its column."""
    total, names = np.zeros(size, np.uint64), [name for name in table if name not in (ID, TIME)]
    for name, of_name in zip(names, of_texts(names), strict=True):
        own = digests_of_column(table[name], size)
        total += own * (of_name | np.uint64(1)) * (own != _OF_MISSING)
    return total
