"""Which fields are read from a record, and which of them a source cannot do without."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from streamkpi.errors import ConfigError, SourceError, near_miss, shown
from streamkpi.metrics.tasks import TASKS
from streamkpi.monitor.config import Config
from streamkpi.monitor.spread import listed_in, spread_over


@dataclass(frozen=True, kw_only=True)
class Layout:
    fields: list[str]
    needed: dict[str, str]  # what each field that must be there is for
    one_of: dict[str, str] = field(default_factory=dict)  # likewise, but any one will do
    spread: list[str] = field(default_factory=list)  # may stand for a column for each class
    has_compounds: bool = False

    @classmethod
    def of_predictions(cls, config: Config, *, needs_times: bool = False) -> "Layout":
        task, fields = TASKS[config.task], config.metric_fields()
        optional = [role for role in task._PREDICTIONS if not getattr(config.fields, role)]
        optional += ["y_true"] if config.labels else []
        needed = {name: role for role, name in fields.items() if role not in optional}
        if (time := config.time_field()) and (needs_times or config.fields.timestamp):
            needed[time] = "timestamp"
        needed |= dict.fromkeys(config.segments, "a segment")
        needed |= dict.fromkeys(config.predictions.where, "where")
        ids = config.id_fields() if config.labels else []
        if config.labels:
            needed |= dict.fromkeys(config.labels.on, "labels.on")
            needed |= dict.fromkeys(ids if config.fields.id or not config.labels.on else [], "id")
        return cls(
            fields=_distinct([*fields.values(), time, *needed, *ids]),
            needed=needed,
            one_of={fields[role]: role for role in task._PREDICTIONS if role in fields},
            spread=config.spread_fields(),
            has_compounds=bool(task._COMPOUND),
        )

    @classmethod
    def of_labels(cls, config: Config) -> "Layout":
        assert config.labels
        keys, truth, time = config.label_fields()
        needed = dict.fromkeys(keys, "labels.on" if config.labels.on else "id")
        needed |= dict.fromkeys(config.labels.where, "where")
        if config.labels.value is None or config.labels.fields.y_true:
            needed[truth] = "y_true"
        if config.labels.fields.timestamp:
            needed[time] = "timestamp"
        return cls(
            fields=_distinct([*needed, truth, time]),
            needed=needed,
            has_compounds="y_true" in TASKS[config.task]._COMPOUND,
        )

    def choose_columns(self, source: str, columns: Collection[str]) -> list[str]:
        """For a source that lists its columns: those to read. It is refused if one is lacking."""
        wanted, found = set(self.fields), set(columns)
        for name in self.spread:
            if name not in found and (spread := spread_over(name, columns, self.fields)):
                lacking = [] if "*" in name else [n for n in listed_in(name) if n not in spread]
                if lacking:
                    raise self._no_column(source, lacking[0], "a class", columns)
                wanted |= spread.keys()
                found.add(name)
        for name, role in self.needed.items():
            if name not in found:
                raise self._no_column(source, name, role, columns)
        if self.one_of and found.isdisjoint(self.one_of):
            roles = " or ".join(self.one_of.values())
            raise self._no_column(source, next(iter(self.one_of)), roles, columns)
        chosen = [name for name in columns if name in wanted]
        for name, count in Counter(chosen).items():
            if count > 1:
                raise SourceError(f"{source} has more than one column named {shown(name)}")
        return chosen

    def _no_column(
        self, source: str, name: str, role: str, columns: Collection[str]
    ) -> ConfigError:
        listed = ", ".join(shown(column) for column in list(columns)[:40])
        advice = near_miss(name, set(columns) - set(self.fields))
        advice = f" ({advice})" if advice else ""
        purpose = "" if name == role else f" for {role}"
        return ConfigError(
            f"{source} has no column {shown(name)}{purpose}{advice}. It has {listed}"
        )


def _distinct(names: Iterable[str | None]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name]
