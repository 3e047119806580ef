"""The interface of a connector: a `Source` takes a `ReadRequest` and yields each `Batch`."""

import dataclasses
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import pyarrow as pa

from streamkpi.config.format_options import FormatOptions
from streamkpi.config.schema import Config
from streamkpi.config.schema import Side as Side
from streamkpi.errors import SourceError
from streamkpi.format1_pickles import LoadsFormat1
from streamkpi.ingest.arrays import Rows
from streamkpi.ingest.columns import take_rows, to_array
from streamkpi.ingest.paths import roots_of
from streamkpi.ingest.projection import Projection
from streamkpi.metrics.inputs.columns import RowErrors
from streamkpi.times import Times

# Where to resume each partition, as JSON values. None deletes a partition's position.
Positions: TypeAlias = Mapping[str, Any]
# With this among them, a partition without a position is read whole, whatever `start` says.
FROM_THE_START = "from the start"

KEY, HEADERS = "@key", "@headers"  # the fields for a Kafka message's key and headers
WHOLE = "@record"  # in a sample, the column that holds each whole record

LARGEST_RECORD = 16 * 2**20
TOO_LARGE = "the record is larger than the limit of 16 MiB"

T = TypeVar("T")
F = TypeVar("F", bound=Hashable)

log = logging.getLogger("streamkpi")


def is_on_envelope(field: str) -> bool:
    """Whether the field is in a Kafka message's key or headers, and not in its value."""
    return roots_of(field) <= {KEY, HEADERS}


class SharedWork:
    """Caches conversions of a batch's columns, for the models that share the batch."""

    def __init__(self) -> None:
        self._lock, self._made = threading.Lock(), dict[Any, tuple[Any, Any]]()

    def once(self, make: Callable[..., T], column: Any, *arguments: Hashable) -> T:
        """The result must not be changed."""
        with self._lock:
            if (key := (make, id(column), arguments)) not in self._made:
                self._made[key] = make(column, *arguments), column  # which keeps its id its own
            return cast(T, self._made[key][0])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """Records from one partition, as columns. It may be empty, and only move the positions."""

    source: str = ""
    side: Side = "predictions"
    partition: str = ""
    size: int = 0
    # By field: a source gives lists or Arrow arrays, and the batch holds `to_array` of each.
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    decode_errors: RowErrors = dataclasses.field(default_factory=dict)
    # The undecoded rows that a setting would make readable, with the type of error to stop with.
    fixable: Mapping[int, type[Exception]] = dataclasses.field(default_factory=dict)
    # A mask of the rows that do not show whether the setting is needed, such as 03/03/2024.
    inconclusive: Any = None
    records: Any = None  # each row's record, if some records were split into rows
    place: Callable[[int], str] = str  # a row's location for messages, such as "a.csv, line 3"
    raw: Callable[[int], bytes] | None = None  # a row's original bytes
    arrival: Times | None = None  # for records without a timestamp; None means now
    positions: Positions = dataclasses.field(default_factory=dict)  # after these records
    # From those positions and a record's number, the positions just before that record.
    rewind: Callable[[Positions, int], Positions] | None = None
    behind: frozenset[str] = frozenset()  # the partitions that have more to read
    done: int = 0
    total: int | None = None
    unit: str = "bytes"  # of `done` and `total`
    drained_at: int | None = None  # everything that the source held at this time has been read
    gaps: tuple[str, ...] = ()  # describes data that the positions skip unread
    is_unavailable: bool = False  # the source is unavailable, so its lag is unknown
    is_table: bool = False  # a header or a schema names the columns
    has_arrays: bool = False  # some records are arrays of rows, and their values are `Several`
    has_paths: bool = False  # each path has its column, unless it is into a key or a header
    favours_commas: bool = False  # decimal commas are likely, as in a CSV file with semicolons
    # Reads the whole file or table again, so that format inference can look ahead.
    reread: "Callable[[], Generator[Batch | None, None, None]] | None" = None
    format_options: FormatOptions = dataclasses.field(default_factory=FormatOptions)
    shared: SharedWork | None = None  # where several models read these columns
    # What `prepare` has read. A changed copy of the batch starts with none.
    _prepared: dict[Any, tuple[Any, RowErrors]] = dataclasses.field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        arrays = {field: to_array(column) for field, column in self.columns.items()}
        object.__setattr__(self, "columns", arrays)

    def column(self, field: str) -> Any:
        """The field's array, which is all null if the source lacks the field."""
        return self.columns[field] if field in self.columns else pa.nulls(self.size)

    def made_of(self, field: str, make: Callable[..., T], *arguments: Hashable) -> T:
        """What `make` gives for a column. The result must not be changed."""
        column = self.columns[field]
        return (
            self.shared.once(make, column, *arguments) if self.shared else make(column, *arguments)
        )

    def prepare(self, reader: Callable[["Batch", F, RowErrors], T], field: F) -> T:
        """Does the work of one later call to `read`."""
        errors: RowErrors = {}
        column = reader(self, field, errors)
        self._prepared[reader, field] = column, errors
        return column

    def read(self, reader: Callable[["Batch", F, RowErrors], T], field: F, errors: RowErrors) -> T:
        """What `reader` makes of the field. It adds errors for the rows that have none yet."""
        if (reader, field) not in self._prepared:
            return reader(self, field, errors)
        column, found = self._prepared.pop((reader, field))
        errors |= found | errors
        return cast(T, column)

    def take(self, rows: Rows) -> "Batch":
        """Some rows, in rising order. Each keeps its place and its error."""
        raw = self.raw
        return dataclasses.replace(
            self,
            size=len(rows),
            columns={name: take_rows(column, rows) for name, column in self.columns.items()},
            decode_errors=renumbered(self.decode_errors, rows),
            place=lambda row: self.place(int(rows[row])),
            raw=(lambda row: raw(int(rows[row]))) if raw else None,
            arrival=None if self.arrival is None else self.arrival[rows],
            fixable=renumbered(self.fixable, rows),
            inconclusive=None,
            shared=None,
            records=None if self.records is None else self.records[rows],
        )


