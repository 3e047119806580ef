"""`backfill` gives what `report` does, counts nothing twice, loses no label, and pages nobody."""

import time

import pandas as pd
import pytest

from streamkpi import ConfigError, Monitor, SourceError, report
from streamkpi.api import backfill as loading
from streamkpi.api.backfill import backfill
from streamkpi.api.queries import query_store
from streamkpi.state.alerts import OUTBOX
from streamkpi.state.progress import HEALTH
from support.alerts import FLOOR, START, hours, spans, stream
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close, without
from support.joins import split
from support.stores import config_of, opened, stored

FIGURES = ("events", "metrics", "confusion", "traffic", "windows", "segments")
NOW = int((time.time() - START.timestamp()) // 3600)  # the present hour


@pytest.fixture
def keys(tmp_path):
    return {"state": tmp_path / "m.db", "window": "1h", "segments": ["country"]}


@pytest.fixture
def saved(tmp_path):
    def save(frame, name):
        frame.to_csv(path := tmp_path / name, index=False)
        return str(path)

    return save


def apart(log, wait="6h"):
    return split(log.assign(timestamp=pd.to_datetime(log.timestamp, unit="s")), wait)


def reported(keys, predictions, labels=None):
    keys = {key: value for key, value in keys.items() if key not in ("state", "notify")}
    keys |= {"labels": keys["labels"] | {"source": labels}} if labels else {}
    return report(predictions, task="binary", **keys).to_dict()


def assert_same(result, expected, names=FIGURES):
    assert_close({x: result[x] for x in names}, {x: expected[x] for x in names}, 1e-9)


def assert_same_beside_live_data(result, expected):
    """The store's later windows also calibrate the estimates, and end the files' last waits."""
    both = (without(each, "estimates", "estimate_intervals") for each in (result, expected))
    assert_same(*both, FIGURES[1:])


def live(keys, records, labels=None):
    with Monitor(**keys) as monitor:
        monitor.consume(records, labels=labels)
    return monitor.query()


def until(keys, hour):
    return query_store(config_of(**keys), None, START + pd.Timedelta(hours=hour)).to_dict()


@pytest.mark.parametrize("labels", [{}, {"default": 0}, {"on": ["id"]}])
@pytest.mark.parametrize("is_dated", [True, False])
def test_a_new_store_equals_the_report_however_often_it_is_loaded(keys, saved, labels, is_dated):
    parts, keys = apart(stream(30)).so_far(), keys | {"labels": {"wait": "6h"} | labels}
    file = saved(parts.predictions, "p.csv")
    label_file = saved(parts.labels if is_dated else parts.labels[["id", "y_true"]], "l.csv")
    expected = reported(keys, file, label_file)
    assert backfill(keys, [file], [label_file]).predictions == 3000
    assert_same(stored(**keys), expected)
    assert backfill(keys, [file], [label_file])[:3] == (0, 0, 0)
    assert_same(stored(**keys), expected)


@pytest.mark.parametrize("labels", [{}, {"default": 0}])
def test_a_store_with_later_data_takes_every_label_and_keeps_its_own_waiting(keys, saved, labels):
    keys |= {"labels": {"wait": "6h"} | labels, "retention": "60d", "alerts": [FLOOR]}
    old, new = apart(stream(30)), apart(stream(20, first=200)).so_far()
    have_come = new.labels.timestamp < START + pd.Timedelta(hours=210)
    before = live(keys, new.predictions, new.labels[have_come]).to_dict()
    # An export of labels may reach further than the monitor's own have.
    later = pd.DataFrame({"id": [-1, -2, -3], "timestamp": START + pd.Timedelta(hours=300)})
    files = (
        saved(old.predictions, "p.csv"),
        saved(pd.concat([old.labels, later.assign(y_true=1)]), "l.csv"),
    )
    assert backfill(keys, files[:1], files[1:]).unmatched == 3
    result = until(keys, 100)
    assert_same_beside_live_data(result, reported(keys, *files))
    assert not [note for note in result["notes"] if "wait was over." in note and "window" in note]
    after = stored(**keys)["windows"][30:]
    assert [(x["mature"], x["coverage"]) for x in after] == [
        (x["mature"], x["coverage"]) for x in before["windows"]
    ]
    with opened(**keys) as store:
        assert store.state.get(HEALTH).outcomes["unmatched"] < 100

    live(keys, [])
    result = live(keys, [], new.labels[~have_come]).to_dict()
    whole = reported(keys, saved(new.predictions, "new.csv"), saved(new.labels, "newer.csv"))
    assert_close(*([x["metrics"] for x in each["windows"][-20:]] for each in (result, whole)), 1e-9)


def test_old_windows_count_only_once_they_have_their_defaults(keys, saved):
    keys |= {"labels": {"wait": "6h", "default": 0}}
    old, new = apart(stream(30)).so_far(), apart(stream(20, first=200))
    live(keys, *new)
    files = saved(old.predictions, "p.csv"), saved(old.labels[old.labels.y_true == 1], "l.csv")
    backfill(keys, files[:1], files[1:])
    expected = reported(keys, *files)
    assert 0 < expected["metrics"]["count"] < 3000
    assert_same(until(keys, 100), expected, ["metrics", "confusion"])
    live(keys, [], [])
    assert until(keys, 100)["metrics"]["count"] == 3000


def test_labels_that_were_given_up_on_are_read_again(keys, saved):
    keys |= {"labels": {"wait": "6h"}}
    old, new = apart(stream(30)), apart(stream(20, first=200))
    label_file = saved(pd.concat([old.labels, new.labels]), "l.csv")
    live(keys, saved(new.predictions, "new.csv"), label_file)
    file = saved(old.predictions, "old.csv")
    expected = reported(keys, file, saved(old.labels, "own.csv"))
    assert backfill(keys, [file], [label_file]).matched == expected["events"]["matched"]
    assert_same_beside_live_data(once := until(keys, 100), expected)
    backfill(keys, [file], [label_file])
    assert_same(until(keys, 100), once)


def test_one_file_at_a_time_and_labels_as_an_afterthought(keys, saved, caplog):
    parts, keys = apart(stream(30)), keys | {"labels": {"wait": "6h", "default": 0}}
    files = [saved(parts.predictions[:1500], "p1.csv"), saved(parts.predictions[1500:], "p2.csv")]
    label_file = saved(parts.labels, "l.csv")
    backfill(keys, files[1:])
    assert "No --labels were given" in caplog.text
    for file in files[::-1]:
        backfill(keys, [file], [label_file])
    assert_same(stored(**keys), reported(keys, saved(parts.predictions, "p.csv"), label_file))


def test_an_interrupted_backfill_carries_on_even_after_a_monitor_has_run(keys, saved, monkeypatch):
    keys |= {"labels": {"wait": "6h", "default": 0}}
    old, new = apart(stream(30)), apart(stream(20, first=200))
    files = [saved(old.predictions[:1500], "p1.csv"), saved(old.predictions[1500:], "p2.csv")]
    label_file = saved(old.labels, "l.csv")

    def interrupt(batch):
        if batch.size and "p2" in batch.partition:
            raise KeyboardInterrupt

    monkeypatch.setattr(loading, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        backfill(keys, files, [label_file], interrupt)
    live(keys, *new)
    assert 1400 < backfill(keys, files, [label_file]).predictions < 1600
    expected = reported(keys, saved(old.predictions, "p.csv"), label_file)
    assert_same_beside_live_data(until(keys, 100), expected)


def test_a_monitor_does_not_count_a_backfilled_file_again(keys, saved):
    file = saved(stream(3), "p.csv")
    backfill(keys, [file])
    assert live(keys, file).to_dict()["events"]["read"] == 300


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("columns", [None, ["id", "timestamp", "y_true"], ["id", "y_true"]])
def test_alerts_that_are_over_are_listed_and_never_sent(keys, saved, receiver, is_live, columns):
    rules = [FLOOR, {"name": "rejects", "metric": "rejected", "above": 0.2}]
    keys |= {"alerts": rules, "notify": [{"kind": "webhook", "url": receiver.url}]}
    keys |= {"labels": {"wait": "2h"}} if columns else {}
    log = stream(40, [(NOW - 30, NOW - 25)], first=NOW - 40)
    log.loc[hours(log) == NOW - 20, "y_score"] = None

    def sides(rows, columns=columns):
        return (log[rows].drop(columns="y_true"), log[rows][columns]) if columns else (log[rows],)

    dated = columns and ["id", "timestamp", "y_true"]
    if is_live:
        live(keys, *sides(hours(log).between(NOW - 10, NOW - 5), dated))
    files = [saved(x, f"{at}.csv") for at, x in enumerate(sides(hours(log) < NOW - 10))]
    assert backfill(keys, files[:1], files[1:]).unannounced == []
    result = live(keys, *sides(hours(log) >= NOW - (4 if is_live else 10), dated))
    assert [each[:2] for each in spans(result)] == [("floor", NOW - 29), ("rejects", NOW - 19)]
    assert receiver.tries == []


@pytest.mark.parametrize(("ends", "heard"), [(0, [("floor", "firing")]), (-2, [])])
def test_an_alert_that_outlasts_the_files_is_left_to_the_monitor(
    keys, saved, receiver, ends, heard
):
    keys |= {"alerts": [FLOOR], "notify": [{"kind": "webhook", "url": receiver.url}]}
    keys |= {"grace": "1m"}
    log = stream(20, [(NOW - 12, NOW + ends)], first=NOW - 20)
    assert backfill(keys, [saved(log[hours(log) < NOW - 5], "p.csv")]).unannounced == ["floor"]
    with opened(**keys) as store:
        assert store.state.read(OUTBOX) == {}
    live(keys, log[hours(log) >= NOW - 5])
    assert receiver.heard() == heard


def test_retention_is_no_silent_loss(keys, saved, caplog):
    keys |= {"retention": "2d"}
    live(keys, stream(10, first=100))
    file = saved(stream(10), "old.csv")
    with pytest.raises(SourceError, match=r"no usable record.*older than retention"):
        backfill(keys, [file])
    loaded = backfill(keys, [saved(stream(20, first=50), "partly.csv")])
    assert (loaded.predictions, loaded.rejected) == (900, 1100)
    assert "but retention is 2d" in caplog.text
    assert backfill(keys | {"retention": "30d"}, [file]).predictions == 1000


@pytest.mark.parametrize(
    ("files", "labels", "more", "message"),
    [
        (["-"], [], {}, "only files"),
        (["kafka://127.0.0.1:1/topic"], [], {}, "only files"),
        (["absent.csv"], [], {}, "no such file"),
        ([__file__], [__file__], {}, r"no \[labels\]"),
        ([__file__], [], {"fields": {"timestamp": ""}}, "need their own times"),
    ],
)
def test_what_cannot_work_is_refused_before_a_store_is_made(keys, files, labels, more, message):
    with pytest.raises((ConfigError, SourceError), match=message):
        backfill(keys | more, files, labels)
    assert not keys["state"].exists()


def test_records_without_times_are_not_taken_for_new_ones(keys, saved):
    with pytest.raises((ConfigError, SourceError), match="timestamp"):
        backfill(keys, [saved(stream(1).drop(columns="timestamp"), "p.csv")])


def test_the_command(tmp_path, saved):
    parts, toml = apart(stream(10)), tmp_path / "m.toml"
    toml.write_text('window = "1h"\n[labels]\nwait = "6h"\n')
    files = saved(parts.predictions, "p.csv"), "--labels", saved(parts.labels, "l.csv")
    with Monitor.from_toml(toml):
        assert "stop its monitor" in streamkpi("backfill", toml, *files, status=1).stderr
    expected = streamkpi_json("report", *files, "--config", toml)
    lines = streamkpi("backfill", toml, *files).stdout.splitlines()
    assert (
        lines[0] == f"Loaded 1,000 predictions, and matched {expected['events']['matched']} labels."
    )
    assert lines[1] == f"{expected['events']['unmatched']} labels came after labels.wait."
    assert streamkpi("backfill", toml, *files).stdout.startswith("Nothing is new")
    assert_close(streamkpi_json("query", toml), expected, 1e-9)
