"""Reads baselines' windows back. A pane holds every field, so many series are fitted at once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.baseline_series import BaselineSeries
from streamkpi.alerts.drift_state import Reader, Sample
from streamkpi.alerts.fields.sample import Census, FieldSample
from streamkpi.alerts.fields.vocabulary import VocabularyBuilder
from streamkpi.analysis.sketch import DISTRIBUTION_BINS
from streamkpi.query.reader import PaneReader
from streamkpi.rules.drift.state import SeriesState
from streamkpi.state.panes import Pane
from streamkpi.state.windows import Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store

_FITTED_AT_ONCE = 512


class SeriesName(NamedTuple):
    key: str  # of the slice
    field: str
    rule: str


class FitRequest(NamedTuple):
    first: int  # the start of its first window
    sample: Callable[[Pane], Sample | None]
    fit: Callable[[BaselineSeries], SeriesState]
    reader: Reader | None = None
    choose_reader: Callable[[Census], Reader] | None = None  # for a field that has none yet


def fit_all(
    store: Store, selection: Selection, requests: Mapping[SeriesName, FitRequest], end: int
) -> dict[SeriesName, SeriesState]:
    names, fitted = sorted(requests), dict[SeriesName, SeriesState]()
    for at in range(0, len(names), _FITTED_AT_ONCE):
        some = {name: requests[name] for name in names[at : at + _FITTED_AT_ONCE]}
        reader = PaneReader(store, replace(selection, keys=sorted({name.key for name in some})))
        fitted |= {name: some[name].fit(x) for name, x in _series(reader, some, end).items()}
    return fitted


class _CensusBuilder:
    def __init__(self) -> None:
        self._total, self.vocabulary = FieldSketch(DISTRIBUTION_BINS), VocabularyBuilder()
        self._has_decisions = True

    def add(self, sample: FieldSample) -> None:
        self._total.merge(sample.sketch)
        self.vocabulary.add_window({name: x for name, (x, _) in sample.sketch.categories.items()})
        self._has_decisions &= sample.positive_rate is not None

    def build(self) -> Census:
        return Census(self._total, self.vocabulary.build(), self._has_decisions)


def _series(
    reader: PaneReader, requests: Mapping[SeriesName, FitRequest], end: int
) -> dict[SeriesName, BaselineSeries]:
    """A field is read twice, for its bins and then for their shares, so one window is in memory."""
    unknown = {name: request for name, request in requests.items() if request.choose_reader}
    builders = {name: _CensusBuilder() for name in unknown}
    for name, _, sample in _samples(reader, unknown, end):
        assert isinstance(sample, FieldSample)
        builders[name].add(sample)
    found = {
        name: BaselineSeries(
            x.choose_reader(builders[name].build()) if x.choose_reader else x.reader
        )
        for name, x in requests.items()
    }
    for name, start, sample in _samples(reader, requests, end):
        if isinstance(sample, FieldSample) and name in builders:
            sample = sample._replace(novel=builders[name].vocabulary.once)
        found[name].add(start, sample)
    return found


def _samples(
    reader: PaneReader, requests: Mapping[SeriesName, FitRequest], end: int
) -> Iterator[tuple[SeriesName, int, Sample]]:
    by_key = defaultdict(list)
    for name, request in requests.items():
        by_key[name.key].append((name, request))
    first = min((request.first for request in requests.values()), default=end)
    for start, panes in reader.scan(Window(first, end)):
        for which, pane in panes.items():
            for name, request in by_key[which.key]:
                if start >= request.first and (sample := request.sample(pane)):
                    yield name, start, sample
