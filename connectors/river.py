"""streamkpi's metrics inside River, and River's models as a source."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from inspect import signature
from typing import Any

from river import base, metrics
from river.active.base import ActiveLearningClassifier

from streamkpi.connectors.memory import RecordSource
from streamkpi.errors import ConfigError, InvalidEvent, check_choice
from streamkpi.ingest.source import Batch, ReadRequest, Source
from streamkpi.metrics.recent import Recent
from streamkpi.metrics.task import TASKS, Task, ValueType
from streamkpi.metrics.values import BinaryLabels, is_missing_or_nan, read_target

__all__ = ["RiverSource", "as_river_metric"]

# River's base class for a model, by the type of the label.
_MODELS = {
    ValueType.NUMBER: base.Regressor,
    ValueType.CLASS: base.Classifier,
    ValueType.CLASS_SET: base.MultiLabelClassifier,
}


def as_river_metric(
    name: str, task: str = "binary", *, events: int | None = None, **settings: Any
) -> Any:
    """A metric for River's `evaluate` and `model_selection`.

    `settings` go to the task's accumulator. With `events`, it covers only that many latest events.
    """
    check_choice("task", task, list(TASKS))
    TASKS[task].metric(name)
    return _metric_class(name, TASKS[task])(events, settings)


class RiverSource(Source):
    """A River model's predictions on a data set of (features, label) pairs, each before it learns.

    The features are fields of the records, so they can serve as segments or as the timestamp. A
    third item has keyword arguments for the model, among which `w` is the weight.
    """

    name = "the River data set"
    may_be_sampled = False  # the model would learn the sample twice

    def __init__(self, dataset: Iterable[Any], model: Any, *, learn: bool = True) -> None:
        self._dataset, self._model, self._learn = dataset, model, learn

    def batches(self, request: ReadRequest) -> Iterator[Batch | None]:
        if not _fits(TASKS[request.config.task], self._model):
            raise ConfigError(f"task: {request.config.task!r} does not fit the model {self._model}")
        return RecordSource(self._records(request)).batches(request)

    def _records(self, request: ReadRequest) -> Iterator[dict[Any, Any]]:
        config, model, task = request.config, self._model, TASKS[request.config.task]
        fields, labels = config.metric_fields(), BinaryLabels(config.positive)
        parameters = signature(model.learn_one).parameters.values()
        takes_weight = any(x.name == "w" or x.kind is x.VAR_KEYWORD for x in parameters)
        for features, label, *extra in self._dataset:
            options = dict(*extra[:1])
            weight = options.pop("w", None)
            role, prediction = self._predict(features, options, wants_scores="y_score" in fields)
            is_active = isinstance(model, ActiveLearningClassifier)
            prediction, wants_label = prediction if is_active else (prediction, True)
            event: dict[str, Any] = {"y_true": label}
            if not _is_empty(prediction):
                event = _event(task, labels, label, role, prediction)
                if role == "y_score" and isinstance(prediction, dict) and config.threshold is None:
                    event["y_pred"] = max(prediction, key=prediction.__getitem__)  # as River does
            is_valid = _is_valid(task, labels, label)
            # An untrained model gives no prediction, and River skips those events too.
            if len(event) > 1 or not is_valid:
                outputs = {fields[role]: event[role] for role in event if role in fields}
                if "weight" in fields and (weight is not None or fields["weight"] not in features):
                    outputs[fields["weight"]] = 1.0 if weight is None else weight
                yield {**features, **outputs}
            options |= {"w": weight} if weight is not None and takes_weight else {}
            if self._learn and not model._supervised:  # noqa: SLF001 (River's own flag)
                model.learn_one(features, **options)
            elif self._learn and is_valid and wants_label:
                model.learn_one(features, label, **options)

    def _predict(
        self, features: Any, options: Mapping[str, Any], *, wants_scores: bool
    ) -> tuple[str, Any]:
        model = self._model
        if isinstance(model, base.AnomalyFilter):
            return "y_pred", model.classify(model.score_one(features, **options))
        if isinstance(model, base.AnomalyDetector):
            return "y_score", model.score_one(features, **options)
        if wants_scores:
            try:
                return "y_score", model.predict_proba_one(features, **options)
            except NotImplementedError:
                pass
        return "y_pred", model.predict_one(features, **options)


class _MetricAdapter:
    """River finds a metric's parameters by its constructor's names, to clone it."""

    _name: str
    _task: Task
    _fmt = ".4f"

    def __init__(self, events: int | None = None, settings: dict[str, Any] | None = None) -> None:
        self.events, self.settings = events, settings or {}
        accumulator = self._task.accumulator(**self.settings)
        self._metrics: Any = accumulator if events is None else Recent(accumulator, events)
        self._labels = BinaryLabels(self.settings.get("positive"))
        self._value: float | None = None

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        if not _is_empty(y_pred):
            role = "y_pred" if self.requires_labels else "y_score"
            self._metrics.update(**_event(self._task, self._labels, y_true, role, y_pred), weight=w)
            self._value = None

    def revert(self, *_: object, **__: object) -> None:
        raise NotImplementedError("streamkpi never subtracts: for a rolling metric, pass `events`")

    def get(self) -> float:
        if self._value is None:  # model selection reads a metric many times for each update
            self._value = self._metrics.get(self._name)
        if math.isnan(self._value) and self._task.metric(self._name).better != "zero":
            return _LowestNan("nan") if self.bigger_is_better else _HighestNan("nan")
        return self._value

    @property
    def bigger_is_better(self) -> bool:
        if (better := self._task.metric(self._name).better) not in ("higher", "lower"):
            raise NotImplementedError(f"neither a bigger nor a smaller {self._name} is better")
        return better == "higher"

    @property
    def requires_labels(self) -> bool:
        if "threshold" in self.settings:
            return False
        return not self._task.metric(self._name).needs_scores

    def works_with(self, model: object) -> bool:
        is_filter = isinstance(model, base.AnomalyFilter)
        only_scores = isinstance(model, base.AnomalyDetector) and not is_filter
        return _fits(self._task, model) and not (only_scores and self.requires_labels)

    def __repr__(self) -> str:
        return f"{self._name}: {self.get():{self._fmt}}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_river_metric, (self._name, self._task.name), self.__dict__


@cache
def _metric_class(name: str, task: Task) -> Any:
    """A class for each metric, because River's reports tell metrics apart by their class's name."""
    is_numeric = task.roles["y_true"] is ValueType.NUMBER
    kind = metrics.base.RegressionMetric if is_numeric else metrics.base.ClassificationMetric
    return type(name, (_MetricAdapter, kind), {"_name": name, "_task": task})


class _LowestNan(float):
    """A NaN that sorts below every number, so that an undefined metric never wins a selection."""

    def __lt__(self, other: float) -> bool:
        return not math.isnan(other)

    def __gt__(self, other: float) -> bool:
        return False

    def __add__(self, bonus: float) -> float:
        return bonus  # a bandit adds its bonus, and needs a number: River's own would be 0


class _HighestNan(float):
    __lt__, __gt__ = _LowestNan.__gt__, _LowestNan.__lt__


def _fits(task: Task, model: object) -> bool:
    if task.has_positive_class and isinstance(model, base.AnomalyDetector | base.AnomalyFilter):
        return True
    return isinstance(model, _MODELS.get(task.roles["y_true"], ()))


def _is_empty(prediction: object) -> bool:
    return prediction is None or (isinstance(prediction, Mapping) and not prediction)


def _event(
    task: Task, labels: BinaryLabels, truth: Any, role: str, prediction: Any
) -> dict[str, Any]:
    """From River's forms: {label: probability} for binary scores, {label: bool} for many labels."""
    if task.roles["y_true"] is ValueType.CLASS_SET:
        truth, prediction = (
            [label for label in side if side[label]] if isinstance(side, Mapping) else side
            for side in (truth, prediction)
        )
    elif task.has_positive_class and role == "y_score":
        if isinstance(prediction, Mapping):
            known = (label for label in prediction if _is_valid(task, labels, label))
            prediction = sum(prediction[label] for label in known if labels.read("y_score", label))
        prediction = float(prediction)  # an anomaly filter gives a boolean
    return {"y_true": truth, role: prediction}


def _is_valid(task: Task, labels: BinaryLabels, label: object) -> bool:
    """Whether a model may learn from the label. The monitor rejects or counts the others."""
    try:
        if task.has_positive_class:
            return labels.read("y_true", label) is not None
        if task.roles["y_true"] is ValueType.NUMBER:
            return read_target("y_true", label) is not None
    except InvalidEvent:
        return False
    return not is_missing_or_nan(label)
