"""What a connector must provide, and what it is told."""

import dataclasses
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from streamkpi.config.format_options import FormatOptions
from streamkpi.config.schema import Config
from streamkpi.config.schema import Side as Side
from streamkpi.errors import SourceError
from streamkpi.ingest.projection import Projection
from streamkpi.metrics.inputs.columns import RowErrors
from streamkpi.times import Times

# Where to resume each partition, in values fit for JSON. None forgets a partition.
Positions: TypeAlias = Mapping[str, Any]

KEY, HEADERS = "@key", "@headers"  # the fields that a message has beside its value
WHOLE = "@record"  # in a sample, the column that holds each record as it is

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
    unreadable: RowErrors = dataclasses.field(default_factory=dict)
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
    format_options: FormatOptions = dataclasses.field(
        default_factory=FormatOptions
    )  # set by the decoder

    def column(self, field: str) -> Any:
        """All null if the source lacks the field."""
        return self.columns[field] if field in self.columns else [None] * self.size


OnBatch: TypeAlias = Callable[[Batch], None]  # hears of each batch, to show progress


@dataclasses.dataclass(frozen=True)
class ReadRequest:
    """What to read, and from where on."""

    config: Config
    positions: Positions
    side: Side = "predictions"
    needs_times: bool = False
    accept_gap: bool = False
    may_grow: bool = False  # a later run may find more, so a line may be only half written
    survey: Projection | None = None  # for a first look, in place of what the configuration names
    chosen: Projection | None = None  # likewise, for a whole reading
    warned: set[str] = dataclasses.field(default_factory=set)

    @cached_property
    def projection(self) -> Projection:
        if given := self.survey or self.chosen:
            return given
        if self.side == "labels":
            return Projection.of_labels(self.config)
        return Projection.of_predictions(self.config, needs_times=self.needs_times)

    @property
    def home(self) -> Path:
        """Files inside are known by their path from here, so the folder can move as a whole."""
        return Path(self.config.state).absolute().parent if self.config.state else Path.cwd()

    @cached_property
    def encoding(self) -> str | None:
        return self.config.format_options(self.side).encoding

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
    is_endless = False  # as a pipe that is followed is
    waits_for_more = False
    is_topic = False
    may_be_sampled = True  # so that a first look leaves it as it was

    @abstractmethod
    def batches(self, request: ReadRequest) -> Iterator[Batch | None]:
        """The records after the request's positions. While it waits, it yields None often."""

    def acknowledge(self, positions: Positions) -> None:  # noqa: B027
        """Hears which positions are in the store."""

    def close(self) -> None:  # noqa: B027
        """Lets go of whatever reading took. The source can be read again afterwards."""
