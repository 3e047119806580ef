"""Checks each alert rule against the task and the rest of the configuration."""

from streamkpi.alerts.river_detectors import DETECTORS, FOR_ERRORS, RiverDetector
from streamkpi.config.rules import COVERAGE, LOSS, PREDICTION, REJECTED, RuleConfig
from streamkpi.config.schema import Config
from streamkpi.errors import ConfigError, check_choice, shown
from streamkpi.metrics.task import SHARE, TASKS, ValueType
from streamkpi.times import parse_duration


def check_rules(config: Config) -> None:
    for name in {LOSS, PREDICTION}.intersection(config.features):
        raise ConfigError(f"features: {name!r} has a meaning of its own in `drift`: rename it")
    for at, rule in enumerate(config.alerts):
        try:
            if not rule.name.strip() or rule.name in (other.name for other in config.alerts[:at]):
                raise ConfigError(f"name: give each rule its own name, got {shown(rule.name)}")
            _check_common(config, rule)
            if rule.metric is not None:
                _check_threshold(config, rule, rule.metric)
            if rule.drift is not None:
                _check_drift(config, rule, rule.drift)
        except ConfigError as error:
            raise ConfigError(f"alerts[{at}].{error}") from None


def _check_common(config: Config, rule: RuleConfig) -> None:
    window = parse_duration(config.window) if config.window else 0
    for key, least in (("over", 1), ("baseline", 2), ("false_alarm_every", 2)):
        span = getattr(rule, key)
        if span and parse_duration(span) < least * window:
            windows = "one window" if least == 1 else "two windows"
            raise ConfigError(f"{key}: {span} is less than {windows} of {config.window}")
    if rule.by is not None:
        if not config.segments:
            raise ConfigError(f"by: add {shown(rule.by)} to segments")
        check_choice("by", rule.by, config.segments)
    if rule.mature and config.labels and not (config.labels.wait or config.retention):
        raise ConfigError("mature: set labels.wait, which says when a window is mature")


def _check_threshold(config: Config, rule: RuleConfig, metric: str) -> None:
    task = TASKS[config.task]
    check_choice("metric", metric, [*task.metrics, COVERAGE, REJECTED])
    is_share = metric in (COVERAGE, REJECTED) or task.metric(metric).range == SHARE
    for key, limit in (("below", rule.below), ("above", rule.above)):
        if is_share and limit is not None and not 0 <= limit <= 1:
            raise ConfigError(
                f"{key}: {metric} needs a limit that is from 0 to 1, not a percentage"
            )
    unused = {REJECTED: ["by", "mature"], "count": ["min_count"]}.get(metric, [])
    rule.refuse(f"to the metric {metric}", *unused)
    if metric == COVERAGE and config.has_default:
        rule.refuse("to coverage, which labels.default makes 1 in the end", "mature")


def _check_drift(config: Config, rule: RuleConfig, subject: str) -> None:
    task = TASKS[config.task]
    subjects = dict.fromkeys([LOSS, PREDICTION, *config.features, *config.segments])
    try:
        check_choice("drift", subject, subjects)
    except ConfigError as error:
        raise ConfigError(f"{error} (any other field must be in features)") from None
    if subject != LOSS:
        rule.refuse("unless drift is 'loss'", "loss", "mature")
    if subject == rule.by:
        raise ConfigError("by: a field cannot drift within each of its own values")
    if rule.loss is not None:
        check_choice("loss", rule.loss, [loss.name for loss in task.losses])
    if rule.detector is None:
        rule.refuse("without a detector", "options")
        return
    check_choice("detector", rule.detector, DETECTORS)
    if rule.detector in FOR_ERRORS and not (subject == LOSS and task.loss(rule.loss).is_zero_one):
        raise ConfigError(f"detector: {rule.detector} reads only a classifier's errors")
    if subject == PREDICTION and ValueType.NUMBER not in map(task.roles.get, task.outputs):
        raise ConfigError(f"detector: {rule.detector} reads numbers, and not classes")
    try:
        RiverDetector(rule.detector, rule.options or {}).rehearse()
    except Exception as error:  # River raises many kinds for a wrong option
        raise ConfigError(f"options: {rule.detector} refuses them: {error}") from None
