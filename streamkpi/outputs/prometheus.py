"""Monitors as Prometheus's metric families."""

from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from streamkpi.config.schema import Config
from streamkpi.outputs.text.alerts import STATES
from streamkpi.query.overview import MonitorStatus, Trailing
from streamkpi.query.summary.notes import rough_metrics
from streamkpi.state.progress import OUTCOMES
from streamkpi.state.windows import Slice
from streamkpi.times import SECOND, now

Labels = Mapping[str, str]
Samples = Iterable[tuple[Labels, float | None]]

_TRAFFIC = {
    "predictions": "The number of predictions",
    "positive_rate": "The share predicted positive",
    "mean_prediction": "The mean score or predicted number",
}
_OF_FIELDS = {
    "missing": "A field's share of missing values",
    "psi": "A field's PSI from its baseline",
}


class Scrape(Collector):
    """A collector of one moment's figures. What is undefined is left out, and is never NaN or 0."""

    def __init__(
        self, config: Config, over: str | None, trailing: Trailing, status: MonitorStatus
    ) -> None:
        """Without `over`, the help names no span, and so holds for models whose spans differ."""
        self._config, self._status = config, status
        self._recent = f"over the last {over}" if over else "over the model's span"
        self._counted = self._recent + " that is mature" * bool(over and config.has_default)
        self._slices = [(which.to_labels(), x) for which, x in sorted(trailing.slices.items())]
        self._trailing = trailing

    def collect(self) -> list[Metric]:
        families = (
            *self._performance(),
            *self._traffic(),
            *self._records(),
            *self._health(),
            *self._rules(),
        )
        return [family for family in families if family.samples]

    def _performance(self) -> Iterator[Metric]:
        span = self._counted
        for name in self._slices[0][1]["metrics"]:
            samples = [(labels, figures["metrics"][name]) for labels, figures in self._slices]
            if name == "count":  # Prometheus keeps that suffix for histograms
                yield self._family("events", f"The events with a label {span}.", samples)
            else:
                meaning = f"The metric {name} {span}."
                # A custom metric's name may end in _total, but it does not only rise.
                yield _family(self._config, name, meaning, samples, "gauge")
        coverages = ((labels, figures["coverage"]) for labels, figures in self._slices)
        yield self._family("coverage", f"The share of predictions with a label {span}.", coverages)
        for at, end in enumerate(("low", "high")):
            bounds = (
                ({**labels, "metric": name}, figures["bounds"][name][at])
                for labels, figures in self._slices
                for name in rough_metrics(figures)
            )
            yield self._family(
                f"rough_{end}", f"The {end} bound of a metric that is rough.", bounds
            )

    def _traffic(self) -> Iterator[Metric]:
        slices, fields = sorted(self._trailing.traffic.items()), self._trailing.fields.items()
        for name, meaning in _TRAFFIC.items():
            samples = ((which.to_labels(), figures[name]) for which, figures in slices)
            yield self._family(f"traffic_{name}", f"{meaning} {self._recent}.", samples)
        for name, meaning in _OF_FIELDS.items():
            samples = (({"field": field}, figures[name]) for field, figures in fields)
            yield self._family(name, f"{meaning} {self._recent}.", samples)

    def _records(self) -> Iterator[Metric]:
        health = self._status.health
        counts = (({"fate": outcome}, health.outcomes.get(outcome, 0)) for outcome in OUTCOMES)
        yield self._family("records_total", "Records, by what became of them.", counts)
        yield self._single("predictions_total", "Predictions taken.", health.predictions)
        yield self._single("pending_labels", "Predictions that wait for a label.", health.pending)
        yield self._single(
            "early_labels", "Labels that wait for a prediction.", health.early_labels
        )

    def _health(self) -> Iterator[Metric]:
        health, last = self._status.health, self._status.health.last_event
        age = None if health.saved_at is None else max(now() - health.saved_at, 0) / SECOND
        yield from _states(self._config, health.is_running, self._status.failure is not None)
        yield self._single("checkpoint_age_seconds", "Since the monitor last saved.", age)
        yield self._single(
            "last_event_timestamp_seconds", "The latest prediction's time.", last and last / SECOND
        )
        label = self._status.last_label
        yield self._single(
            "last_label_timestamp_seconds", "The latest label's time.", label and label / SECOND
        )
        lags = health.lags.items() if health.is_running else ()
        answers = (({"source": side}, not lag.is_unavailable) for side, lag in lags)
        yield self._family("source_up", "Whether the source answers.", answers)
        for unit in ("records", "bytes"):
            behind = (
                ({"source": side}, lag.behind)
                for side, lag in lags
                if (lag.unit == "bytes") == (unit == "bytes") and not lag.is_unavailable
            )
            yield self._family(f"lag_{unit}", f"The {unit} that are yet to be read.", behind)

    def _rules(self) -> Iterator[Metric]:
        severities = {rule.name: rule.severity for rule in self._config.alerts if rule.severity}
        samples = []
        for rule in self._status.rules:
            which = Slice.of(rule["segment"])
            labels = {"rule": rule["name"], **which.to_labels()}
            labels |= {"severity": severities[rule["name"]]} if rule["name"] in severities else {}
            samples += [(labels | {"state": each}, rule["state"] == each) for each in STATES]
        yield self._family("alert_state", "1 for the state that a rule is in.", samples)
        muted = {
            (x["name"], Slice.of(x["segment"])) for x in self._status.firing if x["muted_until"]
        }
        ones = (({"rule": name, **which.to_labels()}, 1) for name, which in sorted(muted))
        yield self._family("alert_muted", "1 for an alert that fires under a mute.", ones)
        waiting = self._status.undelivered.items()
        counts = (
            ({"target": to} | ({"refusal": why} if why else {}), n) for (to, why), n in waiting
        )
        yield self._family("undelivered_messages", "Messages that a target has not taken.", counts)
        lags = (({"rule": name}, lag / SECOND) for name, lag in self._status.rule_lags.items())
        yield self._family(
            "rule_lag_seconds", "The event time that a rule has yet to evaluate.", lags
        )

    def _single(self, name: str, meaning: str, value: float | None) -> Metric:
        return self._family(name, meaning, [({}, value)])

    def _family(self, name: str, meaning: str, samples: Samples) -> Metric:
        return _family(self._config, name, meaning, samples)


