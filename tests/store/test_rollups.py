"""Whatever has happened to the windows, a range is the same with rollups as without."""

import logging
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

import frozen
from streamkpi import Monitor, StoreError
from streamkpi.engine.compactor import Compactor
from streamkpi.ingest.events import Events
from streamkpi.query.reader import PaneReader
from streamkpi.query.summary.summary import summarise
from streamkpi.state.checkpoint import Delta
from streamkpi.state.panes import METRICS, PaneKey, PaneKind
from streamkpi.state.windows import ALL_TIME, ONE_WINDOW, OVERALL, Slice, Window, Windowing
from streamkpi.store.pane_table import PaneTable, Selection
from streamkpi.store.rollups import RollupTable
from streamkpi.store.store import Store
from streamkpi.times import DAY, HOUR, NO_TIME
from support.commands import wait_until
from support.compare import assert_close
from support.records import at, label, predicted, predictions
from support.stores import config_of, opened, sql, stored

SLICES = [OVERALL, Slice(("country",), ("DE",)), Slice(("country",), ("BR",))]
EVERY_SLICE = Selection([(), ("country",)])


class History:
    """Changes a store as any engine may, and lists the events that it should then count."""

    def __init__(self, store, draw):
        self.store, self.draw, self.events = store, draw, []
        # On both sides of 1970, where SQLite's remainders change sign.
        self.starts = store.windows.start_of(draw.integers(-2 * DAY, DAY, 50)).tolist()

    def some_starts(self, most):
        return set(self.draw.choice(self.starts, self.draw.integers(most + 1)).tolist())

    def checkpoint(self):
        delta, draw = Delta(discarded=self.some_starts(1), finalised=self.some_starts(2)), self.draw
        events = [
            (key, score)
            for key, score in self.events
            if key.kind != PaneKind.PROVISIONAL or key.start not in delta.discarded
        ]
        for start in self.some_starts(draw.choice([2, 2, 40])):
            kind, score = PaneKind(draw.choice(list(PaneKind))), draw.random()
            columns = {"y_true": np.ones(1, np.int8), "y_score": np.array([score])}
            event = Events(np.array([start]), columns | {"y_pred": None, "weight": None})
            for key in (PaneKey(kind, start, x) for x in (OVERALL, SLICES[draw.integers(1, 3)])):
                self.store.schema.pane_in(delta.panes, key).component(METRICS).update(event)
                events.append((key, score))
        before = min(draw.choice(self.starts, 4).tolist()) if draw.random() < 0.1 else NO_TIME
        self.store.save(delta, before, lambda *_: Delta())
        final = {PaneKind.PROVISIONAL: PaneKind.FINAL}
        self.events = [
            (key._replace(kind=final.get(key.kind, key.kind)) if ended else key, score)
            for key, score in events
            for ended in [key.start in delta.finalised]
            if key.start >= before
        ]

    def build_some(self):
        with self.store.transaction():
            for start in self.store.panes.fragmented(ALL_TIME)[::2]:
                self.store.panes.defragment(start)
            for rollup in self.store.rollups.due(ALL_TIME):
                if self.draw.random() < 0.6:
                    self.store.rollups.build(rollup)

    def expected(self, span, groups):
        found = {}
        for key, score in self.events:
            if key.kind != PaneKind.FOR_RULES and span.start <= key.start < span.end:
                found.setdefault((groups.start_of(key.start), key.slice), Counter())[score] += 1
        return found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("window", ["1m", "7m", "1h", "5h"])
def test_any_range_has_exactly_its_events(window, seed):
    draw, from_rollups = np.random.default_rng(seed), 0
    with closing(Store(config_of(window=window, segments=["country"]), writing=True)) as store:
        history, reader = History(store, draw), PaneReader(store, EVERY_SLICE)
        for _ in range(30):
            history.build_some()
            history.checkpoint()
            edges = np.sort(draw.integers(-60, 30, 2)) * HOUR + draw.choice([0, 0, 1, 10**9], 2)
            for span in (ALL_TIME, Window(*edges.tolist())):
                length = int(draw.choice([HOUR, 2 * HOUR, 36 * HOUR, DAY, 2 * DAY]))
                for groups in (ONE_WINDOW, Windowing(length, is_global=False)):
                    found = {
                        (start, which): dict(pane.metrics.histogram.bins()[:, [0, 3]].tolist())
                        for start, panes in reader.scan(span, groups)
                        for which, pane in panes.items()
                    }
                    assert found == history.expected(span, groups)
            parts = set(store.rollups.parts(ALL_TIME, EVERY_SLICE, ONE_WINDOW))
            from_rollups += bool(parts - set(store.panes.parts(ALL_TIME, EVERY_SLICE)))
    assert from_rollups > 15


