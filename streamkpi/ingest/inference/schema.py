"""Works out the task and the fields that the user has not named, where only one answer fits."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamkpi.config.class_columns import is_spread
from streamkpi.config.schema import Config
from streamkpi.config.validation import make_config
from streamkpi.errors import shown
from streamkpi.ingest.inference.field_names import Unclear, field_for, is_usual
from streamkpi.ingest.inference.sample import Sample, take_sample
from streamkpi.ingest.inference.value_types import (
    Kind,
    binary_labels_in,
    has_amounts,
    kind_of,
    numbers_in,
)
from streamkpi.ingest.source import Side, Source

_FEWEST_TO_JUDGE = 20

log = logging.getLogger("streamkpi")


@dataclass
class Choices:
    """By each key's dotted name. A key whose default fits is left out."""

    keys: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def added_to(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        for name, value in self.keys.items():
            keys = _with(keys, name.split("."), value)
        return dict(keys)


def provisional_config(keys: Mapping[str, Any]) -> Config:
    """The configuration as far as it is known, with a task that its keys allow."""
    return make_config({"task": _task_of_keys(keys) or "binary", **keys})


def inferred_config(keys: Mapping[str, Any], sources: Mapping[Side, Source]) -> Config:
    """Says what it chose."""
    if not all(source.may_be_sampled for source in sources.values()):
        return make_config(keys)
    look = SchemaInference(keys, sources)
    look.choose_all()
    if chosen := [f"{key.removeprefix('fields.')} = {x!r}" for key, x in look.choices.keys.items()]:
        log.warning("Chose %s.", ", ".join(chosen))
    for remark in look.choices.remarks:
        log.warning("%s", remark)
    return make_config(look.choices.added_to(keys))


class SchemaInference:
    def __init__(
        self,
        keys: Mapping[str, Any],
        sources: Mapping[Side, Source],
        keep: Callable[[str], bool] = is_usual,
    ) -> None:
        """`keep` says which fields the sample has, beside those that the keys name."""
        self._keep = keep
        self.config = provisional_config(keys)
        self.choices = Choices()
        self._sources, self._samples = sources, dict[Side, Sample]()
        self.task: str | None = keys.get("task") or _task_of_keys(keys)
        self._is_task_given = "task" in keys

    def sample(self, side: Side = "predictions") -> Sample:
        if side not in self._samples:
            config = self.config
            named = [*config.metric_fields().values(), *config.id_fields(), *config.segments]
            named += config.features
            named += [config.label_fields().truth] if config.labels else []
            source = self._sources[side]
            self._samples[side] = take_sample(source, config, side, filter(None, named), self._keep)
        return self._samples[side]

    def choose_all(self) -> None:
        self.choose_task(self.choose_truth(), *self.find_outputs())
        if self.config.window:
            self.choose_time()
        if self.config.labels:
            self.choose_id()

    def choose_truth(self) -> str | None:
        config, labels = self.config, self.config.labels
        if not labels:
            return self._choose("y_true", "fields", config.fields.y_true, "predictions")
        if labels.value is not None:
            return None
        given = config.fields.y_true if labels.fields.y_true is None else labels.fields.y_true
        return self._choose("y_true", "labels.fields", given, "labels")

    def choose_time(self) -> str | None:
        return self._choose("timestamp", "fields", self.config.fields.timestamp, "predictions")

    def choose_id(self) -> None:
        config, labels = self.config, self.config.labels
        if labels and not labels.on and config.fields.id is None and labels.fields.id is None:
            sample, theirs = self.sample(), self.sample("labels").cells
            shared = [name for name in sample.cells if name in theirs]
            self._record("id", "fields", field_for("id", shared, sample.source))

    def find_outputs(self) -> tuple[str | None, str | None]:
        """The fields for y_pred and y_score. None is looked for once either is named."""
        fields = self.config.fields
        if fields.y_pred or fields.y_score:
            return fields.y_pred, fields.y_score
        sample = self.sample()
        roles = ["y_pred"] if self.task in ("regression", "multilabel") else ["y_pred", "y_score"]
        roles = [role for role in roles if getattr(fields, role) is None]
        found: dict[str, str | None] = {role: role for role in roles if role in sample.cells}
        found = found or {
            role: field_for(role, self._free(sample), sample.source) for role in roles
        }
        return found.get("y_pred"), found.get("y_score")

    def choose_task(self, truth: str | None, label: str | None, score: str | None) -> None:
        """Also decides what the fields for the model's outputs are good for."""
        fields = self.config.fields
        is_named = bool(fields.y_pred or fields.y_score)
        if not (self._is_task_given and is_named):
            labels, scores = self._kind(label), self._kind(score)
            self.task = self.task or self._fitting_task(truth, label, labels, scores)
            if not is_named:
                self._check_batches(truth, label or score)
                self._choose_outputs(label, score, labels, scores)
        if not self._is_task_given and self.task != "binary":
            self.choices.keys = {"task": self.task, **self.choices.keys}

    def _fitting_task(
        self, truth: str | None, label: str | None, labels: Kind, scores: Kind
    ) -> str:
        truths = self._kind(truth, "labels" if self.config.labels else "predictions")
        fields, kinds = self.config.fields, {truths, labels} - {"nothing"}
        if scores == "mappings":
            return "multiclass"
        if "lists" in kinds and self.sample().size == 1:
            raise Unclear(
                f"{self.sample().source} is one record of lists, which could be its labels or "
                "whole columns. Say which with --task multilabel, or with paths such as "
                f"--y-true '{truth or 'y_true'}[*]' (fields.y_true)"
            )
        if "lists" in kinds and not fields.y_score:
            return "multilabel" if truths != "binary" else "binary"
        has_score = fields.y_score or (scores != "nothing" and "y_score" in self.sample().cells)
        if has_score or labels == "nothing" or kinds == {"binary"}:
            return "binary"
        if truths in ("binary", "nothing") and labels == "fractions" and self._is_share(label):
            return "binary" if truths == "binary" else self._ask(["binary", "regression"])
        if "text" in kinds and has_amounts(self.sample().values(label)):
            return self._ask(["multiclass", "regression"])
        if "text" in kinds:
            return "multiclass" if "fractions" not in kinds else "binary"
        if truths == "binary" and labels == "fractions":
            return self._ask(["binary", "regression"])
        return "regression" if "fractions" in kinds else self._ask(["multiclass", "regression"])

    def _ask(self, tasks: list[str]) -> str:
        raise Unclear(
            f"the values in {self.sample().source} fit the tasks {' and '.join(tasks)}. "
            "Say which with --task (task)"
        )

    def _check_batches(self, truth: str | None, output: str | None) -> None:
        """A list may hold an entry for each class, and not a row for each prediction."""
        if not output or "[*]" not in output:
            return
        sample, batch = self.sample(), output.rpartition("[*]")[0] + "[*]"
        truths = list(map(str, sample.values(truth)))
        is_inside = self.config.labels or (truth or batch).startswith(batch)
        lists_classes = sample.size > 1 and len(truths) == len(set(truths)) * sample.size
        if not is_inside or (lists_classes and len(set(Counter(truths).values())) == 1):
            raise Unclear(
                f"{shown(batch)} in {sample.source} could be several predictions, or the classes "
                "of one. Say which with --y-true, and --y-score or --y-pred, as in "
                f"{shown(output.replace('[*]', '[0]'))} (fields.y_score)"
            )

    def _choose_outputs(
        self, label: str | None, score: str | None, labels: Kind, scores: Kind
    ) -> None:
        is_default = label in (None, "y_pred") and score in (None, "y_score")
        if self.task == "binary" and labels == "fractions" and self.config.fields.y_score is None:
            if score and not is_default:
                raise Unclear(
                    f"{self.sample().source} has {shown(label)} and {shown(score)}, and each could "
                    "be y_score. Say which with --y-score (fields.y_score)"
                )
            if not score:
                label, score = None, label
                self.choices.keys |= {"fields.y_pred": ""} if score == "y_pred" else {}
        elif is_default:
            return
        elif self.task != "binary":
            score = score if self.task == "multiclass" and scores == "mappings" else None
        elif label and score and self._is_confidence(label, score):
            self.choices.remarks.append(
                f"{shown(score)} looks like the confidence in the predicted class, and not like "
                "the positive class's score, so it is not used. --y-score (fields.y_score) uses it."
            )
            score = None
        elif score and self.config.threshold is not None:
            label = None
        if self.task == "binary" and score and not label and self._is_never_low(score):
            self.choices.remarks.append(
                f"{shown(score)} is never below 0.5. If it is the confidence in the predicted "
                "class, the figures are wrong: name that class with --y-pred (fields.y_pred)."
            )
        self._record("y_pred", "fields", label)
        self._record("y_score", "fields", score)

    def _is_share(self, name: str | None) -> bool:
        numbers = numbers_in(self.sample().values(name))
        return bool(np.mean((numbers >= 0) & (numbers <= 1)) > 0.9)

    def _is_never_low(self, score: str) -> bool:
        numbers = numbers_in(self.sample().values(score))
        return len(numbers) >= _FEWEST_TO_JUDGE and bool(((numbers >= 0.5) & (numbers <= 1)).all())

    def _is_confidence(self, label: str, score: str) -> bool:
        """A positive class's score is higher where that class is predicted."""
        labels, scores = self.sample().cells[label], self.sample().cells[score]
        rows = [row for row in labels if row in scores]
        predicted = binary_labels_in([labels[row] for row in rows], self.config.positive)
        numbers = numbers_in([scores[row] for row in rows])
        negatives = numbers[(predicted == 0) & np.isfinite(numbers)]
        positives = numbers[(predicted == 1) & np.isfinite(numbers)]
        if not len(negatives) or negatives.min() < 0.5:
            return False
        if not len(positives):
            return len(negatives) >= _FEWEST_TO_JUDGE and bool(negatives.max() <= 1)
        return bool(negatives.max() > positives.min())

    def _kind(self, name: str | None, side: Side = "predictions") -> Kind:
        return kind_of(self.sample(side).values(name)) if name else "nothing"

    def _free(self, sample: Sample) -> list[str]:
        """The fields that have no other use."""
        config = self.config
        taken = {*config.segments, *config.predictions.where, *config.id_fields()}
        taken |= {getattr(config.fields, role) for role in config.fields.__struct_fields__[1:]}
        return [name for name in sample.cells if name not in taken]

    def _choose(self, role: str, table: str, given: str | None, side: Side) -> str | None:
        if given is not None:
            return given
        sample = self.sample(side)
        name = role if role in sample.cells else field_for(role, self._free(sample), sample.source)
        self._record(role, table, name)
        return name

    def _record(self, role: str, table: str, name: str | None) -> None:
        if name and name != role:
            self.choices.keys[f"{table}.{role}"] = name


def _task_of_keys(keys: Mapping[str, Any]) -> str | None:
    fields = keys.get("fields")
    fields = fields if isinstance(fields, Mapping) else {}
    if keys.get("positive") is not None or keys.get("threshold") is not None:
        return "binary"
    score = fields.get("y_score")
    return (
        "multiclass"
        if fields.get("prior") or (isinstance(score, str) and is_spread(score))
        else None
    )


def _with(keys: Mapping[str, Any], path: list[str], value: Any) -> Mapping[str, Any]:
    first, *rest = path
    return {**keys, first: _with(keys.get(first) or {}, rest, value) if rest else value}
