"""Reads a baseline's windows back for several drift rules at once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.drift_state import BaselineSeries, Sample
from streamkpi.analysis.sketch import DISTRIBUTION_BINS
from streamkpi.query.reader import PaneReader
from streamkpi.state.panes import DISTRIBUTIONS, Pane
from streamkpi.state.windows import Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store

Sampler = Callable[[Pane], Sample | None]
Watched = tuple[str, str]  # a field, and the key of a slice


def read_series(
    store: Store,
    selection: Selection,
    samplers: Mapping[str, Sampler],
    firsts: Mapping[str, int],
    end: int,
) -> dict[Watched, BaselineSeries]:
    """`samplers` is by field, and `firsts` has the start of each slice's first window.

    Distributions are read twice, for their bins and then for the shares of those, so that only one
    window is in memory.
    """
    reader = PaneReader(store, replace(selection, keys=list(firsts)))

    def samples() -> Iterator[tuple[Watched, int, Sample]]:
        for start, panes in reader.scan(Window(min(firsts.values()), end)):
            for which, pane in panes.items():
                for field, sample_of in samplers.items() if start >= firsts[which.key] else ():
                    if sample := sample_of(pane):
                        yield (field, which.key), start, sample

    totals: dict[Watched, FieldSketch] = defaultdict(lambda: FieldSketch(DISTRIBUTION_BINS))
    for watched, _, sample in samples() if DISTRIBUTIONS in selection.components else ():
        assert isinstance(sample, FieldSketch)
        totals[watched].merge(sample)
    found: dict[Watched, BaselineSeries] = {}
    for watched, start, sample in samples():
        if watched not in found:
            found[watched] = BaselineSeries(totals.pop(watched, None))
        found[watched].add(start, sample)
    return found
