"""Infers the task and the fields that the user has not named, where only one answer fits."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
from msgspec.structs import replace

from streamkpi.config.class_columns import is_spread, listed_in
from streamkpi.config.features import Features
from streamkpi.config.quantile_columns import lists_levels
from streamkpi.config.schema import Config, Fields, Predictions
from streamkpi.config.validation import make_config
from streamkpi.errors import ConfigError, shown
from streamkpi.ingest.inference import value_types
from streamkpi.ingest.inference.class_scores import (
    ScoredClasses,
    class_scores_among,
    column_patterns,
    is_in,
    may_hold_class_scores,
    scored_classes,
)
from streamkpi.ingest.inference.field_names import (
    AmbiguousSchema,
    field_for,
    is_name_for,
    is_name_for_any_role,
)
from streamkpi.ingest.inference.quantiles import (
    holds_quantiles,
    may_hold_quantiles,
    quantiles_among,
)
from streamkpi.ingest.inference.rankings import (
    common_length,
    holds_rankings,
    may_hold_items,
    ranking_among,
    relevance_among,
)
from streamkpi.ingest.inference.sample import Sample, take_sample
from streamkpi.ingest.projection import first_step
from streamkpi.ingest.scores import label_key
from streamkpi.ingest.source import Side, Source
from streamkpi.metrics.inputs.compounds import parse_literal
from streamkpi.metrics.task import TASKS, Task, ValueType
from streamkpi.metrics.values import class_name

_BINARY_NAMES = {"0", "1", "yes", "no", "label_0", "label_1"}

log = logging.getLogger("streamkpi")


def provisional_config(keys: Mapping[str, Any]) -> Config:
    """The configuration before inference, with a placeholder task that the keys allow."""
    if task := keys.get("task") or task_of_keys(keys):
        return make_config({"task": task, **keys})
    # These are checked once the task is known, so that an error lists that task's choices.
    keys, errors = {**keys, "metrics": [], "alerts": []}, []
    for task in dict.fromkeys(["binary", *TASKS]):
        try:
            return make_config({"task": task, **keys})
        except ConfigError as error:
            errors.append(error)
    raise errors[0]


def inferred_config(keys: Mapping[str, Any], sources: Mapping[Side, Source]) -> Config:
    """The configuration completed by inference. Logs each choice."""
    if not all(source.may_be_sampled for source in sources.values()):
        return make_config(keys)
    inference = SchemaInference(keys, sources)
    inference.choose_task(inference.choose_truth(), *inference.find_outputs())
    if inference.config.window:
        inference.choose_time()
    inference.choose_id()
    if chosen := [f"{key.removeprefix('fields.')} = {x!r}" for key, x in inference.chosen.items()]:
        log.warning("Chose %s.", ", ".join(chosen))
    for warning in inference.warnings:
        log.warning("%s", warning)
    for key, value in inference.chosen.items():
        keys = _with(keys, key.split("."), value)
    return make_config(keys)


def with_reference_fields(config: Config, source: Source) -> Config:
    """Finds the label and the output by their usual names, where the reference's differ."""
    assert config.reference
    own, task = config.metric_fields(), TASKS[config.task]
    bare = replace(config, predictions=Predictions())
    sample = take_sample(source, bare, "predictions", own.values(), is_name_for_any_role)
    names = [name for name in sample.cells if sample.values(name)]
    roles = ["y_true"] * (own["y_true"] not in names)
    has_levels = task.predicts_quantiles and own["y_pred"] in config.spread_fields()
    if not (has_levels or any(own.get(role) in names for role in task.outputs)):
        roles.append("y_score" if "y_score" in task.outputs else "y_pred")
    found = {role: name for role in roles if (name := field_for(role, names, sample.source))}
    if found:
        log.warning(
            "Chose %s in the reference.", ", ".join(f"{x} = {y!r}" for x, y in found.items())
        )
    return replace(config, reference=replace(config.reference, fields=Fields(**found)))


def _may_have_a_role(name: str) -> bool:
    tests = is_name_for_any_role, may_hold_class_scores, may_hold_quantiles, may_hold_items
    return any(test(name) for test in tests)


