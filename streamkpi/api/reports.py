"""One-off results: `report` and `compare` on a source."""

import logging
import threading
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from streamkpi.api.queries import explanation_of
from streamkpi.api.reference import load_reference, take_reference
from streamkpi.config.class_columns import is_spread
from streamkpi.config.schema import Config
from streamkpi.config.validation import with_window
from streamkpi.connectors.memory import RecordSource
from streamkpi.connectors.sources import as_source
from streamkpi.engine.engine import Engine
from streamkpi.engine.runner import Runner
from streamkpi.engine.worker import Worker
from streamkpi.errors import ConfigError, check_choice
from streamkpi.ingest.inference.sample import take_sample
from streamkpi.ingest.inference.schema import SchemaInference, inferred_config, provisional_config
from streamkpi.ingest.inference.value_types import value_kind
from streamkpi.ingest.source import OnBatch, ReadRequest, Side, Source
from streamkpi.metrics.task import TASKS, ValueType
from streamkpi.outputs.report import Report
from streamkpi.store.store import Store

if TYPE_CHECKING:
    from streamkpi.outputs.explanation import Explanation

log = logging.getLogger("streamkpi")


def report(records: Any, /, **configuration: Any) -> Report:
    """The metrics of a file, a glob, a table or an iterable of records.

    Keyword arguments are the configuration's keys. Without `window`, timestamps are not read.
    `labels` and `reference`, or their `source`, may take the same forms as `records`. The task and
    the fields that are left out are worked out from the first records, where only one answer fits.
    """
    labels = configuration.get("labels")
    if labels is not None:
        table = dict(labels) if isinstance(labels, Mapping) else {"source": labels}
        labels, configuration["labels"] = table.pop("source", None), table
    reference = take_reference(configuration)
    sources = sources_of(records, labels, provisional_config(configuration))
    return make_report(sources, inferred_config(configuration, sources), reference=reference)


def sources_of(records: Any, labels: Any, config: Config) -> dict[Side, Source]:
    # A wrong key is refused before anything is read. Rules may turn out to need no window.
    for_report(config if config.window else replace(config, alerts=[]))
    sources: dict[Side, Source] = {"predictions": _source_of(records, config)}
    if config.labels:
        if labels is None:
            raise ConfigError("labels.source is not set, so there are no labels to join")
        sources["labels"] = _source_of(labels, config, "labels")
    return sources


def make_report(
    sources: Mapping[Side, Source],
    config: Config,
    on_batch: OnBatch = lambda batch: None,
    *,
    for_frames: bool = True,
    for_export: bool = False,
    for_page: bool = False,
    reference: Any = None,
    is_gate: bool = False,
) -> Report:
    may_lack_times = config.alerts and (is_gate or not config.window)
    if may_lack_times and _lacks_times(sources["predictions"], config):
        log.warning("The records have no timestamps, so the rules judge them all at once.")
        config = replace(config, window=None, state=None, retention=None, notify=[])
    else:
        config = for_report(config)
    if not (for_frames or config.alerts):  # nothing would read a sample
        config = replace(config, examples=0)
    store = Store(config, writing=True)
    worker = kept = None
    try:
        load_reference(store, reference)
        engine = Engine(store, needs_times=True)
        worker, request = Worker(engine), ReadRequest(config, {}, needs_times=True)
        try:
            Runner(engine, worker).read_in_turn(sources, request, on_batch)
        finally:
            worker.stop()
        engine.finish_report()
        kept = _KeptStore(store) if for_frames and config.has_baselines else None
        return Report(store, for_frames=for_frames or for_export, for_page=for_page, explainer=kept)
    finally:
        # After a second Ctrl-C, the worker may still use the store.
        if not (kept or (worker and worker.is_running)):
            store.close()


def _lacks_times(source: Source, config: Config) -> bool:
    """A field that the user has named must be there."""
    if not (field := config.timestamp_field()):
        return True
    if config.fields.timestamp or source.is_topic or not source.may_be_sampled:
        return False
    sample = take_sample(source, config, "predictions", [field], lambda name: False)
    return field not in sample.cells


class _KeptStore:
    """A report's temporary store, which lasts as long as the report, to explain it."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        weakref.finalize(self, store.close)

    def __call__(
        self, since: object, until: object, against: object, where: object, metric: str | None
    ) -> "Explanation":
        with self._lock:
            return explanation_of(self._store, since, until, against, where, metric)


def for_report(config: Config) -> Config:
    if config.labels:
        wait = config.labels.wait or config.retention
        config = replace(config, labels=replace(config.labels, wait=wait))
        if wait and config.has_default:  # only windows can tell which predictions may still wait
            config = with_window(config)
    if config.alerts:
        config = with_window(config)
    if config.window and not config.time_field():
        raise ConfigError("window: a report by window needs the field timestamp")
    return replace(config, state=None, retention=None, notify=[])


def comparison_config(
    keys: Mapping[str, Any], sources: Mapping[Side, Source], baseline: str, candidate: str
) -> Config:
    """Makes the baseline y_score or y_pred, by its values, and the candidate the challenger."""
    check_choice("task", keys["task"], list(TASKS))
    task = TASKS[keys["task"]]
    if not (baseline and candidate) or baseline == candidate:
        raise ConfigError("--baseline and --candidate must name two different fields")

    def as_role(role: str) -> dict[str, Any]:
        outputs = dict.fromkeys(task.outputs, "") | {role: baseline}
        return {**keys, "fields": keys["fields"] | outputs | {"challenger": candidate}}

    has_class_scores = task.roles.get("y_score") is ValueType.CLASS_SCORES
    is_score = "y_pred" not in task.outputs or (has_class_scores and is_spread(baseline))
    if "y_score" in task.outputs and not is_score:
        kind = value_kind(SchemaInference(as_role("y_pred"), sources).sample().values(baseline))
        numbers = ["fractions", *([] if keys.get("positive") else ["whole numbers"])]
        is_score = kind in (["mappings"] if has_class_scores else numbers)
    return inferred_config(as_role("y_score" if is_score else "y_pred"), sources)


def _source_of(records: object, config: Config, side: Side = "predictions") -> Source:
    source = as_source(records, config, side)
    if not isinstance(source, Source):
        return RecordSource(source)
    if source.waits_for_more:
        raise ConfigError(
            f"a report needs an end, and {source.name} waits for more: give its address"
        )
    return source
