"""When a window's wait ends, and what holds that back."""

import itertools
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from queue import SimpleQueue

import pytest

from streamkpi import ConfigError, Monitor, SourceError, report
from streamkpi.connectors.memory import RecordSource
from streamkpi.ingest.source import Source
from streamkpi.join.pending import PendingWindows
from support.commands import running, wait_until
from support.records import as_csv, as_jsonl, label, predicted
from support.stores import fates, opened, sql, stored, stored_count

WAIT = {"wait": "2h"}
HOURS = [predicted(hour, hour) for hour in range(10)]


def maturity(result):
    return "".join("M" if window["mature"] else "-" for window in result["windows"])


def test_a_window_is_mature_once_wait_has_passed_its_end():
    with Monitor(labels=WAIT) as monitor:
        monitor.consume(HOURS, labels=[label(0, 1), label(9, 9)])
        result = monitor.query()
    assert maturity(result.to_dict()) == "MMMMMMM---"
    counts = {"read": 12, "count": 2, "matched": 2, "expired": 6, "pending": 2}
    assert fates(result.to_dict()) == counts
    frame = result.to_frame()
    assert frame.mature.tolist() == [True] * 7 + [False] * 3
    assert frame.coverage.tolist() == [1, *[0] * 8, 1]
    assert "20% of the predictions have a label" in str(result)


@pytest.mark.parametrize("is_backlog", [False, True], ids=["live", "backlog"])
def test_a_label_after_the_wait_is_unmatched_whenever_it_is_read(is_backlog):
    labels = [label(0, 2.99), label(1, 4), label(2, 2, y_true=0), label(2, 5, y_true=1)]
    with Monitor(labels=WAIT) as monitor:
        if is_backlog:
            monitor.consume(HOURS, labels=labels)
        for record in () if is_backlog else sorted(HOURS + labels, key=lambda r: r["timestamp"]):
            (monitor.add_label if "y_true" in record else monitor.update)(record)
            monitor.consume(labels=[])
    result = monitor.query().to_dict()
    assert (result["events"]["unmatched"], result["confusion"]["counts"]) == (2, [[0, 1], [0, 1]])
    assert any("raise labels.wait" in note for note in result["notes"]) == is_backlog


@pytest.mark.parametrize("stamp", [None, datetime(2099, 1, 1, tzinfo=UTC)])
def test_a_label_with_no_usable_time_is_never_late_and_expires_nothing(stamp):
    with Monitor(labels=WAIT) as monitor:
        monitor.consume(HOURS[:2], labels=[label(0, 0, timestamp=stamp)] * 3)
    counts = {"read": 5, "count": 1, "matched": 1, "duplicate": 2, "pending": 1}
    assert fates(monitor.query().to_dict()) == counts


def test_a_prediction_dated_years_ahead_expires_nothing():
    with Monitor(labels=WAIT) as monitor:
        monitor.consume([HOURS[0], predicted("stray", 24 * 365), HOURS[1]])
        monitor.consume([predicted(f"future {at}", 24 * 365 * 100) for at in range(9)])
        assert "expired" not in fates(monitor.query().to_dict())


def test_records_dated_some_hours_ahead_end_no_wait_early():
    now = datetime.now(UTC)
    with Monitor(window="1m", labels={"wait": "1h"}) as monitor:
        monitor.add_label({"id": "other", "y_true": 1})
        for name, hours in (("a", 0), ("b", 9), ("c", 9)):
            monitor.update(predicted(name, 0, timestamp=now + timedelta(hours=hours)))
        assert maturity(monitor.query().to_dict()) == "--"


def test_labels_that_are_handed_over_hold_a_replay_back_to_their_own_time():
    with Monitor(labels=WAIT) as monitor:
        monitor.consume(HOURS)
        assert "7 windows are past their wait for labels" in str(monitor.query())
        for hour in range(6):
            monitor.add_label(label(hour, hour + 1))
            assert monitor.query().to_dict()["metrics"]["count"] == hour + 1
        assert maturity(monitor.query().to_dict()) == "MMMM------"
        monitor.consume(labels=[])
        assert maturity(monitor.query().to_dict()) == "MMMMMMM---"


def test_with_idle_silence_ends_a_live_wait():
    def has_matured():
        monitor.update({"id": next(ids), "y_score": 0.9})
        return monitor.query().to_dict()["metrics"]["precision"] == 0

    ids = itertools.count()
    with Monitor(window="1s", labels={"wait": "1s", "default": 0, "idle": "1s"}) as monitor:
        wait_until(has_matured)


