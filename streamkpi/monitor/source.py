"""What a connector must provide, and what it is told."""

import dataclasses
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from streamkpi.errors import SourceError
from streamkpi.metrics.columns import Faults
from streamkpi.monitor.config import Config
from streamkpi.monitor.config import Side as Side
from streamkpi.monitor.layout import Layout
from streamkpi.monitor.spelling import Spelling
from streamkpi.monitor.times import Times

# Where to resume each partition, in values fit for JSON. None forgets a partition.
Positions: TypeAlias = Mapping[str, Any]

KEY, HEADERS = "@key", "@headers"  # the fields that a message has beside its value

LARGEST_RECORD = 16 * 2**20
TOO_LARGE = "the record is larger than the limit of 16 MiB"

log = logging.getLogger("streamkpi")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """Records from one partition, as columns. It may be empty, and only move the positions."""

    source: str
    side: Side = "predictions"
    partition: str = ""
    size: int = 0
    # Lists or Arrow arrays, by field. A field that the source lacks may be left out.
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    unreadable: Faults = dataclasses.field(default_factory=dict)
    place: Callable[[int], str] = str  # says where a row is, for a person
    raw: Callable[[int], bytes] | None = None
    arrival: Times | None = None  # for records without a timestamp; None for now
    positions: Positions = dataclasses.field(default_factory=dict)  # after these records
    behind: frozenset[str] = frozenset()  # the partitions that have more to read
    done: int = 0
    total: int | None = None
    unit: str = "bytes"  # of `done` and `total`
    drained_at: int | None = None  # all that the source held at this instant has now been given
    gaps: tuple[str, ...] = ()  # what the positions pass over, unread
    is_away: bool = False  # the source does not answer, so how much it holds is unknown
    has_arrays: bool = False  # some records are arrays of rows, and their values are `Several`
    favours_commas: bool = False  # it comes as from a country where 1.234 is a thousand and more
    # Gives all of this file or table again, to look for what settles its spelling.
    reread: "Callable[[], Generator[Batch | None, None, None]] | None" = None
    spelling: Spelling = dataclasses.field(default_factory=Spelling)  # set by the decoder


Watcher: TypeAlias = Callable[[Batch], None]  # hears of each batch, to show progress


@dataclasses.dataclass(eq=False)
class Feed:
    """How one reading of a source stands. Once it is open, only the engine's thread changes it."""

    side: Side
    is_endless: bool = False  # it can never say that it is drained
    is_handed_over: bool = False  # its records come one at a time, and not in its batches
    behind: frozenset[str] = frozenset()
    drained_at: int | None = None
    has_ended: bool = False

    def end(self) -> None:
        self.has_ended = True


@dataclasses.dataclass(frozen=True)
class Request:
    """What to read, and from where on."""

    config: Config
    positions: Positions
    side: Side = "predictions"
    needs_times: bool = False
    accept_gap: bool = False
    may_grow: bool = False  # a later run may find more, so a line may be only half written
    survey: Layout | None = None  # for a first look, in place of what the configuration names
    chosen: Layout | None = None  # likewise, for a whole reading
    warned: set[str] = dataclasses.field(default_factory=set)

    @cached_property
    def layout(self) -> Layout:
        if given := self.survey or self.chosen:
            return given
        if self.side == "labels":
            return Layout.of_labels(self.config)
        return Layout.of_predictions(self.config, needs_times=self.needs_times)

    @property
    def home(self) -> Path:
        """Files inside are known by their path from here, so the folder can move as a whole."""
        return Path(self.config.state).absolute().parent if self.config.state else Path.cwd()

    @cached_property
    def encoding(self) -> str | None:
        return self.config.spelling(self.side).encoding

    def warn(self, message: str, *, about: str | None = None) -> None:
        """Once for each message, or for each thing that messages are about."""
        if not self.survey and (about or message) not in self.warned:
            self.warned.add(about or message)
            log.warning("%s", message)

    def gap(self, missed: str, remedy: str) -> str:
        """Stops the run, unless the user accepts gaps. Then it gives the text to record."""
        if not self.accept_gap:
            raise SourceError(
                f"{missed}. To {remedy}, run once with --accept-gap (accept_gap=True in Python)"
            )
        return missed


class Source(ABC):
    """Something that a Monitor can consume."""

    name: str
    _is_endless = False  # as a pipe that is followed is
    _waits_for_more = False
    _is_topic = False
    _may_be_sampled = True  # so that a first look leaves it as it was

    @abstractmethod
    def _batches(self, request: Request) -> Iterator[Batch | None]:
        """The records after the request's positions. While it waits, it yields None often."""

    def _acknowledge(self, positions: Positions) -> None:  # noqa: B027
        """Hears which positions are in the store."""

    def close(self) -> None:  # noqa: B027
        """Lets go of whatever reading took. The source can be read again afterwards."""
