"""The text of a starting configuration, with a comment on each choice."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from streamkpi.errors import shown, storable
from streamkpi.ingest.columns import as_text
from streamkpi.ingest.inference.field_names import Unclear, field_for
from streamkpi.ingest.inference.schema import SchemaInference
from streamkpi.ingest.inference.value_types import kind_of
from streamkpi.ingest.parsing.dates import order_clues
from streamkpi.ingest.parsing.format_inference import outweighing
from streamkpi.ingest.parsing.numbers import decimal_clues
from streamkpi.metrics.task import TASKS

T = TypeVar("T")

_MOST_SEGMENT_VALUES = 50
_MOST_SEGMENTS = 5
_MOST_LISTED = 40
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_ROLES = {
    "y_true": "the true label or value; leave it out if there are no labels",
    "y_score": "the positive class's score, or each class's probability",
    "y_pred": "the predicted label or value",
    "timestamp": "without one, records are timed by Kafka or by their arrival",
    "id": "joins labels that come apart",
}
_RULES = (
    "# [[alerts]]  # try it on old data first: streamkpi report FILE --config THIS",
    '# name = "quality"',
    '# drift = "loss"  # or "prediction", which needs no labels',
    "",
    "# [[notify]]",
    '# kind = "slack"  # or webhook, alertmanager',
    '# url = "${SLACK_URL}"',
)


class Draft:
    """What it cannot tell is left as "?", which `run` refuses, or as a comment."""

    def __init__(self, look: SchemaInference, address: str, kafka: Mapping[str, Any]) -> None:
        self._look, self._sample, self._address, self._kafka = look, look.sample(), address, kafka
        self.questions: list[str] = []
        truth = self._asking(look.choose_truth)
        label, score = self._asking(look.find_outputs) or (None, None)
        self._asking(lambda: look.choose_task(truth, label, score))
        defaults = {role: role for role in _ROLES if role in self._sample.cells}
        self._fields: dict[str, str | None] = {
            role: look.choices.keys.get(f"fields.{role}", defaults.get(role)) for role in _ROLES
        }
        self._fields["timestamp"] = self._asking(look.choose_time)
        self._fields["id"] = self._asking(lambda: field_for("id", self._sample.cells, address))
        if not look.task:
            self._fields["y_pred"] = label
        if not (label or score):
            self.questions.append("which field holds the model's output")
        if not truth:
            self.questions.append("which field holds the label, or where [labels] come from")
            self._fields["y_true"] = "?"

    def text(self) -> str:
        kafka = _tables("kafka", self._kafka)
        parts = (self._top(), self._fields_table(), self._sources(), kafka, _RULES)
        return "\n\n".join(filter(None, map("\n".join, parts))) + "\n"

    def _asking(self, choose: Callable[[], T]) -> T | None:
        try:
            return choose()
        except Unclear as unclear:
            self.questions.append(str(unclear).partition(". Say which")[0])
            return None

    def _top(self) -> Iterator[str]:
        sample, task = self._sample, self._look.task
        settings = [*self._positive(), *self._spelling()]
        yield _comment(f"From the first {sample.size:,} records of {sample.source}.")
        yield from (_comment(f"To settle: {question}.") for question in self.questions)
        yield from map(_comment, self._look.choices.remarks)
        yield ""
        yield _line("task", task or "?", ", ".join(TASKS))
        yield from settings
        yield _line("window", "1h", "metrics are kept for each window of this length")
        yield "# " + _line("retention", "90d", "without it, every window is kept")
        segments = self._segments()
        yield _line("segments", segments[:_MOST_SEGMENTS], "fields with few values, to report by")

    def _positive(self) -> Iterator[str]:
        truths = self._sample.values(self._fields["y_true"])
        if self._look.task == "binary" and kind_of(truths) not in ("binary", "nothing"):
            self.questions.append("which label is the positive one")
            common = [label for label, _ in Counter(map(str, truths)).most_common(5)]
            yield _line("positive", "?", f"one of {', '.join(map(shown, common))}")

    def _spelling(self) -> Iterator[str]:
        values, fields = self._sample.values, self._fields
        roles = ["y_true", "y_pred"] if self._look.task == "regression" else ["y_score"]
        numbers = as_text([value for role in roles for value in values(fields[role])])
        times = as_text(values(fields["timestamp"]))
        for key, clues, choices in (
            ("decimal", numbers and decimal_clues(numbers), '"." or ","'),
            ("date_order", times and order_clues(times), "DMY, MDY or YMD"),
        ):
            if not clues:
                continue
            evidence = Counter({each: int(rows.sum()) for each, rows in clues.evidence.items()})
            usual = (
                np.zeros_like(clues.doubtful) if self._sample.favours_commas else clues.customary
            )
            is_needed = (clues.doubtful & ~usual).any()
            if (answer := outweighing(evidence)) and (is_needed or answer != "."):
                yield _line(key, answer, "as the values show")
            elif is_needed:
                self.questions.append(f"{key}, which is {choices}")
                yield _line(key, "?", f"{choices}: the values fit more than one")
        if times:
            yield "# " + _line("timezone", "Europe/Berlin", "of times that name none, if not UTC")

    def _segments(self) -> list[str]:
        def is_segment(name: str) -> bool:
            values = self._sample.values(name)
            if name in self._fields.values() or "[*]" in name or name.startswith("@headers"):
                return False
            is_few = 1 < len(set(map(str, values))) <= min(_MOST_SEGMENT_VALUES, len(values) / 5)
            return is_few and kind_of(values) == "text"

        return list(filter(is_segment, self._sample.cells))

    def _fields_table(self) -> Iterator[str]:
        yield "[fields]"
        task = TASKS.get(self._look.task or "")
        for role, meaning in _ROLES.items():
            if role != "y_score" or not task or role in task.outputs:
                name = self._fields[role]
                yield ("# " if name is None else "") + _line(role, name or "", meaning)
        others = [name for name in self._sample.cells if name not in self._fields.values()]
        if others:
            yield "# The records also have these fields, shown with a value of each:"
        for name in others[:_MOST_LISTED]:
            yield _comment(f"  {name} = {shown(next(iter(self._sample.values(name)), None))}")

    def _sources(self) -> Iterator[str]:
        yield "[predictions]"
        yield _line("source", self._address)
        yield '# where = { model = "fraud" }  # if several models share it'
        yield ""
        yield "# [labels]  # if the labels come apart from the predictions"
        yield '# source = "labels.csv"  # or kafka://HOST:PORT/TOPIC'
        yield '# wait = "14d"  # how long a prediction waits for its label'


def _tables(name: str, table: Mapping[str, Any]) -> Iterator[str]:
    if plain := {key: value for key, value in table.items() if not isinstance(value, Mapping)}:
        yield f"[{name}]"
        yield from (f"{_key(key)} = {_value(x, is_literal=False)}" for key, x in plain.items())
    for key in table.keys() - plain.keys():
        yield from _tables(f"{name}.{_key(key)}", table[key])


def _line(key: str, value: Any, comment: str = "") -> str:
    return f"{key} = {_value(value, is_literal=True)}  {comment and _comment(comment)}".rstrip()


def _comment(text: str) -> str:
    return "# " + _printable(text)


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _value(key, is_literal=False)


def _value(value: Any, *, is_literal: bool) -> str:
    """In a literal value, ${NAME} is no variable."""
    if isinstance(value, list):
        return f"[{', '.join(_value(each, is_literal=is_literal) for each in value)}]"
    if not isinstance(value, str):
        return str(value).lower()
    text = storable(value).replace("\\", "\\\\").replace('"', '\\"')
    return '"' + _printable(text.replace("${", "$${") if is_literal else text) + '"'


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08X}" for letter in text)