class SchemaInference:
    def __init__(
        self,
        keys: Mapping[str, Any],
        sources: Mapping[Side, Source],
        keep: Callable[[str], bool] = _may_have_a_role,
    ) -> None:
        """`keep` selects the fields to sample, besides those that the keys name."""
        self._keep = keep
        self.config = provisional_config(keys)
        self.chosen: dict[str, Any] = {}  # by dotted key; a key whose default fits is left out
        self.warnings: list[str] = []
        self._sources, self._samples = sources, dict[Side, Sample]()
        self.task: str | None = keys.get("task") or task_of_keys(keys)
        self._is_task_given = "task" in keys
        self._truth: str | None = None
        self._truth_side: Side = "labels" if self.config.labels else "predictions"

    def sample(self, side: Side = "predictions") -> Sample:
        if side not in self._samples:
            config = self.config
            named = [*config.metric_fields().values(), *config.id_fields(), *config.segment_fields]
            named += Features(config).named
            named += [inner[0] for inner in map(first_step, config.spread_fields()) if inner]
            named += [config.label_fields().truth] if config.labels else []
            source = self._sources[side]
            self._samples[side] = take_sample(source, config, side, filter(None, named), self._keep)
        return self._samples[side]

    def choose_truth(self) -> str | None:
        config, labels = self.config, self.config.labels
        if not labels:
            self._truth = self._choose("y_true", "fields", config.fields.y_true, "predictions")
        elif labels.value is None:
            given = config.fields.y_true if labels.fields.y_true is None else labels.fields.y_true
            self._truth = self._choose("y_true", "labels.fields", given, "labels")
        return self._truth

    def choose_time(self) -> str | None:
        return self._choose("timestamp", "fields", self.config.fields.timestamp, "predictions")

    def choose_id(self) -> None:
        config, labels = self.config, self.config.labels
        if labels and not labels.on and config.fields.id is None and labels.fields.id is None:
            sample, label_fields = self.sample(), self.sample("labels").cells
            shared = [name for name in sample.cells if name in label_fields]
            self._record("id", "fields", field_for("id", shared, sample.source))

    def find_outputs(self) -> tuple[str | None, str | None]:
        """The fields for y_pred and y_score. If the user named either, neither is inferred."""
        fields = self.config.fields
        if fields.y_pred or fields.y_score:
            return fields.y_pred, fields.y_score
        sample = self.sample()
        roles = [role for role in ("y_pred", "y_score") if getattr(fields, role) is None]
        roles = [role for role in roles if not self.task or role in TASKS[self.task].outputs]
        found: dict[str, str | None] = {role: role for role in roles if role in sample.cells}
        names = self._unassigned(sample)
        if "y_score" in roles and "y_score" not in found and (score := self._find_class_scores()):
            names = [x for x in names if not is_name_for("y_score", x) and not is_in(x, score)]
            label = field_for("y_pred", names, sample.source) if "y_pred" in roles else None
            if label and (reason := self._why_unusable(label, score)):
                self.warnings.append(f"{shown(score)} is not used: {reason}.")
                self.chosen["fields.y_pred"] = label
                return label, None
            return label, score
        found = found or {role: field_for(role, names, sample.source) for role in roles}
        label, score = found.get("y_pred"), found.get("y_score")
        if self._is_score_of_ranked_items(score, names):
            score = None
        if "y_pred" in roles and self._may_lack_quantiles(label, score):
            label = quantiles_among(sample, names) or label
        if "y_pred" in roles and not label and self._may_rank(score):
            label = ranking_among(sample, names, is_required=self.task == "ranking")
        return label, score

    def _is_score_of_ranked_items(self, score: str | None, names: list[str]) -> bool:
        """As items[*].score is beside a field such as `clicked` that names an item."""
        truth, (items, star, _) = self._truth or "", (score or "").rpartition("[*]")
        if self.task or not star or "[*]" in truth or not may_hold_items(truth):
            return False
        return self._truth_kind() != "binary" and ranking_among(self.sample(), names) == items

    def _may_rank(self, score: str | None) -> bool:
        """Beside a classifier's score, a list of items is only a part of the request."""
        if self.task:
            return self.task == "ranking"
        return self._kind(score) in ("nothing", "lists")

    def _may_lack_quantiles(self, label: str | None, score: str | None) -> bool:
        """Beside a point forecast, quantiles are the output only if the task says so."""
        if not self.task:
            return not (label or score)
        is_forecast = self._kind(label) in ("lists", "mappings")
        return TASKS[self.task].predicts_quantiles and not is_forecast

    def _find_class_scores(self) -> str | None:
        sample, truth = self.sample(), self._truth or ""
        if self._truth_kind() in ("lists", "fractions") or self.config.fields.y_pred == "":
            return None
        names = [x for x in self._unassigned(sample) if "[*]" not in x and not is_in(truth, x)]
        return class_scores_among(sample, names)

    def _scored(self, name: str | None) -> ScoredClasses | None:
        sample = self.sample()
        if name in sample.cells or not name:
            return scored_classes(sample.values(name))
        if is_spread(name) and "*" not in name:
            if (inner := first_step(name)) and sample.values(inner[0]):
                return None  # the members of an object
            classes = {class_name("y_score", column) for column in listed_in(name)}
            return ScoredClasses(classes, len(classes), False, False)
        columns = column_patterns(sample, self._unassigned(sample)).get(name)
        return ScoredClasses(set(columns), len(columns), False, False) if columns else None

    def _truth_kind(self) -> value_types.ValueKind:
        return self._kind(self._truth, self._truth_side)

    def _truths(self) -> list[Any]:
        return self.sample(self._truth_side).values(self._truth)

    def _why_unusable(self, label: str, score: str) -> str | None:
        if not (scored := self._scored(score)):
            return None
        if scored.most == 1 and len(scored.classes) > 2:
            return "it has only the likeliest class's score"
        is_binary = "binary" in (self._truth_kind(), self._kind(label)) and _is_binary(scored)
        return (
            None
            if is_binary
            else scored.misfit(self._truths() or self.sample().values(label), score)
        )

    def choose_task(self, truth: str | None, label: str | None, score: str | None) -> None:
        """Chooses the task, and then the role of each field that `find_outputs` found."""
        fields = self.config.fields
        is_named = bool(fields.y_pred or fields.y_score)
        if not (self._is_task_given and is_named):
            self.task = self.task or self._infer_task(truth, label, score)
            if not is_named:
                self._check_list_rows(truth, label)
                self._check_list_rows(truth, score)
                self._choose_outputs(TASKS[self.task], label, score)
        has_own_classes = self.task == "multiclass" or (
            self.config.positive is not None and not is_named and self._truth_kind() != "binary"
        )
        scored = self._scored(score) if has_own_classes else None
        if score and scored and (reason := scored.misfit(self._truths(), score)):
            raise ConfigError(f"{self.sample().source}: {reason}")
        if not self._is_task_given and self.task != "binary":
            self.chosen = {"task": self.task, **self.chosen}

    def _infer_task(self, truth: str | None, label: str | None, score: str | None) -> str:
        """Chooses among the built-in tasks. Any other task must be named by the user."""
        if holds_quantiles(self.sample(), label):
            return "quantile"
        labels, scores = self._kind(label), self._kind(score)
        truths = self._kind(truth, self._truth_side)
        fields, kinds = self.config.fields, {truths, labels} - {"nothing"}
        if self._may_rank(score) and holds_rankings(self.sample(), label, truths):
            return "ranking"
        if truths != "lists" and (scored := self._scored(score)):
            is_binary = truths in ("binary", "nothing") and _is_binary(scored)
            return "binary" if is_binary else "multiclass"
        if scores == "mappings":
            return "multiclass"
        if "lists" in kinds and self.sample().size == 1:
            raise AmbiguousSchema(
                f"{self.sample().source} is one record of lists, which could be its labels or "
                "whole columns. Say which with --task multilabel, or with paths such as "
                f"--y-true '{truth or 'y_true'}[*]' (fields.y_true)"
            )
        if "lists" in kinds and not fields.y_score:
            if truths != "binary" and (length := common_length(self.sample(), label)):
                self.warnings.append(
                    f"{shown(label)} lists {length} labels each time. If those are in rank "
                    "order, use --task ranking (task)."
                )
            return "multilabel" if truths != "binary" else "binary"
        has_score = fields.y_score or (scores != "nothing" and "y_score" in self.sample().cells)
        if has_score or labels == "nothing" or kinds == {"binary"}:
            return "binary"
        if truths == "binary" and labels == "fractions":
            return "binary" if self._is_probability(label) else self._ask("binary", "regression")
        if truths == "nothing" and labels == "fractions" and self._is_probability(label):
            self._ask("binary", "regression")
        if "text" in kinds and value_types.has_amounts(self.sample().values(label)):
            self._ask("multiclass", "regression")
        if "text" in kinds:
            return "multiclass" if "fractions" not in kinds else "binary"
        return "regression" if "fractions" in kinds else self._ask("multiclass", "regression")

    def _ask(self, *tasks: str) -> NoReturn:
        raise AmbiguousSchema(
            f"the values in {self.sample().source} fit the tasks {' and '.join(tasks)}. "
            "Say which with --task (task)"
        )

    def _check_list_rows(self, truth: str | None, output: str | None) -> None:
        """Refuses a list whose items could be the classes of one prediction instead of rows."""
        if not output or "[*]" not in output:
            return
        sample, batch = self.sample(), output.rpartition("[*]")[0] + "[*]"
        truths = list(map(str, sample.values(truth)))
        is_inside = self.config.labels or (truth or batch).startswith(batch)
        lists_classes = sample.size > 1 and len(truths) == len(set(truths)) * sample.size
        if not is_inside or (lists_classes and len(set(Counter(truths).values())) == 1):
            raise AmbiguousSchema(
                f"{shown(batch)} in {sample.source} could be several predictions, or the classes "
                "of one. Say which with --y-true, and --y-score or --y-pred, as in "
                f"{shown(output.replace('[*]', '[0]'))} (fields.y_score)"
            )

    def _choose_outputs(self, task: Task, label: str | None, score: str | None) -> None:
        score_type = task.roles.get("y_score")
        is_binary = score_type is ValueType.NUMBER and task.roles.get("y_pred") is ValueType.CLASS
        is_default = label in (None, "y_pred") and score in (None, "y_score")
        if score_type and score and not is_default and (scored := self._scored(score)):
            # The likeliest class's score alone gives the other's only where there are two.
            if scored.most == 1 and (not is_binary or len(scored.classes) > 2):
                first: Any = parse_literal(self.sample().values(score)[0])
                key = label_key(next(iter(first), None))
                label, score = label or f"{score}[0].{key}", None
            elif label and is_binary and self.config.threshold is not None:
                label = None
            # Unless it is named, scores that are named would overrule it.
            self.chosen |= {"fields.y_pred": label} if label else {}
        elif is_binary and self._kind(label) == "fractions" and self.config.fields.y_score is None:
            if score and not is_default:
                raise AmbiguousSchema(
                    f"{self.sample().source} has {shown(label)} and {shown(score)}, and each could "
                    "be y_score. Say which with --y-score (fields.y_score)"
                )
            if not score:
                label, score = None, label
                self.chosen |= {"fields.y_pred": ""} if score == "y_pred" else {}
        elif is_default:
            return
        elif not is_binary:
            if not score_type or (score_type.is_compound and self._kind(score) != "mappings"):
                score = None
        elif label and score and self._is_confidence(label, score):
            self.warnings.append(
                f"{shown(score)} looks like the confidence in the predicted class, and not like "
                "the positive class's score, so it is not used. --y-score (fields.y_score) uses it."
            )
            score = None
        elif score and self.config.threshold is not None:
            label = None
        if is_binary and score and not label and self._is_never_low(score):
            self.warnings.append(
                f"{shown(score)} is never below 0.5. If it is the confidence in the predicted "
                "class, the figures are wrong: name that class with --y-pred (fields.y_pred)."
            )
        self._record("y_pred", "fields", label)
        self._record("y_score", "fields", score)

    def _is_probability(self, name: str | None) -> bool:
        numbers = value_types.numbers_in(self.sample().values(name))
        return bool(np.mean((numbers >= 0) & (numbers <= 1)) > 0.9)

    def _is_never_low(self, score: str) -> bool:
        numbers = value_types.numbers_in(self.sample().values(score))
        return len(numbers) >= value_types.MIN_VALUES and bool(
            ((numbers >= 0.5) & (numbers <= 1)).all()
        )

    def _is_confidence(self, label: str, score: str) -> bool:
        """Whether `score` is the confidence in the predicted class, and so high for both."""
        labels, scores = self.sample().cells[label], self.sample().cells[score]
        rows = [row for row in labels if row in scores]
        predicted = value_types.binary_labels_in(
            [labels[row] for row in rows], self.config.positive
        )
        numbers = value_types.numbers_in([scores[row] for row in rows])
        negatives = numbers[(predicted == 0) & np.isfinite(numbers)]
        positives = numbers[(predicted == 1) & np.isfinite(numbers)]
        if not len(negatives) or negatives.min() < 0.5:
            return False
        if not len(positives):
            return len(negatives) >= value_types.MIN_VALUES and bool(negatives.max() <= 1)
        return bool(negatives.max() > positives.min())

    def _kind(self, name: str | None, side: Side = "predictions") -> value_types.ValueKind:
        return value_types.value_kind(self.sample(side).values(name)) if name else "nothing"

    def _unassigned(self, sample: Sample) -> list[str]:
        """The sampled fields that the configuration gives no other role."""
        config = self.config
        taken = {*config.segment_fields, *config.predictions.where, *config.id_fields()}
        taken |= {getattr(config.fields, role) for role in config.fields.__struct_fields__[1:]}
        return [name for name in sample.cells if name not in taken]

    def _choose(self, role: str, table: str, given: str | None, side: Side) -> str | None:
        if given is not None:
            return given
        sample = self.sample(side)
        if role in sample.cells:
            return role
        name = field_for(role, self._unassigned(sample), sample.source)
        if role == "y_true" and not name and self._has_rankings():
            name = relevance_among(sample, self._unassigned(sample))
        self._record(role, table, name)
        return name

    def _has_rankings(self) -> bool:
        if self.task:
            return self.task == "ranking"
        sample, fields = self.sample(), self.config.fields
        outside_lists = (x for x in sample.cells if "[*]" not in x)  # a ranker scores its items
        scores = [fields.y_score, *(x for x in outside_lists if is_name_for("y_score", x))]
        outputs = [x for x in sample.cells if is_name_for("y_pred", x) or may_hold_items(x)]
        return all(map(self._may_rank, scores)) and any(
            holds_rankings(sample, x, "text") for x in [fields.y_pred, *outputs]
        )

    def _record(self, role: str, table: str, name: str | None) -> None:
        if name and name != role:
            self.chosen[f"{table}.{role}"] = name


def _is_binary(scored: ScoredClasses) -> bool:
    has_positive = not _BINARY_NAMES.isdisjoint(map(str.lower, scored.classes))
    return len(scored.classes) <= 2 and has_positive and not scored.is_mapping


def task_of_keys(keys: Mapping[str, Any]) -> str | None:
    """The task that some other key implies, as `k` does."""
    fields = keys.get("fields")
    fields = fields if isinstance(fields, Mapping) else {}
    if keys.get("positive") is not None or keys.get("threshold") is not None:
        return "binary"
    if keys.get("k") is not None:
        return "ranking"
    if keys.get("levels") is not None or lists_levels(fields.get("y_pred")):
        return "quantile"
    score = fields.get("y_score")
    is_multiclass = fields.get("prior") or (isinstance(score, str) and is_spread(score))
    return "multiclass" if is_multiclass else None


def _with(keys: Mapping[str, Any], path: list[str], value: Any) -> Mapping[str, Any]:
    first, *rest = path
    return {**keys, first: _with(keys.get(first) or {}, rest, value) if rest else value}