def renumbered(by_row: Mapping[int, T], rows: Rows) -> dict[int, T]:
    """The entries for these rows, by each one's place among them."""
    places = zip(by_row.items(), rows.searchsorted(list(by_row)).tolist(), strict=True)
    return {at: value for (row, value), at in places if at < len(rows) and rows[at] == row}


OnBatch: TypeAlias = Callable[[Batch], None]  # called with each batch, to show progress


@dataclasses.dataclass(frozen=True)
class ReadRequest:
    """What to read, and from which positions."""

    config: Config
    positions: Positions
    side: Side = "predictions"
    needs_times: bool = False
    accept_gap: bool = False
    may_grow: bool = False  # a later run may find more, so a line may be only half written
    # These replace the configuration's fields: to take a sample, and for a full read.
    sample_projection: Projection | None = None
    own_projection: Projection | None = None
    warned: set[str] = dataclasses.field(default_factory=set)

    @cached_property
    def projection(self) -> Projection:
        if given := self.sample_projection or self.own_projection:
            return given
        if self.side == "labels":
            return Projection.of_labels(self.config)
        return Projection.of_predictions(self.config, needs_times=self.needs_times)

    @property
    def home(self) -> Path:
        """Positions name files relative to this folder, so that it can be moved as a whole."""
        return Path(self.config.state).absolute().parent if self.config.state else Path.cwd()

    @cached_property
    def encoding(self) -> str | None:
        return self.config.format_options(self.side).encoding

    def warn(self, message: str, *, about: str | None = None) -> None:
        """Logs a message once, or once for each subject that is named in `about`."""
        if not self.sample_projection and (about or message) not in self.warned:
            self.warned.add(about or message)
            log.warning("%s", message)

    def gap(self, missed: str, remedy: str) -> str:
        """Raises SourceError unless the user accepts gaps. Returns the text to record."""
        if not self.accept_gap:
            raise SourceError(
                f"{missed}. To {remedy}, run once with --accept-gap (accept_gap=True in Python)"
            )
        return missed


def pause(seconds: float) -> Iterator[None]:
    """For a source that waits: it yields often, so that the read can be stopped."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.05)
        yield None


class Source(LoadsFormat1, ABC):
    """A stream of records that a Monitor can consume, such as files or a topic."""

    name: str
    is_endless = False  # such as a followed pipe
    is_empty = False  # such as an empty list, which can never have more
    waits_for_more = False
    is_topic = False
    needs_callers_thread = False  # as the caller's own iterator may
    may_be_sampled = True  # taking a sample consumes no records

    @abstractmethod
    def batches(self, request: ReadRequest) -> Iterator[Batch | None]:
        """The records after the request's positions. Yields None often while waiting."""

    def acknowledge(self, positions: Positions) -> None:
        """Called with the positions that the store has committed."""

    def close(self) -> None:
        """Releases connections and files. The source can be read again afterwards."""