class UnreadableScrape(Collector):
    """All that is known of a model whose store cannot be read."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def collect(self) -> list[Metric]:
        return list(_states(self._config, is_running=False, has_failed=True))


class FleetScrape(Collector):
    """Several models' samples, with each family declared once."""

    def __init__(self, scrapes: Iterable[Collector]) -> None:
        self._families: dict[str, Metric] = {}
        for scrape in scrapes:
            for family in scrape.collect():
                if (first := self._families.setdefault(family.name, family)) is not family:
                    first.samples += family.samples

    def collect(self) -> list[Metric]:
        return list(self._families.values())


def _states(config: Config, is_running: bool, has_failed: bool) -> Iterator[Metric]:
    yield _family(config, "running", "Whether a monitor writes to the store.", [({}, is_running)])
    meaning = "Whether an error has stopped the monitor, or its store cannot be read."
    yield _family(config, "failed", meaning, [({}, has_failed)])


def _family(
    config: Config, name: str, meaning: str, samples: Samples, kind: str | None = None
) -> Metric:
    name = f"streamkpi_{name}"
    kind = kind or ("counter" if name.endswith("_total") else "gauge")
    family = Metric(name.removesuffix("_total") if kind == "counter" else name, meaning, kind)
    for labels, value in samples:
        if value is not None:
            family.add_sample(name, {"model": config.name, **labels}, float(value))
    return family
