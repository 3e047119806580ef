"""Checkpoints, restarts and the refusals that protect a store."""

import sqlite3

import pytest

from streamkpi import ConfigError, Monitor, StoreError, report
from streamkpi.query.period import for_breakdowns
from streamkpi.state.baselines import PINS, rule_owner
from streamkpi.state.components import TaskMetrics
from streamkpi.state.windows import ALL_TIME
from streamkpi.store.blobs import Blobs
from streamkpi.store.pane_table import PaneTable, Selection
from streamkpi.store.state_table import StateTable
from support.alerts import stream
from support.compare import assert_close
from support.records import as_csv, at, predictions
from support.stores import connections, opened, rejects, sql, stored


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.db"


def test_restarts_and_checkpoints_change_nothing(state):
    records, keys = predictions(3000, seconds_apart=5), {"window": "1h", "segments": ["country"]}
    for start in range(0, 3000, 500):
        with Monitor(state=state, **keys) as monitor:
            for first in range(start, start + 500, 25):
                monitor.consume(records[first : first + 25])
    assert_close(monitor.query().to_dict(), report(records, **keys).to_dict())


def test_a_checkpoint_appends_and_rewrites_only_once_deltas_outweigh_the_pane(state):
    def parts():
        with opened(state=state) as store:
            return [part.size for part in store.panes.parts(ALL_TIME, Selection())]

    with Monitor(state=state) as monitor:
        monitor.consume([at(0, y_score=n / 2003) for n in range(2000)])
        (base,) = parts()
        history = []
        for _ in range(100):
            monitor.consume([at(0)])
            history.append(parts())
        assert monitor.query().to_dict()["metrics"]["count"] == 2100
    assert history[0][0] == history[5][0] == base
    assert all(sum(deltas) <= first for first, *deltas in history)
    assert 1 <= sum(len(sizes) == 1 for sizes in history) <= 5


@pytest.mark.parametrize(
    ("table", "step"),
    [(PaneTable, "save"), (Blobs, "save"), (StateTable, "write"), (PaneTable, "compact")],
)
def test_a_checkpoint_that_fails_at_any_step_leaves_counts_and_positions_together(
    state, tmp_path, monkeypatch, table, step
):
    records, log = predictions(200), tmp_path / "log.csv"
    log.write_text(as_csv(records[:100]))
    monitor = Monitor(state=state)
    monitor.consume(log)
    log.write_text(as_csv(records))
    real = getattr(table, step)

    def fail(*arguments, **options):
        real(*arguments, **options)
        raise sqlite3.OperationalError("disk I/O error")

    with monkeypatch.context() as patched:
        patched.setattr(table, step, fail)
        with pytest.raises(StoreError, match="disk I/O error"):
            monitor.consume(log)
        with pytest.raises(StoreError):
            monitor.close()
    assert stored(state=state)["metrics"]["count"] == 100
    with Monitor(state=state) as monitor:
        monitor.consume(log)
    assert_close(stored(state=state), report(records, window="1h").to_dict())


def test_counts_wait_in_memory_while_the_disk_is_full(state, monkeypatch):
    made = connections(monkeypatch)
    with Monitor(state=state) as monitor:
        made[0].execute("PRAGMA max_page_count = 1")
        with pytest.raises(StoreError, match="disk is full"):
            monitor.consume(predictions(3000))
        monitor.update(at(0))
        made[0].execute("PRAGMA max_page_count = 100000")
        assert monitor.query().to_dict()["metrics"]["count"] == 3001


def test_a_second_writer_is_refused_until_the_first_closes(state):
    with Monitor(state=state), pytest.raises(StoreError, match="another monitor"):
        Monitor(state=state)
    Monitor(state=state).close()


@pytest.mark.parametrize(
    "change",
    [
        {"task": "regression"},
        {"window": "1d"},
        {"positive": "x"},
        {"labels": {}},
    ],
)
def test_a_configuration_that_no_longer_fits_is_refused_by_name(state, change):
    Monitor(state=state).close()
    with pytest.raises(ConfigError, match=f"^{next(iter(change))} is"):
        Monitor(state=state, **change)
    Monitor(state=state, window="60m", threshold=0.5).close()


