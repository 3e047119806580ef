"""The keys of [[alerts]] and [[notify]], their defaults, and their checks."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from streamkpi.alerts.river_detectors import DETECTORS, FOR_ERRORS, RiverDetector
from streamkpi.errors import ConfigError, check_choice, shown
from streamkpi.metrics.task import (
    SHARE,
    TASKS,
)
from streamkpi.times import DAY, parse_duration

if TYPE_CHECKING:
    from streamkpi.config.schema import Config

LOSS, PREDICTION = "loss", "prediction"
COVERAGE, REJECTED = "coverage", "rejected"
NOTIFIERS = ["webhook", "slack", "alertmanager"]
ADVISED_WINDOWS = 60

# Which time a rule's windows go by: the predictions', the labels', or that of mature windows.
Timeline = Literal["predictions", "labels", "mature"]

_KEYS_BY_KIND = {
    "metric": ("below", "above", "over", "min_count", "lasting", "mature", "by"),
    "drift": (
        *("baseline", "tolerance", "false_alarm_every", "loss", "detector", "options"),
        *("min_count", "mature", "by"),
    ),
    "silence": (),
}


class RuleConfig(msgspec.Struct, frozen=True, kw_only=True, rename={"lasting": "for"}):
    name: str
    severity: str | None = None
    by: str | None = None
    min_count: int | None = None
    mature: bool | None = None
    metric: str | None = None
    below: float | None = None
    above: float | None = None
    over: str | None = None
    lasting: str | None = None
    drift: str | None = None
    baseline: str | None = None
    tolerance: float | None = None
    false_alarm_every: str | None = None
    loss: str | None = None
    detector: str | None = None
    options: dict[str, Any] | None = None
    silence: str | None = None

    def timeline(self, config: "Config") -> Timeline:
        if not config.labels or self.silence or self.drift not in (None, LOSS):
            return "predictions"
        # Where silence is a label, the early ones are all of the other kind.
        is_biased = config.has_default and self.metric not in (COVERAGE, REJECTED)
        return "mature" if self.mature or is_biased else "labels"

    def explained_loss(self, task: str) -> str | None:
        """The loss that its causes are in. A metric of the scores can fall while errors do not."""
        if self.silence or self.drift not in (None, LOSS) or self.metric in (COVERAGE, REJECTED):
            return None
        if self.loss:
            return self.loss
        known = TASKS[task]
        needs_scores = self.metric and known.metric(self.metric).needs_scores
        return ((known.score_loss if needs_scores else None) or known.loss()).name


class TargetConfig(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    url: str
    headers: dict[str, str] = {}


def baseline_length(text: str | None, window: int) -> int:
    """Rounded up to whole windows."""
    length = parse_duration(text) if text else max(14 * DAY, ADVISED_WINDOWS * window)
    return -(-length // window) * window


def check_alerts(config: "Config") -> None:
    features = config.features
    if "" in features or len(set(features)) < len(features):
        raise ConfigError(f"features: name each field once, got {shown(features)}")
    for name in {LOSS, PREDICTION}.intersection(features):
        raise ConfigError(f"features: {name!r} has a meaning of its own in `drift`: rename it")
    for at, target in enumerate(config.notify):
        check_choice(f"notify[{at}].kind", target.kind, NOTIFIERS)
    for at, rule in enumerate(config.alerts):
        place = f"alerts[{at}]"
        if not rule.name.strip() or rule.name in (other.name for other in config.alerts[:at]):
            raise ConfigError(f"{place}.name: give each rule its own name, got {shown(rule.name)}")
        _check_kind(rule, place)
        _check_common(config, rule, place)
        if rule.metric is not None:
            _check_threshold(config, rule, place)
        elif rule.drift is not None:
            _check_drift(config, rule, place)


def _check_kind(rule: RuleConfig, place: str) -> None:
    given = {key for key, value in msgspec.structs.asdict(rule).items() if value is not None}
    if len(kinds := given.intersection(_KEYS_BY_KIND)) != 1:
        raise ConfigError(f"{place}: give exactly one of metric, drift and silence")
    (kind,) = kinds
    _refuse(rule, place, given - {"name", "severity", kind, *_KEYS_BY_KIND[kind]}, f"with {kind}")


def _refuse(rule: RuleConfig, place: str, keys: Collection[str], where: str) -> None:
    for field in msgspec.structs.fields(rule):
        if field.name in keys and getattr(rule, field.name) is not None:
            raise ConfigError(f"{place}.{field.encode_name}: does not apply {where}")


def _check_common(config: "Config", rule: RuleConfig, place: str) -> None:
    spans = {"over": rule.over, "baseline": rule.baseline}
    spans["false_alarm_every"] = rule.false_alarm_every
    for key, text in (spans | {"for": rule.lasting, "silence": rule.silence}).items():
        try:
            length = math.inf if text is None else parse_duration(text)
        except ValueError as error:
            raise ConfigError(f"{place}.{key}: {error}") from None
        least = 1 if key == "over" else 2
        if key in spans and length < least * (config.window_length or 0):
            windows = "one window" if least == 1 else "two windows"
            raise ConfigError(f"{place}.{key}: {text} is less than {windows} of {config.window}")
    if rule.by is not None:
        if not config.segments:
            raise ConfigError(f"{place}.by: add {shown(rule.by)} to segments")
        check_choice(f"{place}.by", rule.by, config.segments)
    if rule.min_count is not None and rule.min_count < 0:
        raise ConfigError(f"{place}.min_count: must not be negative")
    if rule.mature and config.labels and not (config.labels.wait or config.retention):
        raise ConfigError(f"{place}.mature: set labels.wait, which says when a window is mature")


def _check_threshold(config: "Config", rule: RuleConfig, place: str) -> None:
    task, metric = TASKS[config.task], rule.metric or ""
    check_choice(f"{place}.metric", metric, [*task.metrics, COVERAGE, REJECTED])
    limits = {key: at for key in ("below", "above") if (at := getattr(rule, key)) is not None}
    if not limits:
        raise ConfigError(f"{place}: give below, above or both")
    is_share = metric in (COVERAGE, REJECTED) or task.metric(metric).range == SHARE
    for key, limit in limits.items():
        if not math.isfinite(limit) or (is_share and not 0 <= limit <= 1):
            wanted = "from 0 to 1, not a percentage" if is_share else "a finite number"
            raise ConfigError(f"{place}.{key}: {metric} needs a limit that is {wanted}")
    if limits.get("below", -math.inf) > limits.get("above", math.inf):
        raise ConfigError(f"{place}: every value is below {rule.below} or above {rule.above}")
    idle = {REJECTED: ["by", "mature"], "count": ["min_count"]}.get(metric, [])
    _refuse(rule, place, idle, f"to the metric {metric}")
    if metric == COVERAGE and config.has_default:
        _refuse(rule, place, ["mature"], "to coverage, which labels.default makes 1 in the end")


def _check_drift(config: "Config", rule: RuleConfig, place: str) -> None:
    subjects = list(dict.fromkeys([LOSS, PREDICTION, *config.features, *config.segments]))
    try:
        check_choice(f"{place}.drift", rule.drift or "", subjects)
    except ConfigError as error:
        raise ConfigError(f"{error} (any other field must be in features)") from None
    if rule.drift != LOSS:
        _refuse(rule, place, ["loss", "mature"], "unless drift is 'loss'")
    if rule.drift == rule.by:
        raise ConfigError(f"{place}.by: a field cannot drift within each of its own values")
    if rule.loss is not None:
        check_choice(f"{place}.loss", rule.loss, [loss.name for loss in TASKS[config.task].losses])
    if rule.tolerance is not None and not 0 <= rule.tolerance <= 10:
        raise ConfigError(f"{place}.tolerance: give a fraction such as 0.1, got {rule.tolerance}")
    if rule.detector is None:
        _refuse(rule, place, ["options"], "without a detector")
        return
    check_choice(f"{place}.detector", rule.detector, DETECTORS)
    is_error = rule.drift == LOSS and (rule.loss or TASKS[config.task].loss().name) == "error"
    if rule.detector in FOR_ERRORS and not is_error:
        raise ConfigError(f"{place}.detector: {rule.detector} reads only a classifier's errors")
    if rule.drift == PREDICTION and config.task in ("multiclass", "multilabel"):
        raise ConfigError(f"{place}.detector: {rule.detector} reads numbers, and not classes")
    try:
        RiverDetector(rule.detector, rule.options or {}).rehearse()
    except Exception as error:  # whatever River makes of a wrong option
        raise ConfigError(f"{place}.options: {rule.detector} refuses them: {error}") from None
