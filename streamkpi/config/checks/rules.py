"""Checks each alert rule against the task and the rest of the configuration."""

from streamkpi.alerts.river_detectors import DETECTORS, FOR_ERRORS, RiverDetector
from streamkpi.analysis.estimates import ESTIMATED
from streamkpi.config import rules
from streamkpi.config.features import Features
from streamkpi.config.patterns import is_pattern
from streamkpi.config.rules import COVERAGE, LOSS, PREDICTION, REJECTED, RuleConfig
from streamkpi.config.schema import Config
from streamkpi.config.segments import advice_to_add
from streamkpi.errors import ConfigError, check_choice, shown
from streamkpi.metrics.task import SHARE, TASKS
from streamkpi.times import parse_duration


def check_rules(config: Config) -> None:
    features = Features(config)
    for at, rule in enumerate(config.alerts):
        try:
            if not rule.name.strip() or rule.name in (other.name for other in config.alerts[:at]):
                raise ConfigError(f"name: give each rule its own name, got {shown(rule.name)}")
            _check_common(config, rule)
            if rule.metric is not None:
                _check_threshold(config, rule, rule.metric)
            for key in rule.given().keys() & {"drift", "quality", "field"}:
                _check_watched(config, features, rule, key)
            if rule.drift is not None:
                _check_drift(config, rule)
        except ConfigError as error:
            raise ConfigError(f"alerts[{at}].{error}") from None


def _check_common(config: Config, rule: RuleConfig) -> None:
    window = parse_duration(config.window) if config.window else 0
    for key, least in (("over", 1), ("baseline", 2), ("false_alarm_every", 2)):
        span = getattr(rule, key)
        if span and parse_duration(span) < least * window:
            windows = "one window" if least == 1 else "two windows"
            raise ConfigError(f"{key}: {span} is less than {windows} of {config.window}")
    if rule.by is not None and rule.segment not in config.all_segments:
        if not rule.segment:
            raise ConfigError("by: name a segment")
        for field in rule.segment if config.segments and len(rule.segment) == 1 else ():
            check_choice("by", field, config.segment_fields)
        raise ConfigError(f"by: {advice_to_add(rule.segment)}")
    if rule.mature and config.labels and not (config.labels.wait or config.retention):
        raise ConfigError(
            "mature: set labels.wait too, since a window is mature once that wait is over"
        )


def _check_threshold(config: Config, rule: RuleConfig, metric: str) -> None:
    task = TASKS[config.task]
    estimates = [rules.ESTIMATE + name for name in ESTIMATED]
    shares = [COVERAGE, REJECTED, rules.MISSING_SHARE]
    shares += [rules.POSITIVE_RATE, *estimates] if task.has_positive_class else []
    others = [rules.PREDICTIONS, rules.PSI, *[rules.MEAN_PREDICTION] * task.predicts_number]
    others += [each.name for each in config.metrics]
    check_choice("metric", metric, [*task.metrics, *shares, *others])
    is_share = metric in shares or (metric not in others and task.metric(metric).range == SHARE)
    for key, limit in (("below", rule.below), ("above", rule.above)):
        if is_share and limit is not None and not 0 <= limit <= 1:
            raise ConfigError(
                f"{key}: {metric} needs a limit that is from 0 to 1, not a percentage"
            )
    is_of_field = metric in (rules.MISSING_SHARE, rules.PSI)
    if is_of_field and rule.field is None:
        raise ConfigError(f"field: name the feature to watch, which the metric {metric} needs")
    unused = ["field"] * (not is_of_field)
    unused += ["by"] * (metric in (REJECTED, rules.PSI) or rule.is_estimate)
    unused += ["mature"] * (metric == REJECTED or not rule.needs_labels(config))
    unused += ["min_count"] * (metric in ("count", rules.PREDICTIONS))
    rule.refuse(f"to the metric {metric}", *unused)
    if metric == COVERAGE and config.has_default:
        rule.refuse(
            "to coverage, since with labels.default a mature window always has a coverage of 1",
            "mature",
        )


def _check_watched(config: Config, features: Features, rule: RuleConfig, key: str) -> None:
    if rule.drift == LOSS:
        return
    if not rule.watched:
        raise ConfigError(f"{key}: name a field")
    known = dict.fromkeys([PREDICTION, *features.named, *config.segment_fields])
    for name in rule.watched:
        if name == LOSS and key == "drift":
            raise ConfigError("drift: 'loss' cannot be in a list: give it a rule of its own")
        if name in rule.segment:
            raise ConfigError(f"by: a rule cannot both watch {shown(name)} and be split by it")
        if key == "field" and is_pattern(name):
            raise ConfigError("field: name one feature. For many at once, use `quality` or `drift`")
        if name in known or name in features:
            continue
        if not is_pattern(name):
            try:
                check_choice(key, name, [*[LOSS] * (key == "drift"), *known])
            except ConfigError as error:
                raise ConfigError(f"{error} (any other field must be in features)") from None
        if not features.may_have(name):
            raise ConfigError(f"{key}: {shown(name)} matches none of the fields in features")


def _check_drift(config: Config, rule: RuleConfig) -> None:
    task = TASKS[config.task]
    if rule.drift != LOSS:
        rule.refuse("unless drift is 'loss'", "loss", "mature")
    if rule.loss is not None:
        check_choice("loss", rule.loss, [loss.name for loss in task.losses])
    if rule.detector is None:
        rule.refuse("without a detector", "options")
        return
    check_choice("detector", rule.detector, DETECTORS)
    if rule.detector in FOR_ERRORS and not (
        rule.drift == LOSS and task.loss(rule.loss).is_zero_one
    ):
        raise ConfigError(
            f"detector: {rule.detector} reads only a classifier's errors: it needs "
            "drift = 'loss', with a loss that is 0 or 1"
        )
    if PREDICTION in rule.watched and not task.predicts_number:
        raise ConfigError(f"detector: {rule.detector} needs numbers, but this task predicts none")
    try:
        RiverDetector(rule.detector, rule.options or {}).rehearse()
    except Exception as error:  # River raises many kinds for a wrong option
        raise ConfigError(f"options: {rule.detector} refuses them: {error}") from None
