"""The text of a starting configuration, with a comment on each choice."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from streamkpi.config.loading import SECRET_OPTION
from streamkpi.config.rules import LOSS, PREDICTION
from streamkpi.errors import shown, storable
from streamkpi.ingest.columns import as_text
from streamkpi.ingest.fields import event_times
from streamkpi.ingest.inference.class_scores import is_in
from streamkpi.ingest.inference.field_names import AmbiguousSchema, field_for, is_name_for_any_role
from streamkpi.ingest.inference.ids import unique_id
from streamkpi.ingest.inference.quantiles import columns_of, levels_in
from streamkpi.ingest.inference.rankings import common_length
from streamkpi.ingest.inference.schema import SchemaInference
from streamkpi.ingest.inference.value_types import numbers_in, value_kind
from streamkpi.ingest.parsing.evidence import decimal_evidence, decisive_format, order_evidence
from streamkpi.ingest.source import Batch
from streamkpi.metrics.ranking import DEFAULT_K
from streamkpi.metrics.task import TASKS, ValueType
from streamkpi.times import NO_TIME, parse_duration

T = TypeVar("T")

_MAX_SEGMENT_VALUES = 50
_MAX_SEGMENTS = 5
_PAUSES = ("1h", "3h", "6h", "12h", "1d", "3d", "7d", "30d")
_MAX_LISTED_FIELDS = 40
_NUMERIC_TYPES = (ValueType.NUMBER, ValueType.CLASS_SCORES)
_NO_INPUT = re.compile(r"(?i:(\b|_)(id|uuid|model)$|version)|[a-z]I[dD]$")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_ROLES = {
    "y_true": "the true label or value. Delete this line if there are no labels",
    "y_score": "the positive class's score, or each class's probability",
    "y_pred": "the predicted label or value",
    "timestamp": "the event's time. Without it, Kafka's timestamp or the arrival time is used",
    "id": "joins a late label to its prediction, and makes a repeated record count once",
}
_CLOSING_TABLES = (
    "# Normal data, such as the validation set. Without it, the rules first learn for 14 days.",
    "# [reference]",
    '# source = "validation.parquet"',
    "",
    "# To try these rules on old data: streamkpi report FILE --config THIS_FILE",
    "[[alerts]]",
    'name = "loss"',
    'drift = "loss"  # the model makes more errors, or larger ones, than it used to',
    "",
    "[[alerts]]",
    'name = "inputs"',
    "quality = {fields}  # nulls, wrong types, stuck values, or values never seen before",
    "",
    "[[alerts]]",
    'name = "silence"',
    "silence = {pause}  # no prediction for this long",
    "",
    "# [[notify]]  # where to send alerts",
    '# kind = "slack"  # or webhook, alertmanager',
    '# url = "${{SLACK_URL}}"  # read from the environment',
    "",
    "# [serve]  # the dashboard and /metrics, at http://127.0.0.1:9464",
    "# port = 9464",
)


class StarterConfig:
    """What inference cannot decide is written as "?", which `run` refuses, or as a comment."""

    def __init__(
        self,
        inference: SchemaInference,
        address: str,
        kafka: Mapping[str, Any],
        label_address: str | None = None,
    ) -> None:
        self._inference, self._address, self._kafka = inference, address, kafka
        self._sample = sample = inference.sample()
        self._label_address = label_address
        self._truths = inference.sample("labels") if label_address else sample
        self._where = inference.config.predictions.where
        self.questions: list[str] = []
        truth = self._try(inference.choose_truth)
        label, score = self._try(inference.find_outputs) or (None, None)
        self._try(lambda: inference.choose_task(truth, label, score))
        self._task = TASKS.get(inference.task or "")
        self._fields: dict[str, str | None] = {
            role: inference.chosen.get(f"fields.{role}", role if role in sample.cells else None)
            for role in _ROLES
        }
        self._fields["timestamp"] = self._try(inference.choose_time)
        self._fields["id"] = unique_id(sample, has_times=bool(self._fields["timestamp"]))
        if label_address:
            self._fields |= {"y_true": truth, "id": self._shared_id()}
        if not self._task:
            self._fields["y_pred"] = label
        if not (label or score):
            self.questions.append("which field holds the model's output")
        if not truth:
            self.questions.append("which field holds the label, or where [labels] come from")
            self._fields["y_true"] = "?"
        is_forecast = self._task and self._task.predicts_quantiles
        self._parts = columns_of(sample, self._fields["y_pred"]) if is_forecast else []
        if self._task and self._task.labels_add_up:  # the keys of grades are items, and no fields
            self._parts = [x for x in sample.cells if is_in(x, self._fields["y_true"] or "")]
        self._segments = list(filter(self._is_segment, sample.cells))[:_MAX_SEGMENTS]
        self._features = list(filter(self._is_feature, sample.cells))

    def text(self) -> str:
        kafka = _tables("kafka", {key: _without_secrets(key, x) for key, x in self._kafka.items()})
        parts = (self._top_level(), self._fields_table(), self._sources(), kafka, self._ending())
        return "\n\n".join(filter(None, map("\n".join, parts))) + "\n"

    def _try(self, choose: Callable[[], T]) -> T | None:
        """Turns an ambiguous choice into a question for the user."""
        try:
            return choose()
        except AmbiguousSchema as error:
            self.questions.append(str(error).partition(". Say which")[0])
            return None

    def _shared_id(self) -> str:
        """The field to join on: one that the labels have too, named as an id or else unique."""
        shared = [name for name in self._sample.cells if name in self._truths.cells]
        found = self._try(lambda: field_for("id", shared, self._sample.source))
        found = found or self._fields["id"]
        if found and found in shared:
            return found
        self.questions.append("which field joins a label to its prediction")
        return "?"

    def _top_level(self) -> Iterator[str]:
        sample, task = self._sample, self._inference.task
        settings = [*self._positive(), *self._levels(), *self._k(), *self._format_options()]
        yield _comment(f"From the first {sample.size:,} records of {sample.source}.")
        yield from (_comment(f"Still to decide: {question}.") for question in self.questions)
        yield from map(_comment, self._inference.warnings)
        yield ""
        yield _line("task", task or "?", ", ".join(TASKS))
        yield from settings
        yield _line("window", "1h", "metrics are kept for each window of this length")
        yield _line(
            "retention", "90d", "older windows are deleted. Without this, the store grows for ever"
        )
        yield _line(
            "segments", self._segments, "metrics are also kept for each value of these fields"
        )
        yield _line(
            "features", self._features, "the model's inputs. Remove any field that is not one"
        )

    def _positive(self) -> Iterator[str]:
        truths = self._truths.values(self._fields["y_true"])
        has_positive = self._task and "positive" in self._task.settings
        if has_positive and value_kind(truths) not in ("binary", "nothing"):
            self.questions.append("which label is the positive one")
            common = [label for label, _ in Counter(map(str, truths)).most_common(5)]
            yield _line("positive", "?", f"one of {', '.join(map(shown, common))}")

    def _levels(self) -> Iterator[str]:
        config, field = self._inference.config, self._fields["y_pred"]
        if not (self._task and self._task.predicts_quantiles):
            return
        if levels := config.levels or levels_in(self._sample, field):
            yield _line("levels", levels, "a forecast that lacks one of these is rejected")
        else:
            self.questions.append("which levels the forecasts have, such as [0.1, 0.5, 0.9]")
            yield _line("levels", "?", "in the order of a forecast's values")

    def _k(self) -> Iterator[str]:
        if self._task and "k" in self._task.settings:
            length = common_length(self._sample, self._fields["y_pred"])
            k = self._inference.config.k or min(length or DEFAULT_K, DEFAULT_K)
            yield _line("k", k, "how many top items are scored. Changing it needs a new store")

    def _format_options(self) -> Iterator[str]:
        values, fields = self._sample.values, self._fields
        types = self._task.roles if self._task else {"y_score": ValueType.NUMBER}
        roles = [role for role in fields if types.get(role) in _NUMERIC_TYPES]
        names = [*(fields[role] for role in roles), *self._parts]
        numbers = as_text([value for name in names for value in values(name)])
        times = as_text(values(fields["timestamp"]))
        for key, found, choices in (
            ("decimal", numbers and decimal_evidence(numbers), '"." or ","'),
            ("date_order", times and order_evidence(times), "DMY, MDY or YMD"),
        ):
            if not found:
                continue
            is_needed = (found.ambiguous & (self._sample.favours_commas | ~found.customary)).any()
            if (answer := decisive_format(found.votes)) and (is_needed or answer != "."):
                yield _line(key, answer, "inferred from the records")
            elif is_needed:
                self.questions.append(f"{key}, which is {choices}")
                yield _line(key, "?", f"{choices}: the values fit more than one")
        if times:
            yield "# " + _line(
                "timezone", "Europe/Berlin", "for timestamps without a zone. Default: UTC"
            )

    def _is_segment(self, name: str) -> bool:
        if (
            name in (*self._fields.values(), *self._parts)
            or "[*]" in name
            or name.startswith("@headers")
        ):
            return False
        values = self._sample.values(name)
        is_few = 1 < len(set(map(str, values))) <= min(_MAX_SEGMENT_VALUES, len(values) / 5)
        return is_few and value_kind(values) == "text"

    def _is_feature(self, name: str) -> bool:
        """Not ids, versions, times or free text, whose values are all new."""
        is_taken = name in (
            *self._fields.values(),
            *self._segments,
            *self._parts,
            LOSS,
            PREDICTION,
        )
        if is_taken or "[" in name or name.startswith("@") or is_name_for_any_role(name):
            return False
        if _NO_INPUT.search(name):
            return False
        values = self._sample.values(name)
        if (kind := value_kind(values)) == "text":
            return 1 < len(set(map(str, values))) <= len(values) / 5
        numbers = numbers_in(values)
        counts_up = len(set(numbers.tolist())) > 2 and (np.diff(numbers) >= 0).all()
        return kind in ("binary", "whole numbers", "fractions") and not counts_up

    def _ending(self) -> Iterator[str]:
        watched = [PREDICTION, "*"] if self._features else PREDICTION
        values = {"fields": watched, "pause": self._pause()}
        return (
            line.format_map({k: _value(x, is_literal=True) for k, x in values.items()})
            for line in _CLOSING_TABLES
        )

    def _pause(self) -> str:
        """Well beyond the longest gap in the sample, which may have missed a quiet night."""
        column = self._sample.values(self._fields["timestamp"])
        times = np.sort(event_times(Batch(size=len(column), columns={"time": column}), "time", {}))
        gaps = np.diff(times[times != NO_TIME])
        least = 3 * int(np.quantile(gaps, 0.999, method="higher")) if len(gaps) else 0
        return next((x for x in _PAUSES if parse_duration(x) >= least), _PAUSES[-1])

    def _fields_table(self) -> Iterator[str]:
        yield "[fields]"
        for role, meaning in _ROLES.items():
            if role != "y_score" or not self._task or role in self._task.outputs:
                name = self._fields[role]
                yield ("# " if name is None else "") + _line(role, name or "", meaning)
        taken = [*self._fields.values(), *self._parts]
        others = [name for name in self._sample.cells if name not in taken]
        if others:
            yield "# The records also have these fields, shown with a value of each:"
        for name in others[:_MAX_LISTED_FIELDS]:
            yield _comment(f"  {name} = {shown(next(iter(self._sample.values(name)), None))}")

    def _sources(self) -> Iterator[str]:
        yield "[predictions]"
        yield _line("source", self._address)
        if self._where:
            pairs = (f"{_key(x)} = {_value(y, is_literal=True)}" for x, y in self._where.items())
            yield f"where = {{ {', '.join(pairs)} }}  # other records are ignored"
        else:
            yield '# where = { model = "fraud" }  # if several models share this source'
        yield ""
        lines: tuple[str, ...] = (
            "[labels]  # for labels that arrive separately from the predictions",
            _line(
                "source", self._label_address or "labels.csv", "a file or kafka://HOST:PORT/TOPIC"
            ),
            _line("wait", "14d", "how long a prediction waits for its label"),
        )
        if self._task and self._task.labels_add_up:
            lines = (
                *lines[:-1],
                _line("wait", "1h", "how long a list waits for its clicks"),
                _line(
                    "default",
                    [],
                    "for a list with no click. Delete it if only some lists are judged",
                ),
            )
        yield from (line if self._label_address else f"# {line}" for line in lines)


def _without_secrets(key: str, value: Any) -> Any:
    """A value of [kafka], with a variable such as ${SASL_PASSWORD} in place of each secret."""
    if isinstance(value, dict):
        prefix = "" if key == "options" else f"{key}_"
        return {name: _without_secrets(prefix + name, each) for name, each in value.items()}
    is_url_with_login = key.startswith("schema_registry") and "@" in str(value)
    if (SECRET_OPTION.search(key) or is_url_with_login) and "${" not in str(value):
        return f"${{{key.upper().replace('.', '_')}}}"
    return value


def _tables(name: str, table: Mapping[str, Any]) -> Iterator[str]:
    if plain := {key: value for key, value in table.items() if not isinstance(value, Mapping)}:
        yield f"[{name}]"
        yield from (f"{_key(key)} = {_value(x, is_literal=False)}" for key, x in plain.items())
    for key in sorted(table.keys() - plain.keys()):
        yield from _tables(f"{name}.{_key(key)}", table[key])


def _line(key: str, value: Any, comment: str = "") -> str:
    return f"{key} = {_value(value, is_literal=True)}  {comment and _comment(comment)}".rstrip()


def _comment(text: str) -> str:
    return "# " + _printable(text)


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _value(key, is_literal=False)


def _value(value: Any, *, is_literal: bool) -> str:
    """As TOML. In a literal value, ${NAME} is escaped so that it is not read as a variable."""
    if isinstance(value, list):
        return f"[{', '.join(_value(each, is_literal=is_literal) for each in value)}]"
    if not isinstance(value, str):
        return str(value).lower()
    text = storable(value).replace("\\", "\\\\").replace('"', '\\"')
    return '"' + _printable(text.replace("${", "$${") if is_literal else text) + '"'


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08X}" for letter in text)
