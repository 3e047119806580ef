"""Reads reference data into panes, and pins them in the store. Its rows never count as traffic."""

import hashlib
import logging
import secrets
from collections import defaultdict
from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np

from streamkpi.alerts.fields.vocabulary import VocabularyBuilder
from streamkpi.analysis.fields import MISSING, OTHER
from streamkpi.analysis.sketch import has_values
from streamkpi.config.patterns import matches
from streamkpi.config.rules import LOSS, PREDICTION
from streamkpi.config.schema import Config, FormatKeys, Predictions
from streamkpi.errors import ConfigError, SourceError, counted, shown
from streamkpi.ingest.arrays import has_any_value
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.events import Events
from streamkpi.ingest.projection import OF_A_METRIC, Projection
from streamkpi.ingest.source import Batch, ReadRequest, Source
from streamkpi.ingest.validation.predictions import PredictionValidator
from streamkpi.ingest.validation.segments import SegmentLimit
from streamkpi.query.estimates import pin_expiring
from streamkpi.query.samples import most_rows
from streamkpi.state.aggregation import aggregate
from streamkpi.state.baselines import PINS, REFERENCE_OWNER, VOCABULARIES, pin
from streamkpi.state.checkpoint import Delta, MapState, ValueState
from streamkpi.state.components import SketchComponent
from streamkpi.state.panes import Pane, PaneKey, Panes
from streamkpi.state.windows import OVERALL, Window
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME

_DIGESTS: MapState[str] = MapState("reference digest", str)  # by field and by segment
_CATEGORICAL = ValueState(MapState[list[str]]("reference reading", list[str]), "categorical", [])

log = logging.getLogger("streamkpi")


def pin_reference(store: Store, source: Source) -> None:
    """Call it before the engine starts, whose rules then find what has changed."""
    reading = _ReferenceReading(store, source)
    panes, delta = reading.panes(), Delta()
    with store.transaction():
        pins, before = store.state.read(PINS), store.state.read(_DIGESTS)
        stored = store.state.read(VOCABULARIES)
    digests, old = _digests(panes), pins.get(REFERENCE_OWNER)
    made = pin(delta, Window(NO_TIME, NO_TIME), panes)
    made.source, made.version = source.name, secrets.token_hex(8)
    if old and all(before.get(name, digest) == digest for name, digest in digests.items()):
        made.version = old.version
    elif old:
        log.warning("The reference has changed, and is the new baseline.")
    for owner in {REFERENCE_OWNER, *(name for name, each in pins.items() if each.source)}:
        delta.put(PINS, owner, made)
    vocabularies = {field: each.build() for field, each in reading.vocabularies.items()}
    delta.state[_DIGESTS] = dict.fromkeys(before) | digests
    delta.state[VOCABULARIES] = dict.fromkeys(stored) | vocabularies
    delta.set(_CATEGORICAL, store.config.categorical)
    store.save(delta, NO_TIME, pin_expiring)


def check_pinned(store: Store) -> None:
    """Before the pinned copy serves in place of its source."""
    with store.transaction():
        before = store.state.get(_CATEGORICAL)
    if set(before) != set(store.config.categorical):
        raise ConfigError(
            f"categorical: the pinned reference was read with {shown(before)}. Give its file "
            "again, change this back, or take out [reference]"
        )


def release_reference(store: Store) -> None:
    """For a configuration without one."""
    with store.transaction():
        owners = [owner for owner, each in store.state.read(PINS).items() if each.source]
        if not owners:
            return
        delta = Delta(state={PINS: dict.fromkeys(owners)})
        delta.state[_DIGESTS] = dict.fromkeys(store.state.read(_DIGESTS))
        delta.state[VOCABULARIES] = dict.fromkeys(store.state.read(VOCABULARIES))
    store.save(delta, NO_TIME, pin_expiring)