def test_a_query_returns_while_late_predictions_keep_coming():
    def feed():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            monitor.update(predicted(number, number % 10))

    done = threading.Event()
    with Monitor(labels=WAIT) as monitor, ThreadPoolExecutor(2) as pool:
        monitor.add_label(label(0, 99))
        pool.submit(feed)
        try:
            wait_until(lambda: pool.submit(monitor.query).result(60).to_dict()["events"]["expired"])
        finally:
            done.set()


def test_an_iterator_of_labels_shows_at_once_and_holds_expiry_beside_another():
    labels = SimpleQueue()
    with ThreadPoolExecutor(1) as pool, Monitor(labels=WAIT) as monitor:
        reading = pool.submit(monitor.consume, labels=iter(labels.get, None))
        try:
            labels.put(label(9, 9))
            wait_until(lambda: monitor.query().to_dict()["events"]["read"])
            monitor.consume(HOURS, labels=[label(8, 9)])
            assert maturity(monitor.query().to_dict()) == "-" * 10
        finally:
            labels.put(None)
        reading.result()
        assert maturity(monitor.query().to_dict()) == "MMMMMMM---"


def test_labels_from_an_open_pipe_let_windows_mature(tmp_path):
    (toml := tmp_path / "m.toml").write_text("""
        predictions.source = "p.csv"
        labels = { source = "-", wait = "2h" }
    """)
    (tmp_path / "p.csv").write_text(as_csv(HOURS))
    with running(toml, stdin=subprocess.PIPE) as process:
        process.stdin.write(b'{"id": 0, "y_true": 1}\n')
        process.stdin.flush()
        wait_until(lambda: stored_count(toml) == 11 and maturity(stored(toml)) == "MMMMMMM---")


def test_a_label_waits_for_its_prediction_but_not_for_ever():
    with Monitor(labels=WAIT) as monitor:
        monitor.consume(HOURS[:2], labels=[label("soon", 0), label("never", 0)])
        assert fates(monitor.query().to_dict())["unmatched"] == 2
        monitor.consume([predicted("soon", 1), *HOURS[2:]], labels=[])
        monitor.consume([predicted("never", 9)])
        result = fates(monitor.query().to_dict())
    assert (result["count"], result["unmatched"]) == (1, 1)


def test_nothing_expires_while_labels_are_unread():
    go_on = threading.Event()

    class Slow(Source):
        name = "slow"

        def batches(self, request):
            while not go_on.wait(0.01):
                yield None
            yield from RecordSource(label(hour, hour) for hour in range(9, -1, -1)).batches(request)

    with ThreadPoolExecutor(1) as pool, Monitor(labels=WAIT, retention="2h") as monitor:
        reading = pool.submit(monitor.consume, HOURS, labels=Slow())
        wait_until(lambda: monitor.query().to_dict()["events"]["read"] == 10)
        assert maturity(monitor.query().to_dict()) == "-" * 10
        go_on.set()
        reading.result()
        assert fates(monitor.query().to_dict()) == {"read": 6, "count": 3, "matched": 3}


def test_nothing_expires_after_the_labels_failed_nor_just_after_a_restart(tmp_path):
    keys, path = {"labels": WAIT, "state": tmp_path / "s.db"}, tmp_path / "labels.jsonl"
    with Monitor(**keys) as monitor:
        with pytest.raises(SourceError, match="no such file"):
            monitor.consume(labels=path)
        monitor.consume(HOURS)
    with Monitor(**keys) as monitor:
        assert maturity(monitor.query().to_dict()) == "-" * 10
        path.write_text(as_jsonl({"id": hour, "y_true": 1} for hour in range(10)))
        monitor.consume([], labels=path)
        assert monitor.query().to_dict()["metrics"]["count"] == 10
        assert maturity(monitor.query().to_dict()) == "MMMMMMM---"


def test_a_configured_source_of_labels_is_waited_for_until_it_is_read(tmp_path):
    (path := tmp_path / "labels.jsonl").write_text(as_jsonl([{"id": 0, "y_true": 1}]))
    with ThreadPoolExecutor(1) as pool, Monitor(labels=WAIT | {"source": path}) as monitor:
        monitor.consume(iter(HOURS))
        assert maturity(monitor.query().to_dict()) == "-" * 10
        pool.submit(monitor.run)
        wait_until(lambda: maturity(monitor.query().to_dict()) == "MMMMMMM---")
        assert monitor.query().to_dict()["metrics"]["count"] == 1


def test_with_a_default_the_headline_takes_mature_windows_only():
    keys = {"labels": WAIT | {"value": 1, "default": 0}, "window": "1h", "segments": ["shop"]}
    predictions, chargebacks = [each | {"shop": "a"} for each in HOURS], [{"id": 0}, {"id": 9}]
    with Monitor(**keys) as monitor:
        monitor.consume(predictions, labels=chargebacks)
    result = monitor.query().to_dict()
    assert fates(result) == {"read": 12, "count": 7, "matched": 2, "pending": 3}
    assert result["metrics"]["precision"] == result["segments"][0]["metrics"]["precision"] == 1 / 7
    assert (result["windows"][-1]["metrics"]["precision"], maturity(result)[-1]) == (1, "-")
    keys["labels"]["source"] = chargebacks
    assert report(predictions, **keys).to_dict() == result


