"""Pins the rules' baselines. Those with the same span and panes are read and stored once."""

from collections.abc import Sequence
from functools import partial

from streamkpi.alerts.fields.vocabulary import Vocabulary, VocabularyBuilder
from streamkpi.alerts.incidents import Span
from streamkpi.query.baseline import Baseline
from streamkpi.query.period import Period, for_breakdowns
from streamkpi.query.samples import sample_in
from streamkpi.state.baselines import PINS, REFERENCE_OWNER, VOCABULARIES, Pin, pin
from streamkpi.state.checkpoint import Checkpointed, Delta
from streamkpi.state.samples.component import EventSample
from streamkpi.state.windows import Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store


class Baselines(Checkpointed):
    def __init__(self, store: Store) -> None:
        self._store, self._pins, self._unsaved = store, store.state.read(PINS), Delta()
        # Rules advance together, so those that can share a baseline pin it between two checkpoints.
        self._shared: dict[str, Pin] = {}
        self.reference = Baseline.of(store, REFERENCE_OWNER, for_breakdowns(store))
        self._vocabularies = store.state.read(VOCABULARIES)

    def __contains__(self, owner: str) -> bool:
        return owner in self._pins

    def pin_of(self, owner: str) -> Pin | None:
        return self._pins.get(owner)

    def vocabulary_of(self, field: str) -> Vocabulary:
        """In the reference data."""
        return self._vocabularies.get(field) or VocabularyBuilder().build()

    def load(self, found: Pin, selection: Selection) -> Baseline:
        if found.id in self._unsaved.baselines:
            panes = self._unsaved.baselines[found.id]
            sampled = partial(sample_in, self._store, panes)
            return Baseline(self._store, found.span, panes, sampled=sampled)
        return Baseline.load(self._store, found, selection)

    def pin(
        self,
        owner: str,
        span: Window,
        selection: Selection,
        without: Sequence[Span] = (),
        *,
        with_sample: bool = False,
    ) -> None:
        if (key := repr((span, selection, without, with_sample))) not in self._shared:
            period = Period.read(self._store, span, selection, without)
            if with_sample and (table := period.sample().table):
                period.overall.component(EventSample.TYPE).add_anonymous(table)
            self._shared[key] = pin(self._unsaved, span, period.panes)
        self._put(owner, self._shared[key])

    def pin_reference(self, owner: str) -> None:
        self._put(owner, self._pins[REFERENCE_OWNER])

    def _put(self, owner: str, made: Pin) -> None:
        if self._pins.get(owner) != made:
            self._pins[owner] = made
            self._unsaved.put(PINS, owner, made)

    def release(self, owner: str) -> None:
        if self._pins.pop(owner, None):
            self._unsaved.put(PINS, owner, None)

    def stage(self, delta: Delta) -> None:
        delta.baselines |= self._unsaved.baselines
        for owner, each in self._unsaved.unsaved(PINS).items():
            delta.put(PINS, owner, each)
        self._unsaved, self._shared = Delta(), {}