class _ReferenceReading:
    def __init__(self, store: Store, source: Source) -> None:
        self._schema, self._source, self._config = store.schema, source, _read_as(store.config)
        self._limit = SegmentLimit(self._config, {})
        self._panes: dict[PaneKey, Pane] = {}
        self._rejected, self._first_reject = 0, ""
        self.vocabularies: dict[str, VocabularyBuilder] = defaultdict(VocabularyBuilder)

    def panes(self) -> Panes:
        source, validator = self._source, None
        request = ReadRequest(self._config, {}, own_projection=self._projection())
        try:
            with closing(source):
                for batch in decoded(source, request):
                    if batch and batch.size:
                        validator = validator or self._validator(batch)
                        self._add(batch, validator)
        except (ConfigError, SourceError) as error:
            raise (ConfigError if isinstance(error, ConfigError) else SourceError)(
                f"reference: {error}"
            ) from None
        if not self._panes:
            why = f". The first was {self._first_reject}" if self._rejected else ""
            raise SourceError(f"reference: {source.name} has no usable record{why}")
        if self._rejected:
            left_out = counted(self._rejected, "record")
            log.warning("The reference leaves out %s. The first: %s", left_out, self._first_reject)
        return self._without_absent({key.slice: pane for key, pane in self._panes.items()})

    def _projection(self) -> Projection:
        """Only the model's output is needed, and any field that [reference] itself names."""
        live, whole = self._schema.config, Projection.of_predictions(self._config)
        assert live.reference
        optional = {"a feature", "a segment", "where", "y_true", "prior", OF_A_METRIC}
        optional -= live.reference.fields.given().keys()
        needed = {name: role for name, role in whole.needed.items() if role not in optional}
        return replace(whole, needed=needed, where={}, needs_patterns=False)

    def _validator(self, first: Batch) -> PredictionValidator:
        """A file of one model's records need not name the model."""
        where = self._config.predictions.where
        where = {field: x for field, x in where.items() if has_any_value(first.column(field))}
        config = msgspec.structs.replace(self._config, predictions=Predictions(where=where))
        return PredictionValidator(config)

    def _add(self, batch: Batch, validator: PredictionValidator) -> None:
        result = validator.validate(batch)
        for row, reason in result.row_errors.items():
            self._first_reject = self._first_reject or f"{batch.place(row)}: {reason}"
        self._rejected += len(result.row_errors)
        events = self._limit.apply(result.events, result.events.times)
        kept = self._schema.features.chosen(self._schema.sketched[()], events.features)
        events.features = {name: events.features[name] for name in kept}
        events.identities = None  # a baseline outlives retention
        aggregate(self._panes, self._schema, events, examples=most_rows(len(kept)))
        self._count_categories(events)

    def _count_categories(self, events: Events) -> None:
        for field, values in events.features.items():
            if (rows := values.categories) is not None:
                counts = np.bincount(rows.entry_codes(), minlength=len(rows.names)).tolist()
                named = zip(rows.names, counts, strict=True)
                self.vocabularies[field].add_events({name: x for name, x in named if x})

    def _without_absent(self, panes: Panes) -> Panes:
        """A field that the reference lacks has not gone missing there."""
        config, overall = self._schema.config, panes[OVERALL]
        absent = [field for field, x in overall.sketches().items() if not has_values(x)]
        for field in config.segment_fields:
            having = [which for which in panes if field in which.fields]
            if {which.to_json()[field] for which in having} <= {MISSING, OTHER}:
                panes = {which: pane for which, pane in panes.items() if field not in which.fields}
                absent.append(field)
        for component in (each for pane in panes.values() for each in pane.components.values()):
            for field in absent if isinstance(component, SketchComponent) else ():
                component.table.sketches.pop(field, None)
        kept = overall.sketches()
        absent += (
            x
            for x in self._schema.features.patterns
            if not any(matches(x, y) for y in kept if y != PREDICTION)
        )
        lacking = list(map(shown, dict.fromkeys(absent)))
        if not overall.labelled and any(rule.drift == LOSS for rule in config.alerts):
            lacking.append(f"labels in {shown(self._config.metric_fields()['y_true'])}")
        if lacking:
            log.warning(
                "The reference has no %s. For that, the stream's first span is the baseline.",
                ", ".join(lacking),
            )
        return panes


def _read_as(config: Config) -> Config:
    """Each record has its own label, if any, and no time."""
    assert config.reference
    own = config.reference
    truth = config.fields.y_true or (config.labels.fields.y_true if config.labels else None)
    fields = config.fields.given() | {"y_true": truth} | own.fields.given()
    fields |= {"id": None, "timestamp": "", "challenger": None}
    options = {
        key: getattr(own, key) or getattr(config, key) for key in FormatKeys.__struct_fields__
    }
    return msgspec.structs.replace(
        config,
        fields=type(config.fields)(**fields),
        labels=None,
        window=None,
        **options,
    )


def _digests(panes: Panes) -> dict[str, str]:
    """They tell new data from the same data, read for other fields."""
    contents: dict[str, bytes] = defaultdict(bytes)
    for which, pane in sorted(panes.items()):
        figures = [f"{x:.9g}" for x in pane.metrics.figures()["metrics"].values() if x is not None]
        contents[f"metrics {which.fields}"] += ascii(
            [which.key, pane.predictions, figures]
        ).encode()
    for field, sketch in panes[OVERALL].sketches().items():
        names = ascii(sorted(sketch.categories.items())).encode()
        contents[f"field {field}"] = sketch.numbers.bins().tobytes() + names
    return {name: hashlib.sha256(data).hexdigest()[:16] for name, data in contents.items()}
