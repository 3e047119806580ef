"""A monitor's sample of events, as the input of `splits` and `tree`."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from streamkpi.analysis.fields import MISSING, NO_CATEGORY, Values
from streamkpi.api.trees.dataset import Dataset, TrainingChunk, TreeOptions
from streamkpi.api.trees.targets import RIGHT, WRONG, Tolerance
from streamkpi.config.schema import Config
from streamkpi.errors import ConfigError, SourceError, check_choice, counted
from streamkpi.query.period import Period, for_breakdowns
from streamkpi.query.ranges import counted_range, slice_of
from streamkpi.store.store import Store


class SampledDataset(Dataset):
    def __init__(
        self,
        config: Config,
        span: tuple[object, object],
        where: object,
        options: TreeOptions,
        folds: str | None,
    ) -> None:
        """Without a target, it is of the errors."""
        if not config.keeps_samples:
            advice = "name some segments or features" if config.examples else "examples is 0"
            raise ConfigError(f"the monitor keeps no sample of its events: {advice}")
        if options.target and (options.errors or options.tolerance is not None):
            raise ConfigError("give either --target FIELD, or --errors for a model's mistakes")
        with closing(Store(config, writing=False)) as store, store.transaction():
            period = Period.read(store, counted_range(store, *span), for_breakdowns(store))
            period = period.within(slice_of(config, where))
            sample, self._labelled = period.sample(), period.overall.labelled
        if not (events := sample.events(store.schema.task.error_loss)):
            raise SourceError("the monitor's sample has no event with a label in that range")
        fields = {name: values.without(MISSING) for name, values in events.fields.items()}
        others = {"--target": options.target, "--folds": folds}
        named = {flag: [name] for flag, name in others.items() if name}
        for flag, names in (
            named | {"--ignore": options.ignore, "--categorical": options.categorical}
        ).items():
            for name in names:
                check_choice(flag, name, fields)
        fields |= {
            x: _as_categories(fields[x]) for x in (*options.categorical, *others.values()) if x
        }
        self.names = [x for x in fields if x not in (*options.ignore, *others.values())]
        if not self.names:
            raise ConfigError("the sample has no other field to split on: name more in features")
        weights, self._notes = events.weights * events.copies, list[str]()
        self.is_of_errors, self._target = not options.target, options.target or "errors"
        if options.target:
            classes = fields[options.target]
        else:
            if not (tolerance := Tolerance(config, options.tolerance, self._notes)).is_known:
                tolerance.learn(events.losses, "the events", weights)
            is_wrong = (events.losses > tolerance.value).astype(np.intp)
            classes = Values(np.full(len(events), np.nan), [RIGHT, WRONG], is_wrong)
        rows = np.flatnonzero(classes.codes != NO_CATEGORY)
        kept = {name: fields[name][rows] for name in (*self.names, *filter(None, [folds]))}
        self._chunk, self._size = TrainingChunk(classes[rows], weights[rows], kept), len(events)
        # As in Kish's effective sample size.
        self.unit = float(np.average(events.weights, weights=weights / weights.max()))

    def chunks(self) -> Iterator[TrainingChunk]:
        yield self._chunk

    def figures(self, notes: list[str]) -> dict[str, Any]:
        unlabelled = self._size - len(self._chunk.weights)
        counts = {"read": self._size, "rejected": 0, "filtered": 0, "unlabelled": unlabelled}
        source = (
            f"It is from the monitor's sample of {counted(self._labelled, 'event')} with a label. "
            "The sample favours errors, and its rows are weighted to stand for all of those events."
        )
        return {"target": self._target, "events": counts, "notes": [source, *self._notes, *notes]}


def _as_categories(values: Values) -> Values:
    has_number = ~np.isnan(values.numbers)
    numbers, places = np.unique(values.numbers[has_number], return_inverse=True)
    codes = values.codes.copy()
    codes[has_number] = len(values.categories) + places
    names = [*values.categories, *(f"{x:.15g}" for x in numbers)]
    return Values(np.full(len(codes), np.nan), names, codes)
