"""What a connector must provide, and what it is told."""

import dataclasses
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from streamkpi.errors import ConfigError, SourceError, near_miss, shown
from streamkpi.metrics.columns import Faults
from streamkpi.metrics.tasks import TASKS
from streamkpi.monitor.config import Config
from streamkpi.monitor.spread import listed_in, spread_over
from streamkpi.monitor.times import Times

Positions: TypeAlias = Mapping[str, Any]  # where to resume each partition, in values fit for JSON

LARGEST_RECORD = 16 * 2**20
TOO_LARGE = "the record is larger than the limit of 16 MiB"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """Records from one partition, as columns. It may be empty, and only move the positions."""

    source: str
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
    is_last: bool = False  # reading has stopped, so nothing should wait for this source
    is_away: bool = False  # the source does not answer, so how much it holds is unknown


@dataclasses.dataclass(frozen=True)
class Request:
    """What to read, and from where on."""

    config: Config
    positions: Positions
    needs_times: bool = False

    @property
    def home(self) -> Path:
        """Files inside are known by their path from here, so the folder can move as a whole."""
        return Path(self.config.state).absolute().parent if self.config.state else Path.cwd()

    def choose_columns(self, source: str, columns: Collection[str]) -> list[str]:
        """For a source that lists its columns: those to read. It is refused if one is lacking."""
        fields = self.config.wanted_fields()
        wanted, found = set(fields), set(columns)
        for field in self.config.spread_fields():
            if field not in found and (spread := spread_over(field, columns, fields)):
                lacking = [] if "*" in field else [n for n in listed_in(field) if n not in spread]
                if lacking:
                    raise self._no_column(source, lacking[0], "a class", columns)
                wanted |= spread.keys()
                found.add(field)
        for name, role in self._needed(found).items():
            if name not in found:
                raise self._no_column(source, name, role, columns)
        chosen = [name for name in columns if name in wanted]
        for name, count in Counter(chosen).items():
            if count > 1:
                raise SourceError(f"{source} has more than one column named {shown(name)}")
        return chosen

    def _needed(self, columns: Collection[str]) -> dict[str, str]:
        """What each column that cannot be done without is for."""
        config = self.config
        outputs = TASKS[config.task]._PREDICTIONS
        fields = config.metric_fields()
        needed = {
            name: role
            for role, name in fields.items()
            if role not in outputs or getattr(config.fields, role)
        }
        if (time := config.time_field()) and (self.needs_times or config.fields.timestamp):
            needed[time] = "timestamp"
        needed |= dict.fromkeys(config.segments, "a segment")
        needed |= dict.fromkeys(config.predictions.where, "where")
        given = [role for role in outputs if role in fields]
        if not any(fields[role] in columns for role in given):
            needed.setdefault(fields[given[0]], " or ".join(given))
        return needed

    def _no_column(
        self, source: str, name: str, role: str, columns: Collection[str]
    ) -> ConfigError:
        listed = ", ".join(shown(column) for column in list(columns)[:40])
        advice = near_miss(name, set(columns) - set(self.config.wanted_fields()))
        advice = f" ({advice})" if advice else ""
        purpose = "" if name == role else f" for {role}"
        return ConfigError(
            f"{source} has no column {shown(name)}{purpose}{advice}. It has {listed}"
        )


class Source(ABC):
    """Something that a Monitor can consume."""

    name: str

    @abstractmethod
    def _batches(self, request: Request) -> Iterator[Batch | None]:
        """The records after the request's positions. While it waits, it yields None often."""

    def _acknowledge(self, positions: Positions) -> None:  # noqa: B027
        """Hears which positions are in the store."""

    def close(self) -> None:  # noqa: B027
        """Lets go of whatever reading took. The source can be read again afterwards."""
