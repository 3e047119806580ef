"""Which fields are read from a record, and which of them are required."""

import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from streamkpi.config.class_columns import listed_in, spread_over
from streamkpi.config.custom_metrics import field_operands
from streamkpi.config.features import Features
from streamkpi.config.patterns import matches, parent_of
from streamkpi.config.schema import Config
from streamkpi.errors import near_miss, shown
from streamkpi.ingest.paths import ROW, Several, find, has_batches, routes_of
from streamkpi.metrics.task import TASKS, ValueType
from streamkpi.metrics.values import caseless, is_missing

WORD_GAPS = re.compile(r"[\s_-]+")
OF_A_METRIC = "a custom metric"
MOST_MATCHED = 5000  # fields, in case a pattern matches keys that are ids


@dataclass(frozen=True, kw_only=True)
class Projection:
    fields: list[str]
    needed: dict[str, str]  # the required fields, each with its purpose for messages
    one_of: dict[str, str] = field(default_factory=dict)  # at least one of these is required
    incidental: Collection[str] = ()  # fields that cost no record if they cannot be read
    spread: list[str] = field(default_factory=list)  # fields that may have a column for each class
    spread_over: str = "a class"  # what one of those columns is for
    only_operands: Collection[str] = ()  # fields that only custom metrics read
    numbers: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    features: Container[str] = ()  # the named ones, and the numbers that custom metrics read
    time: str | None = None
    where: Mapping[str, object] = field(default_factory=dict)
    compounds: list[str] = field(default_factory=list)  # fields that hold lists or mappings
    patterns: list[str] = field(default_factory=list)  # of further features
    # Whether a field of this name is a feature by one of those patterns.
    is_matched: Callable[[str], bool] = frozenset[str]().__contains__
    needs_patterns: bool = True  # each must match a column of a table
    supplied: Container[str] = ()  # fields that a file need not have, since its path does
    sample_filter: Callable[[str], bool] | None = None  # for a sample: which other fields to read
    known_names: Collection[str] = ()  # for a sample: names that tell a header from a title

    @classmethod
    def of_predictions(cls, config: Config, *, needs_times: bool = False) -> "Projection":
        task, fields = TASKS[config.task], config.metric_fields()
        optional = [role for role in task.outputs if not getattr(config.fields, role)]
        # Against a reference, predictions alone show drift and give estimates.
        wants_labels = config.fields.y_true or any(x.needs_labels(config) for x in config.alerts)
        optional += ["y_true"] if config.labels or (config.reference and not wants_labels) else []
        needed = {name: role for role, name in fields.items() if role not in optional}
        if (time := config.time_field()) and (needs_times or config.fields.timestamp):
            needed[time] = "timestamp"
        needed |= dict.fromkeys(config.segment_fields, "a segment")
        features = Features(config)
        needed |= {name: "a feature" for name in features.named if name not in needed}
        needed |= dict.fromkeys(config.predictions.where, "where")
        challengers = [config.fields.challenger] if config.fields.challenger else []
        needed |= dict.fromkeys(challengers, "the challenger")
        ids = config.id_fields() if config.labels or config.drops_repeats else []
        # Even where no window needs it, the time tells a repeat from another record of one id.
        stamps = [config.timestamp_field()] if config.drops_repeats else []
        if config.labels:
            needed |= dict.fromkeys(config.labels.on, "labels.on")
            needed |= dict.fromkeys(ids if config.fields.id or not config.labels.on else [], "id")
        others = [role for role, kind in task.roles.items() if kind is not ValueType.NUMBER]
        others += ["y_true"] if config.labels else []
        compounds = [name for role, name in fields.items() if task.roles[role].is_compound]
        has_compounds = any(kind.is_compound for kind in task.roles.values())
        numbers = [name for role, name in fields.items() if role not in others]
        operands = field_operands(config.metrics)
        with_roles = [*fields.values(), time, *needed, *ids, *stamps]
        if config.is_report:  # a monitor must not stop at a file from before the field was logged
            needed |= {x.name: OF_A_METRIC for x in operands if x.name not in needed}
        used = _distinct([*with_roles, *(x.name for x in operands)])
        measured = {name for name in features.named if not features.is_categorical(name)}
        of_examples = [x for x in config.id_fields() if config.keeps_samples and x not in used]
        return cls(
            fields=[*used, *of_examples],
            incidental=of_examples,
            needed=needed,
            one_of={fields[role]: role for role in task.outputs if role in fields},
            spread=config.spread_fields(),
            spread_over="a level" if task.predicts_quantiles else "a class",
            only_operands={x.name for x in operands} - set(with_roles),
            numbers=numbers + ([] if has_compounds else challengers),
            classes=[x for role, x in fields.items() if task.roles[role] is ValueType.CLASS],
            features=measured | {x.name for x in operands if x.text is None},
            time=time,
            where=config.predictions.where,
            compounds=compounds + (challengers if has_compounds else []),
            patterns=features.patterns,
            is_matched=features.is_matched,
        )

    @classmethod
    def of_labels(cls, config: Config) -> "Projection":
        assert config.labels
        task, (keys, truth, time) = TASKS[config.task], config.label_fields()
        needed = dict.fromkeys(keys, "labels.on" if config.labels.on else "id")
        needed |= dict.fromkeys(config.labels.where, "where")
        if config.labels.value is None or config.labels.fields.y_true:
            needed[truth] = "y_true"
        if config.labels.fields.timestamp:
            needed[time] = "timestamp"
        return cls(
            fields=_distinct([*needed, truth, time]),
            needed=needed,
            numbers=[truth] if task.roles["y_true"] is ValueType.NUMBER else [],
            classes=[truth] if task.roles["y_true"] is ValueType.CLASS else [],
            time=time,
            where=config.labels.where,
            compounds=[truth] if task.roles["y_true"].is_compound else [],
        )

    @cached_property
    def taken(self) -> list[str]:
        """The fields that a pattern of classes or levels passes over."""
        return [name for name in self.fields if name not in self.only_operands]

    @cached_property
    def paths(self) -> list[str]:
        return [name for name in self.fields if routes_of(name)]

    @cached_property
    def keys(self) -> list[str]:
        """The keys of a record that hold the fields."""
        roots = (route.root for path in self.paths for route in routes_of(path))
        return _distinct([*self.fields, *roots])

    @cached_property
    def steps(self) -> set[str]:
        """Each key on the way to a field, at any depth."""
        routes = (route for path in self.paths for route in routes_of(path))
        return {*self.keys, *(step.key for route in routes for step in route.steps if step.key)}

    @property
    def needs_all_keys(self) -> bool:
        return bool(self.spread or self.sample_filter or self.patterns)

    @cached_property
    def has_batches(self) -> bool:
        return any(map(has_batches, self.paths))

    @cached_property
    def pattern_parents(self) -> list[str]:
        """The paths of the objects whose keys the patterns match. "" is the record itself."""
        return list(dict.fromkeys(["", *map(parent_of, self.patterns)])) if self.patterns else []

    def is_only_a_feature(self, name: str) -> bool:
        return name not in self.numbers and (name in self.features or self.is_matched(name))

    def may_lack(self, pattern: str) -> bool:
        """Whether it is no mistake that the pattern finds no field but those that are named."""
        named = (name for name, role in self.needed.items() if role == "a feature")
        return not self.needs_patterns or any(matches(pattern, name) for name in named)

    def matched_name(self, parent: str, key: object) -> str | None:
        """The feature that this key of an object is, if a pattern matches it."""
        name = f"{parent}.{key}" if parent else str(key)
        return name if self.is_matched(name) else None

    def matched_in(self, record: Mapping[Any, Any]) -> dict[str, Any]:
        """The plain values of a record that the patterns match, by field."""
        found = {}
        for parent in self.pattern_parents:
            holder: Any = record
            for key in parent.split(".") if parent else ():
                holder = holder.get(key) if isinstance(holder, Mapping) else None
            for key, value in holder.items() if isinstance(holder, Mapping) else ():
                if (name := self.matched_name(parent, key)) and not isinstance(value, dict | list):
                    found[name] = value
        return found

    def find(self, record: Mapping[Any, Any], name: str) -> Any:
        """A field's value in a record. One that has a key for each class gives a mapping."""
        found = find(record, name)
        return self._gather(record, name) if found is None and name in self.spread else found

    def _gather(self, record: Any, name: str) -> Any:
        if not isinstance(record, Mapping):
            return None
        if keys := spread_over(name, record, self.taken):
            # A listed column that this record lacks is missing, as an empty cell is.
            values = {} if "*" in name else dict.fromkeys(listed_in(name))
            values |= {label: record[key] for key, label in keys.items()}
            return None if all(map(is_missing, values.values())) else values
        inner = first_step(name)
        return self._gather(record.get(inner[0]), inner[1]) if inner else None

    def lacking(self, found: Container[str]) -> Iterator[tuple[str, str]]:
        """Each required field that is not among those found, with its purpose."""
        for name, role in self.needed.items():
            if name not in found and name not in self.supplied and name != ROW:
                yield name, role
        if self.one_of and not any(name in found for name in self.one_of):
            yield next(iter(self.one_of)), " or ".join(self.one_of.values())

    def advice(self, name: str, role: str, names: Collection[str], they_are: str) -> str:
        """The end of a message about a missing field."""
        listed = ", ".join(shown(each) for each in list(names)[:40])
        nearest = near_miss(name, set(names) - set(self.fields))
        purpose = "" if name == role else f" for {role}"
        return f"{shown(name)}{purpose}{f' ({nearest})' if nearest else ''}. {they_are} {listed}"


def first_step(spread: str) -> tuple[str, str] | None:
    """The key that a pattern or a list of columns leads into, and what it names in there."""
    parts = [name.partition(".") for name in listed_in(spread)]
    if not all(dot and key == parts[0][0] for key, dot, _ in parts):
        return None
    return parts[0][0], ",".join(rest for *_, rest in parts)


def matched_columns(rows: Sequence[dict[str, Any] | Several]) -> dict[str, list[Any]]:
    """A column for each field, from what `matched_in` gave for each record or array of them."""
    each_row = (x for row in rows for x in (row.values if isinstance(row, Several) else [row]))
    return {
        name: [
            Several([x.get(name) for x in row.values])
            if isinstance(row, Several)
            else row.get(name)
            for row in rows
        ]
        for name in list({name: None for row in each_row for name in row})[:MOST_MATCHED]
    }


def _distinct(names: Iterable[str | None]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name]


def folded(name: str) -> str:
    """Normalises a name's case, accents and word separators."""
    return WORD_GAPS.sub("_", caseless(name.strip()))