def test_weights_cannot_come_later_and_another_field_gets_a_warning(state, caplog):
    Monitor(state=state).close()
    with pytest.raises(ConfigError, match=r"^fields\.weight is"):
        Monitor(state=state, fields={"weight": "amount"})
    Monitor(state=state, fields={"y_score": "p"}).close()
    assert "fields.y_score has changed from y_score to p" in caplog.text


def test_a_segment_added_later_says_what_it_missed(state):
    with Monitor(state=state) as monitor:
        monitor.update(at(0, country="DE"))
    with Monitor(state=state, segments=["country"]) as monitor:
        monitor.update(at(0, country="DE"))
        assert "leaves out 1 record" in monitor.query().to_dict()["notes"][-1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE pane_parts SET data = zeroblob(length(data))", "damaged"),
        ("UPDATE pane_parts SET data = 7", "damaged"),
        ("UPDATE pane_parts SET start = start + 1", "damaged"),
        ("UPDATE state SET value = '\"2h\"' WHERE name = 'window'", "damaged"),
        ("PRAGMA user_version = 3", "format 3"),
        ("PRAGMA application_id = 0", "not a streamkpi store"),
    ],
)
def test_a_damaged_or_foreign_store_is_refused(state, damage, message):
    with Monitor(state=state) as monitor:
        monitor.update(at(0))
    sql(state, damage)
    with pytest.raises(StoreError, match=message):
        stored(state=state)


def test_a_file_that_is_no_database_is_left_alone(state):
    state.write_text("notes\n" * 100)
    with pytest.raises(StoreError, match="not a database"):
        Monitor(state=state)
    assert state.read_text() == "notes\n" * 100


def test_the_table_of_rejects_is_bounded_but_the_count_is_not(state):
    with Monitor(state=state) as monitor:
        monitor.consume([at(0, y_score="junk")] * 10_500)
    assert stored(state=state)["events"]["rejected"] == 10_500
    assert len(rejects(monitor.config)) == 10_000
    with opened(state=state) as store:
        assert len(store.rejects(10**6)) == 10_000


def test_an_old_sqlite_is_refused_at_the_start(state, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    for start in (lambda: Monitor(state=state), lambda: report([at(0)])):
        with pytest.raises(StoreError, match=r"needs SQLite 3\.32 or later"):
            start()


def test_a_newer_component_is_refused_by_name(state, monkeypatch):
    with monkeypatch.context() as patched, Monitor(state=state) as monitor:
        patched.setattr(TaskMetrics, "VERSION", 3)
        monitor.update(at(0))
    with pytest.raises(StoreError, match="version 3 of the component 'metrics': upgrade"):
        stored(state=state)


def test_rules_share_a_baseline_whose_panes_go_with_the_last_of_them(state):
    def pinned(rules):
        keys = {"state": state, "segments": ["country"], "alerts": rules}
        with Monitor(**keys) as monitor:
            monitor.consume(stream(30) if len(rules) == 2 else [])
        with opened(**keys) as store:
            pins = store.state.read(PINS)
            ids.update(pins[rule_owner(rule["name"])].id for rule in rules)
            return [bool(list(store.panes.baseline_parts(x, for_breakdowns(store)))) for x in ids]

    rules = [{"name": x, "drift": x, "baseline": "20h"} for x in ("prediction", "country")]
    ids = set()
    assert [pinned(rules), pinned(rules[:1]), pinned([])] == [[True], [True], [False]]


@pytest.mark.parametrize("damage", ["x'00'", "NULL"])
def test_a_damaged_part_is_named_when_late_records_rewrite_it(state, damage):
    with Monitor(state=state) as monitor:
        monitor.update(at(0))
    sql(state, f"UPDATE pane_parts SET data = {damage}")
    with pytest.raises(StoreError, match="is damaged"), Monitor(state=state) as monitor:
        monitor.consume(at(0, y_score=n / 500) for n in range(500))
