"""Panes, and the changes to them that wait for the next checkpoint."""

from collections import Counter, deque
from dataclasses import dataclass, field
from enum import Flag, IntEnum, auto
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamkpi.alerts.profiles import Profile
from streamkpi.analysis.comparison import Comparison
from streamkpi.analysis.ledger import Ledger
from streamkpi.config.schema import Config
from streamkpi.ingest.validation.rejects import KEPT_REJECTS, Reject
from streamkpi.metrics.base import DEFAULT_BINS, Metrics
from streamkpi.store.blobs import BlobChanges
from streamkpi.times import Times

SEGMENT_BINS = 4096
OVERALL = ""  # the field and the value of a window's pane of everything

_MOST_UNSAVED_PANES = 20_000

K = TypeVar("K")


class Kind(IntEnum):
    """A window's panes of each kind are kept apart. Its figures merge the first three."""

    FINAL = 0
    DRAFT = 1  # the metrics of a window that still takes labels, which a correction discards
    LATE = 2  # what came too late for the rules
    FOR_RULES = 3  # what only they read: labels by their own time, and the share of rejects


COUNTED = (Kind.FINAL, Kind.DRAFT, Kind.LATE)


class Extra(Flag):
    """What a pane has besides its metrics. A reader merges only those that it needs."""

    NONE = 0
    PROFILES = auto()
    LOSSES = auto()
    SCORES = auto()
    COMPARISONS = auto()
    ALL = PROFILES | LOSSES | SCORES | COMPARISONS


WEIGHTS = "weights"  # a ledger, and a category in others: the sums of weights and of their squares
EVENTS = "events"


def loss_ledger(loss: str, feature: str) -> str:
    return f"{loss} {feature}"


class Slice(NamedTuple):
    field: str
    value: str


EVERYTHING = Slice(OVERALL, OVERALL)


class PaneKey(NamedTuple):
    start: int
    field: str
    value: str


@dataclass
class Pane:
    """The state of one window and one slice: everything, or one value of one segment."""

    metrics: Metrics
    predictions: int = 0  # with a label or without
    profiles: dict[str, Profile] = field(default_factory=dict)
    ledgers: dict[str, Ledger] = field(default_factory=dict)  # weights and losses, by a feature
    scores: Ledger | None = None  # the weights predicted negative and positive, by score
    comparisons: dict[str, Comparison] = field(default_factory=dict)  # by the challenger's field

    @classmethod
    def empty(cls, config: Config, field: str) -> "Pane":
        return cls(config.new_metrics(DEFAULT_BINS if field == OVERALL else SEGMENT_BINS))

    def merge(self, other: "Pane") -> None:
        """Its metrics and profiles."""
        self.metrics.merge(other.metrics)
        self.predictions += other.predictions
        for name, profile in other.profiles.items():
            self.profile(name).merge(profile)

    def profile(self, name: str) -> Profile:
        if name not in self.profiles:
            self.profiles[name] = Profile()
        return self.profiles[name]

    def ledger(self, name: str) -> Ledger:
        if name not in self.ledgers:
            self.ledgers[name] = Ledger()
        return self.ledgers[name]

    def ledger_of_scores(self) -> Ledger:
        self.scores = self.scores or Ledger()
        return self.scores

    def comparison(self, name: str) -> Comparison:
        if name not in self.comparisons:
            self.comparisons[name] = Comparison(self.metrics.task.name, **self.metrics.settings)
        return self.comparisons[name]


def pane_in(panes: dict[K, Pane], key: K, config: Config, field: str) -> Pane:
    """Made if need be."""
    if key not in panes:
        panes[key] = Pane.empty(config, field)
    return panes[key]


@dataclass
class Changes:
    """All that one checkpoint writes, in one transaction."""

    panes: dict[PaneKey, Pane] = field(default_factory=dict)
    late: dict[PaneKey, Pane] = field(default_factory=dict)
    for_rules: dict[PaneKey, Pane] = field(default_factory=dict)
    # The records that no pane counts, by window and fate.
    tallies: Counter[tuple[int, str]] = field(default_factory=Counter)
    # Of the predictions that have waited, how many are now "labelled", and how many "expired".
    outcomes: Counter[str] = field(default_factory=Counter)
    rejects: deque[Reject] = field(default_factory=lambda: deque(maxlen=KEPT_REJECTS))
    # By kind and name: positions, clocks, and whatever else a restart needs to carry on.
    progress: dict[tuple[str, str], Any] = field(default_factory=dict)
    records: int = 0
    drafts: dict[PaneKey, Pane] = field(default_factory=dict)
    discarded: set[int] = field(default_factory=set)
    finished: set[int] = field(default_factory=set)  # the windows whose drafts become final
    blobs: BlobChanges = field(default_factory=BlobChanges)

    @property
    def are_many_panes(self) -> bool:
        """Past this, they would take more than about 100 MB."""
        return len(self.panes) + len(self.late) > _MOST_UNSAVED_PANES

    def are_mostly_before(self, start: int) -> bool:
        """Panes that the stream has left behind gain nothing by waiting in memory."""
        return 2 * sum(key.start < start for key in self.panes) > len(self.panes)

    def __bool__(self) -> bool:
        return bool(self.records or self.progress or self.blobs or self.for_rules)

    def tally(self, fate: str, starts: Times, sign: int = 1) -> None:
        for start, count in zip(*np.unique(starts, return_counts=True), strict=True):
            self.tallies[int(start), fate] += sign * int(count)

    def add_counts(self, other: Any) -> None:
        """Of other changes, all but the panes and the progress."""
        self.records += other.records
        self.tallies.update(other.tallies)
        self.outcomes.update(other.outcomes)
        self.rejects.extend(other.rejects)

    def discard_drafts(self, start: int) -> None:
        self.drafts = {key: pane for key, pane in self.drafts.items() if key.start != start}
        self.discarded.add(start)
