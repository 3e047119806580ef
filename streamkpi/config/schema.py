"""The configuration: the same keys as keyword arguments and in a TOML file."""

import re
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from streamkpi.config.class_columns import is_spread
from streamkpi.config.custom_metrics import CustomMetric
from streamkpi.config.format_options import FormatOptions, encoding_named, zone_named
from streamkpi.config.quantile_columns import levels_listed
from streamkpi.config.rules import RuleConfig, TargetConfig
from streamkpi.config.segments import Segment, as_segment, check_segments, column_name
from streamkpi.config.serve import ServeConfig
from streamkpi.config.table import Duration, Finite, Table
from streamkpi.errors import ConfigError, shown
from streamkpi.metrics.base import Metrics
from streamkpi.metrics.inputs.columns import RowErrors
from streamkpi.metrics.inputs.plain import as_plain
from streamkpi.metrics.ranking import MOST_RANKS
from streamkpi.metrics.task import TASKS, Task, ValueType
from streamkpi.times import DAY, parse_duration

Scalar = str | int | float | bool
Side: TypeAlias = Literal["predictions", "labels"]
KafkaClient = Literal["kafka-python", "confluent-kafka"]
KafkaStart = Literal["earliest", "latest"]
_DateOrder = Annotated[Literal["DMY", "MDY", "YMD"], Meta(description="give DMY, MDY or YMD")]
_Decimal = Annotated[Literal[".", ","], Meta(description='give "." or ","')]

DEFAULT_NAME, DEFAULT_WINDOW = "model", "1h"
KAFKA_SCHEME = "kafka://"
STANDARD_INPUT = "-"
KAFKA_FILE_OPTIONS = (
    *("ssl_cafile", "ssl_certfile", "ssl_keyfile"),
    *(f"ssl.{file}.location" for file in ("ca", "certificate", "key", "keystore")),
)
KAFKA_TOKEN_PROVIDERS = "sasl_oauth_token_provider", "oauth_cb"
REGISTRY_FILES = "cafile", "certfile", "keyfile"

_DATABASE = re.compile(r"(postgres(ql)?|sqlite|mysql|mariadb|mssql|oracle)(\+\w+)?://")


def is_database(address: str | None) -> bool:
    return bool(address and _DATABASE.match(address))


def _check_distinct(names: list[str]) -> None:
    if "" in names or len(set(names)) < len(names):
        raise ValueError(f"name each field once, got {shown(names)}")


class Fields(Table, frozen=True):
    """Where each value is in a record. None means the default name, and "" no field."""

    id: str | list[str] | None = None
    timestamp: str | None = None
    y_true: str | None = None
    y_score: str | None = None
    y_pred: str | None = None
    weight: str | None = None
    prior: str | None = None
    challenger: str | None = None


class Predictions(Table, frozen=True):
    source: str | None = None
    where: dict[str, Scalar] = {}
    query: str | None = None
    cursor: str | None = None
    descriptor: str | None = None
    message: str | None = None


class LabelFields(Table, frozen=True):
    """Where each value is in a label's record. None means the name under [fields]."""

    id: str | list[str] | None = None
    timestamp: str | None = None
    y_true: str | None = None


class FormatKeys(Table, frozen=True):
    """A source's format options. In a table, None means the top-level value."""

    timezone: Annotated[str, zone_named] | None = None
    date_order: _DateOrder | None = None
    decimal: _Decimal | None = None
    encoding: Annotated[str, encoding_named] | None = None


class Labels(FormatKeys, frozen=True):
    source: str | None = None
    wait: Duration | None = None
    idle: Duration | None = None
    fields: LabelFields = LabelFields()
    where: dict[str, Scalar] = {}
    on: list[str] = []
    value: Scalar | list[Scalar] | None = None
    default: Scalar | list[Scalar] | None = None
    query: str | None = None
    cursor: str | None = None
    descriptor: str | None = None
    message: str | None = None


class Reference(FormatKeys, frozen=True):
    source: str | None = None  # None if a table is given apart, or the pinned one is to be kept
    fields: Fields = Fields()


class LabelRecordFields(NamedTuple):
    """The fields of a label's record."""

    keys: list[str]
    truth: str
    time: str


class SchemaRegistry(Table, frozen=True):
    url: str
    username: str | None = None
    password: str | None = None
    cafile: str | None = None
    token: str | None = None
    certfile: str | None = None
    keyfile: str | None = None
    key_password: str | None = None


