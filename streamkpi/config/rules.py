"""The keys of [[alerts]] and [[notify]], and their defaults."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from streamkpi.config.patterns import matches
from streamkpi.config.segments import Segment, as_segment
from streamkpi.config.table import Duration, Finite, Table
from streamkpi.errors import ConfigError, shown
from streamkpi.metrics.task import TASKS
from streamkpi.times import DAY, parse_duration

if TYPE_CHECKING:
    from streamkpi.config.schema import Config

LOSS, PREDICTION = "loss", "prediction"
COVERAGE, REJECTED = "coverage", "rejected"
PREDICTIONS, POSITIVE_RATE, MEAN_PREDICTION = "predictions", "positive_rate", "mean_prediction"
MISSING_SHARE, PSI = "missing", "psi"  # of one `field`
ESTIMATE = "estimated_"  # and then a metric's name
ADVISED_WINDOWS = 60

# The event time that advances a rule: that of predictions, of labels, or of mature windows.
Timeline = Literal["predictions", "labels", "mature"]
_Tolerance = Annotated[
    float, Meta(ge=0, le=10, description="must be from 0 to 10, such as 0.1 for a rise of 10%")
]

_KEYS_BY_KIND = {
    "metric": ("below", "above", "over", "min_count", "for", "mature", "by", "field"),
    "drift": (
        *("baseline", "tolerance", "false_alarm_every", "loss", "detector", "options"),
        *("min_count", "mature", "by"),
    ),
    "quality": ("baseline", "false_alarm_every", "min_count", "by"),
    "silence": (),
}
_COMMON_KEYS = ("name", "severity", "labels", "runbook")
_OWN_LABELS = (
    *("rule", "severity", "alertname", "model"),
    *("monitor_instance", "segment", "segment_value", "slot"),
)


def _check_labels(labels: dict[str, str]) -> None:
    for name in labels:
        if name in _OWN_LABELS:
            raise ValueError(
                f"{shown(name)} is a label that streamkpi sets itself: choose another name"
            )
        if not re.fullmatch("[a-zA-Z][a-zA-Z0-9_]*", name):
            raise ValueError(
                f"a label's name must be a letter and then letters, digits or _, got {shown(name)}"
            )


class RuleConfig(Table, frozen=True, kw_only=True, rename={"lasting": "for"}):
    name: str
    severity: str | None = None
    by: str | list[str] | None = None
    min_count: Annotated[int, Meta(ge=0, description="must not be negative")] | None = None
    mature: bool | None = None
    metric: str | None = None
    below: Finite | None = None
    above: Finite | None = None
    over: Duration | None = None
    lasting: Duration | None = None
    field: str | None = None
    drift: str | list[str] | None = None
    quality: str | list[str] | None = None
    baseline: Duration | None = None
    tolerance: _Tolerance | None = None
    false_alarm_every: Duration | None = None
    loss: str | None = None
    detector: str | None = None
    options: dict[str, Any] | None = None
    silence: Duration | None = None
    labels: Annotated[dict[str, str], _check_labels] | None = None
    runbook: str | None = None

    def __post_init__(self) -> None:
        given = self.given().keys()
        if len(kinds := given & _KEYS_BY_KIND) != 1:
            raise ValueError("give exactly one of metric, drift, quality and silence")
        (kind,) = kinds
        self.refuse(f"with {kind}", *(given - {*_COMMON_KEYS, kind, *_KEYS_BY_KIND[kind]}))
        super().__post_init__()
        if kind == "metric" and self.below is None and self.above is None:
            raise ValueError("a rule on a metric needs a limit: give below, above or both")
        if self.below is not None and self.above is not None and self.below > self.above:
            raise ValueError(
                f"every value is below {self.below} or above {self.above}, so the rule would "
                "always fire. Set below to the lower limit, and above to the upper one"
            )

    def refuse(self, reason: str, *keys: str) -> None:
        for key in self.given():
            if key in keys:
                raise ConfigError(f"{key}: does not apply {reason}")

    @property
    def kind(self) -> str:
        return "threshold" if self.metric else next(x for x in _KEYS_BY_KIND if getattr(self, x))

    @property
    def segment(self) -> Segment:
        return as_segment(self.by)

    @property
    def watched(self) -> list[str]:
        """The fields and patterns whose distributions it reads."""
        given = self.drift or self.quality or self.field or []
        return [] if self.drift == LOSS else [given] if isinstance(given, str) else given

    def limit_passed(self, value: float) -> str | None:
        if self.below is not None and value < self.below:
            return f"below {self.below:.10g}"
        return f"above {self.above:.10g}" if self.above is not None and value > self.above else None

    def watches(self, field: str) -> bool:
        """`field` may be the loss."""
        if field in (LOSS, PREDICTION):  # no pattern means those
            return field == self.drift or field in self.watched
        return any(matches(choice, field) for choice in self.watched)

    @property
    def has_baseline(self) -> bool:
        return bool(self.drift or self.quality or self.metric == PSI)

    @property
    def is_estimate(self) -> bool:
        return bool(self.metric and self.metric.startswith(ESTIMATE))

    @property
    def is_of_traffic(self) -> bool:
        return self.metric in (PREDICTIONS, POSITIVE_RATE, MEAN_PREDICTION) or self.is_estimate

    @property
    def reads_labels(self) -> bool:
        return not (self.silence or self.watched or self.is_of_traffic)

    def needs_labels(self, config: "Config") -> bool:
        """As `reads_labels`, but it knows that a custom metric may read none."""
        return (config.custom_metric(self.metric) or self).reads_labels

    def timeline(self, config: "Config") -> Timeline:
        if not (config.labels and config.window and self.needs_labels(config)):
            return "predictions"
        # With a default label, an immature window holds only the labels that differ from it.
        is_biased = config.has_default and self.metric not in (COVERAGE, REJECTED)
        return "mature" if self.mature or is_biased else "labels"

    def explained_loss(self, task: str) -> str | None:
        """The loss that explains this rule's alerts. None too for a custom metric."""
        known = TASKS[task]
        if not self.reads_labels or (self.metric and self.metric not in known.metrics):
            return None
        return self.loss or known.loss_behind(self.metric).name


class TargetConfig(Table, frozen=True, kw_only=True):
    kind: Literal["webhook", "slack", "alertmanager"]
    url: str
    headers: dict[str, str] = {}
    match: dict[str, str | list[str]] = {}

    def takes(self, rule: RuleConfig) -> bool:
        labels = {**(rule.labels or {}), "rule": rule.name, "severity": rule.severity}
        return all(
            labels.get(name) in ([wanted] if isinstance(wanted, str) else wanted)
            for name, wanted in self.match.items()
        )


def baseline_length(text: str | None, window: int) -> int:
    """The length of a drift rule's baseline, rounded up to whole windows."""
    length = parse_duration(text) if text else max(14 * DAY, ADVISED_WINDOWS * window)
    return -(-length // window) * window