def test_a_late_prediction_joins_its_mature_window_and_a_correction_spares_the_rest():
    def late(name):
        return [predicted(f"{name} {at}", 0) for at in range(600)]

    def labels_of(predictions):
        return [label(each["id"], 0) for each in predictions]

    with Monitor(labels=WAIT) as monitor:
        monitor.consume(late("first") + HOURS, labels=[*labels_of(late("first")), label(9, 9)])
        labels = [*labels_of(late("second")), label("second 0", 1, y_true=0)]
        monitor.consume(late("second"), labels=labels)
        result = monitor.query(until="2024-03-01T01:00Z").to_dict()
    assert (result["confusion"]["counts"], maturity(result)) == ([[0, 1], [0, 1199]], "M")
    assert any("600 predictions came late" in note for note in result["notes"])


@pytest.mark.parametrize("then", ["1h", "9h"])
def test_wait_may_change(tmp_path, then):
    keys = {"state": tmp_path / "s.db", "labels": {"wait": "5h", "default": 0}}
    with Monitor(**keys) as monitor:
        monitor.consume(HOURS[:5], labels=[label(0, 4)])
    keys["labels"]["wait"] = then
    with Monitor(**keys) as monitor:
        monitor.consume([predicted(hour, hour) for hour in range(5, 20)], labels=[])
    first = stored(**keys)["windows"][0]
    assert (first["mature"], first["metrics"]["count"], first["metrics"]["recall"]) == (True, 1, 1)


def test_the_books_balance_when_a_longer_wait_takes_a_label_in(tmp_path):
    keys = {"state": tmp_path / "s.db", "fields": {"id": ""}}
    with Monitor(labels={"wait": "1h", "on": ["id"]}, **keys) as monitor:
        monitor.consume([predicted("a", 0)], labels=[label("a", 3)])
    with Monitor(labels={"wait": "9h", "on": ["id"]}, **keys) as monitor:
        monitor.update(predicted("a", 1))
    assert fates(monitor.query().to_dict()) == {"read": 3, "count": 1, "expired": 1, "matched": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [({"on": ["b", "a"]}, "labels.on is"), ({"on": ["a"]}, "labels is"),
     ({"default": 0}, "labels.default is")],
)  # fmt: skip
def test_a_join_that_no_longer_fits_its_store_is_refused(tmp_path, caplog, change, message):
    labels = WAIT | {"on": ["a", "b"]}
    Monitor(state=tmp_path / "s.db", labels=labels).close()
    with pytest.raises(ConfigError, match=f"^{message}"):
        Monitor(state=tmp_path / "s.db", labels=labels | change)
    Monitor(state=tmp_path / "s.db", labels=labels | {"on": ["a", "renamed"]}).close()
    assert "labels.on has changed" in caplog.text


def test_a_segment_added_while_predictions_wait(tmp_path):
    keys = {"state": tmp_path / "s.db", "labels": WAIT}
    for name, segments in (("a", ["shop"]), ("b", ["city", "shop"]), ("c", ["city"])):
        with Monitor(segments=segments, **keys) as monitor:
            monitor.update(predicted(name, 0, shop="s", city="c"))
    with Monitor(segments=["shop", "city"], **keys) as monitor:
        monitor.consume(labels=[label(name, 0) for name in "abc"])
    result = monitor.query().to_dict()
    segments = [(row["segment"], row["metrics"]["count"]) for row in result["segments"]]
    assert segments == [({"shop": "s"}, 2), ({"city": "c"}, 2)]


def test_expired_rows_and_old_panes_give_their_space_back(tmp_path):
    state, pages = tmp_path / "s.db", []
    with Monitor(labels=WAIT, retention="4h", state=state) as monitor:
        for hour in range(40):
            ids = [f"{hour}: {at:020}" for at in range(1000)]
            labels = [label(name, hour) for name in [*ids[::2], *(f"no {name}" for name in ids)]]
            monitor.consume([predicted(name, hour) for name in ids], labels=labels)
            pages += sql(state, "PRAGMA page_count")[0]
    assert pages[-1] < 1.2 * pages[12]
    with opened(monitor.config) as store:
        windows = PendingWindows(store.blobs, store.config).by_start
    assert len(windows) == 2 * 3  # of predictions, and of labels
    assert len(monitor.query().to_dict()["windows"]) == 5