class Kafka(Table, frozen=True):
    client: KafkaClient = "kafka-python"
    start: KafkaStart = "earliest"
    options: dict[str, Any] = {}
    schema_registry: str | SchemaRegistry | None = None


class Spark(Table, frozen=True):
    checkpoint: str | None = None
    interval: Duration = "5s"
    options: dict[str, Any] = {}


class Config(FormatKeys, frozen=True):
    name: str = DEFAULT_NAME
    task: str = "binary"
    state: str | None = None
    window: Duration | None = None
    retention: Duration | None = None
    segments: Annotated[list[str | list[str]], check_segments] = []
    max_segment_values: Annotated[int, Meta(ge=1, description="must be at least 1")] = 1000
    features: Annotated[list[str], _check_distinct] = []
    grace: Duration | None = None
    threshold: Finite | None = None
    positive: Scalar | None = None
    fields: Fields = Fields()
    predictions: Predictions = msgspec.field(default_factory=Predictions)
    labels: Labels | None = None
    kafka: Kafka = msgspec.field(default_factory=Kafka)
    spark: Spark = msgspec.field(default_factory=Spark)
    alerts: list[RuleConfig] = []
    notify: list[TargetConfig] = []
    serve: ServeConfig | None = None
    # A pickle holds the keys by position, so new ones go last.
    categorical: Annotated[list[str], _check_distinct] = []
    reference: Reference | None = None
    window_zone: Annotated[str, zone_named] | None = None
    instance: str | None = None
    examples: Annotated[int, Meta(ge=0, le=10**5, description="must be from 0 to 100,000")] = 200
    levels: list[float] | None = None
    metrics: list[CustomMetric] = []
    k: (
        Annotated[int, Meta(ge=1, le=MOST_RANKS, description="must be from 1 to 1,000,000")] | None
    ) = None

    @property
    def shown_task(self) -> Task:
        """With the custom metrics."""
        return TASKS[self.task].extended([metric.as_metric() for metric in self.metrics])

    def custom_metric(self, name: str | None) -> CustomMetric | None:
        return next((metric for metric in self.metrics if metric.name == name), None)

    @property
    def all_segments(self) -> list[Segment]:
        return list(map(as_segment, self.segments))

    @property
    def segment_fields(self) -> list[str]:
        """Each field that is a segment, or is in a cross."""
        return list(dict.fromkeys(field for each in self.all_segments for field in each))

    @property
    def segment_columns(self) -> list[str]:
        return list(map(column_name, self.all_segments))

    @property
    def keeps_samples(self) -> bool:
        """A sample serves to find causes, which need a baseline and some fields."""
        return bool(self.examples and self.has_baselines and (self.segments or self.features))

    @property
    def unique_name(self) -> str:
        """Tells its alerts and its Kafka group from another monitor's."""
        return f"{self.name}-{self.instance}" if self.instance else self.name

    @property
    def calendar_zone(self) -> str:
        """The zone that days, weeks and months follow."""
        return self.window_zone or self.timezone or "UTC"

    @property
    def shown_zone(self) -> str:
        """The zone in which text and pages show times."""
        return self.timezone or self.window_zone or "UTC"

    @property
    def wait_length(self) -> int | None:
        """How long after its end a window accepts labels. None means for ever."""
        wait = self.labels and self.window and (self.labels.wait or self.retention)
        return parse_duration(wait) if wait else None

    @property
    def grace_length(self) -> int:
        """How long after a window's end the rules evaluate it."""
        return parse_duration(grace) if (grace := self.grace or self.window) else 0

    @property
    def absence_length(self) -> int:
        """A segment's value that has had no events for this long is out of use."""
        return min(14 * DAY, 60 * parse_duration(self.window or DEFAULT_WINDOW))

    @property
    def is_report(self) -> bool:
        """A report keeps no store, and evaluates its rules once it has read everything."""
        return not self.state

    @property
    def has_baselines(self) -> bool:
        """Whether events can be compared with others: with earlier ones, or with reference data."""
        return bool(self.window or self.reference)

    @property
    def drops_repeats(self) -> bool:
        """Whether repeats are told by their content. With [labels], the join tells them by id."""
        return bool(self.fields.id) and not self.labels

    @property
    def cutoff(self) -> int | None:
        """The `k` in force, for a task that has one."""
        return self.new_metrics(bins=2).settings.get("k")

    @property
    def has_default(self) -> bool:
        return self.labels is not None and self.labels.default is not None

    def without_secrets(self) -> "Config":
        """All that a reader of the store needs."""
        hidden = {
            side: replace(self.table_of(side), source=address.partition("://")[0] + "://")
            for side, address in self.addresses().items()
            if is_database(address) or self.table_of(side).query
        }
        link = self.serve.link if self.serve else None
        serve = ServeConfig(public_url=link) if link else None
        return replace(self, kafka=Kafka(), spark=Spark(), notify=[], serve=serve, **hidden)

    def table_of(self, side: Side) -> Predictions | Labels:
        return self.labels if side == "labels" and self.labels else self.predictions

    def addresses(self) -> dict[Side, str]:
        """The address of each source that is set."""
        tables: dict[Side, Any] = {"predictions": self.predictions, "labels": self.labels}
        return {side: table.source for side, table in tables.items() if table and table.source}

    def inputs(self) -> list[str]:
        """The addresses of its sources and its reference, and the path of its store."""
        reference = self.reference.source if self.reference else None
        return [*self.addresses().values(), *filter(None, [reference, self.state])]

    def new_metrics(self, bins: int) -> Metrics:
        task = TASKS[self.task]
        settings = {key: value for key, value in self.given().items() if key in task.settings}
        if task.predicts_quantiles and self.levels is None:
            settings["levels"] = levels_listed(self.fields.y_pred)
        return task.accumulator(**settings, **({"bins": bins} if task.binned else {}))

    def metric_fields(self) -> dict[str, str]:
        """The field that fills each argument of the metrics."""
        roles = ("y_true", *TASKS[self.task].outputs)
        named = {role: getattr(self.fields, role) for role in roles}
        fields = {role: role if field is None else field for role, field in named.items()}
        fields |= {"weight": self.fields.weight or "", "prior": self.fields.prior or ""}
        return {role: field for role, field in fields.items() if field}

    def spread_fields(self) -> list[str]:
        """The fields that may stand for a column for each class, or for each level."""
        task, fields = TASKS[self.task], self.fields
        if task.predicts_quantiles:
            named = [fields.y_pred, fields.challenger]
        elif task.has_positive_class or ValueType.CLASS_SCORES in task.roles.values():
            named = [fields.y_score, fields.prior, fields.challenger]
        else:
            return []
        return [field for field in named if field and is_spread(field)]

    def id_fields(self) -> list[str]:
        return _as_list("id" if self.fields.id is None else self.fields.id)

    def label_fields(self) -> LabelRecordFields:
        assert self.labels
        own, time = self.labels.fields, self.fields.timestamp
        return LabelRecordFields(
            (self.labels.on or self.id_fields()) if own.id is None else _as_list(own.id),
            self.metric_fields()["y_true"] if own.y_true is None else own.y_true,
            (time or "timestamp") if own.timestamp is None else own.timestamp,
        )

    def label_of(self, key: str) -> Any:
        """What `labels.value` or `labels.default` means, in the form that the join keeps."""
        if (given := getattr(self.labels, key)) is None:
            return None
        row_errors: RowErrors = {}
        columns, labelled = self.new_metrics(bins=2).read_truths([given], row_errors)
        if row_errors or not np.all(labelled):
            raise ConfigError(
                f"labels.{key}: {row_errors.get(0, f'{shown(given)} is not a label')}"
            )
        return as_plain(columns["y_true"])[0]

    def format_options(self, side: str) -> FormatOptions:
        own = self.labels if side == "labels" and self.labels else self
        zone, encoding = own.timezone or self.timezone, own.encoding or self.encoding
        return FormatOptions(
            decimal=own.decimal or self.decimal,
            date_order=own.date_order or self.date_order,
            zone=zone_named(zone or "UTC"),
            encoding=encoding and encoding_named(encoding),
        )

    def time_field(self) -> str | None:
        return self.timestamp_field() if self.window else None

    def timestamp_field(self) -> str | None:
        return "timestamp" if self.fields.timestamp is None else self.fields.timestamp or None


def _as_list(names: str | list[str]) -> list[str]:
    return [name for name in ([names] if isinstance(names, str) else names) if name]