def parts_read(keys):
    with opened(**keys) as store:
        return len(list(store.rollups.parts(ALL_TIME, Selection(), ONE_WINDOW)))


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "default"), [(0, None), (1, 0)])
def test_a_summary_is_the_same_without_rollups_as_late_labels_land(tmp_path, seed, default):
    draw, count = np.random.default_rng(seed), 1500
    keys = {"state": tmp_path / "state.db", "window": "15m", "segments": ["country"]}
    keys |= {"labels": {"wait": "30h", "default": default}, "retention": "60h"}
    keys |= {"alerts": [{"name": "scores", "drift": "prediction", "baseline": "10h"}]}
    hours = np.sort(draw.uniform(0, 96, count))
    records = [
        predicted(n, hour, y_score=draw.random(), country=draw.choice(["DE", "BR"]))
        for n, hour in enumerate(hours.tolist())
    ]
    read_at = hours + draw.choice([0, 25], count, p=[0.95, 0.05])
    ids = np.concatenate((draw.choice(count, 1200, replace=False), draw.choice(count, 8)))
    label_hours = hours[ids] + draw.uniform(0, 28, len(ids))
    labels = [
        label(int(n), hour, y_true=int(draw.random() < records[n]["y_score"]))
        for n, hour in zip(ids, label_hours.tolist(), strict=True)
    ]
    for day in range(4):
        with Monitor(**keys) as monitor:  # closing it builds the rollups that are due
            for step in (2 * day, 2 * day + 1):
                due = np.flatnonzero(label_hours // 12 == step)
                monitor.consume(
                    [records[n] for n in np.flatnonzero(read_at // 12 == step)],
                    labels=[labels[n] for n in due[np.argsort(label_hours[due])]],
                )
                since = draw.choice([None, "20h", "50h"])
                asked = since, None, SLICES[step % 3 == 2], draw.choice([None, "2h", "1d"])
                with opened(**keys) as store, store.transaction():
                    with_rollups = summarise(store, *asked).figures
                    store.rollups.lengths = []
                    assert_close(with_rollups, summarise(store, *asked).figures)
    with opened(**keys) as store:
        assert parts_read(keys) < store.panes.count_windows(ALL_TIME) / 3


@pytest.fixture
def keys(tmp_path):
    """Three days of windows, and one more that is not over."""
    keys = {"state": tmp_path / "state.db", "segments": ["country"]}
    with Monitor(**keys) as monitor:
        monitor.consume(predictions(73, seconds_apart=3600))
    return keys


def test_a_late_record_is_appended_and_a_flood_of_them_drops_the_rollup(keys, monkeypatch):
    assert parts_read(keys) == 3 + 1
    with monkeypatch.context() as patched:
        patched.setattr(Compactor, "step", lambda *_, **__: False)
        with Monitor(**keys) as monitor:
            monitor.consume([at(5, country="DE")])
            assert parts_read(keys) == 4 + 1
            monitor.consume([at(hour, country="DE") for hour in range(24)])
            assert parts_read(keys) >= 24 + 2 + 1
    Monitor(**keys).close()
    assert parts_read(keys) == 3 + 1
    assert stored(**keys)["metrics"]["count"] == 73 + 25


def test_a_window_that_has_ended_is_merged_into_one_part(tmp_path):
    def parts():
        with opened(**keys) as store:
            return len(list(store.panes.parts(ALL_TIME, Selection())))

    keys = {"state": tmp_path / "state.db"}
    with Monitor(**keys) as monitor:
        for count in (503, 53, 59, 61):
            monitor.consume([at(0, y_score=n / count) for n in range(count)])
        assert parts() == 4
        monitor.consume([at(1 + n / 1000) for n in range(500)])
        wait_until(lambda: parts() == 1 + 1)
    assert stored(**keys)["windows"][0]["metrics"]["count"] == 503 + 53 + 59 + 61


def test_a_running_monitor_builds_them(tmp_path):
    keys = {"state": tmp_path / "state.db"}
    with Monitor(**keys) as monitor:
        monitor.consume(predictions(73, seconds_apart=3600))
        wait_until(lambda: parts_read(keys) == 3 + 1)


@pytest.mark.parametrize(("table", "step"), [(RollupTable, "add"), (PaneTable, "compact")])
def test_a_checkpoint_that_fails_leaves_the_rollups_as_the_windows(keys, monkeypatch, table, step):
    real, before = getattr(table, step), stored(**keys)

    def fail(*arguments, **options):
        real(*arguments, **options)
        raise sqlite3.OperationalError("disk I/O error")

    with monkeypatch.context() as patched:
        monitor = Monitor(**keys)
        patched.setattr(table, step, fail)
        monitor.update(at(5))
        with pytest.raises(StoreError):
            monitor.close()
    assert_close(stored(**keys), before)


def test_a_rollup_that_cannot_be_built_stops_neither_the_monitor_nor_the_others(keys, caplog):
    sql(keys["state"], "DELETE FROM rollup_parts")
    sql(keys["state"], "UPDATE rollups SET base_cost = NULL")
    sql(keys["state"], "UPDATE pane_parts SET crc = crc + 1 WHERE rowid = 1")
    with caplog.at_level(logging.WARNING), Monitor(**keys) as monitor:
        monitor.consume([at(73)])
    assert caplog.text.count("Cannot compact") == 1
    assert parts_read(keys) == 24 + 2 + 2


def test_a_migrated_store_gets_them(tmp_path):
    shutil.copy(frozen.HOME / "store_1" / "store.sqlite", tmp_path)
    keys = frozen.keys_for(tmp_path)
    before = stored(**keys)
    with closing(Store(config_of(**keys), writing=True)) as store, store.transaction():
        (rollup,) = store.rollups.due(ALL_TIME)
        store.rollups.build(rollup)
    assert parts_read(keys) == 1
    assert_close(stored(**keys), before)
