"""A record that was written twice counts once."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import Monitor, report
from streamkpi.accumulators.digests import combined, of_texts
from streamkpi.join import seen
from support.alerts import stream
from support.compare import assert_close
from support.records import EVENTS, as_jsonl, at, label, predicted
from support.stores import fates, stored

NAMED = {"fields": {"id": "id"}}


def through_a_monitor(*parts, **keys):
    with Monitor(**keys) as monitor:
        for part in parts:
            monitor.consume(part)
    return monitor.query().to_dict()


@pytest.mark.parametrize("task", EVENTS)
def test_a_retry_changes_no_figure(task):
    records = [at(0, y_score=None) | event | {"id": n} for n, event in enumerate(EVENTS[task])]
    keys, retried = NAMED | {"task": task, "window": "1h"}, records + records[::2]
    clean = report(records, **keys).to_dict()
    for result in (
        report(retried, **keys).to_dict(),
        through_a_monitor(records, *([each] for each in records[::2]), **keys),
    ):
        assert result["events"]["duplicate"] == len(records[::2])
        assert_close(result["windows"][0]["metrics"], clean["windows"][0]["metrics"])


@pytest.mark.parametrize(
    "change",
    [{"id": "b"}, {"y_true": 0}, {"y_true": None}, {"y_score": 0.8}, {"y_pred": 0}, {"w": 2},
     {"shop": "y"}, {"amount": 4}, {"amount": "four"}, {"rival": 0.1}, {"id": None},
     {"timestamp": at(0.5)["timestamp"]}],
)  # fmt: skip
@pytest.mark.parametrize("run", ["report", "monitor"])
def test_a_record_that_differs_in_a_field_that_is_read_counts(change, run):
    keys = {"task": "binary", "segments": ["shop"]}
    keys["fields"] = {"id": "id", "weight": "w", "challenger": "rival"}
    keys |= {"features": ["amount"], "window": "1h"} if "amount" in change else {}
    first = at(0, id="a", w=1, shop="x", amount=3, rival=0.7, y_pred=1)
    records = [first, first | change, first | {"unread": 1}]
    result = (
        report(records, **keys).to_dict() if run == "report" else through_a_monitor(records, **keys)
    )
    assert result["events"]["duplicate"] == 1


def test_records_without_an_id_always_count():
    records = [at(0, a=1), at(0, a=1), at(0, a=1, b=2), at(0, a=1, b=2)]
    assert fates(through_a_monitor(records, fields={"id": ["a", "b"]}))["duplicate"] == 1
    assert fates(through_a_monitor([at(0, id=1)] * 2)) == {"read": 2, "count": 2}


def test_equal_rows_of_one_batch_all_count():
    message = {"id": "a", "y_true": [1, 1, 1], "y_score": [0.9, 0.9, 0.9]}
    fields = {"id": "id", "y_true": "y_true[*]", "y_score": "y_score[*]"}
    assert fates(through_a_monitor([message] * 2, fields=fields))["count"] == 3


def test_a_repeat_without_a_timestamp_is_known_in_another_window(monkeypatch):
    with Monitor(**NAMED) as monitor:
        for hours in (0, 5):
            with monkeypatch.context() as patched:
                time = 1_700_000_000 * 10**9 + hours * 3600 * 10**9
                patched.setattr("time.time_ns", lambda time=time: time)
                monitor.consume([{"id": 1, "y_true": 1, "y_pred": 1}])
    assert fates(monitor.query().to_dict()) == {"read": 2, "count": 1, "duplicate": 1}


def test_exports_that_overlap_count_once_in_any_format_and_after_restarts(tmp_path):
    log, keys = stream(30), NAMED | {"segments": ["country"], "state": tmp_path / "s.db"}
    log[:2000].to_csv(tmp_path / "a.csv", index=False)
    log[1000:2500].to_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.jsonl").write_text(as_jsonl(log[::-1].to_dict("records")))
    for name in ("a.csv", "b.parquet", "c.jsonl"):
        result = through_a_monitor(tmp_path / name, **keys)
    assert fates(result) == {"read": 6500, "count": 3000, "duplicate": 3500}
    assert_close(result["segments"], through_a_monitor(log, segments=["country"])["segments"])


@given(
    batches=st.lists(st.lists(st.integers(0, 60), min_size=1, max_size=30), min_size=1, max_size=5),
    is_timed=st.booleans(),
)
def test_each_record_counts_once_however_little_stays_in_memory(batches, is_timed):
    def record(n):
        return at(n % 7, id=n) if is_timed else {"id": n, "y_true": 1, "y_pred": 1}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(seen, "MOST_CACHED", 4)
        result = through_a_monitor(*(list(map(record, each)) for each in batches), **NAMED)
    assert result["metrics"]["count"] == len({n for each in batches for n in each})


def test_digests_are_compact_and_expire_with_their_windows(tmp_path):
    def size(name, hours, **keys):
        log, state = stream(hours, per_hour=3000).assign(y_score=0.5), tmp_path / name
        through_a_monitor(
            *(log[at : at + 1000] for at in range(0, len(log), 1000)), state=state, **keys
        )
        return state.stat().st_size

    assert size("named", 20, **NAMED) - size("plain", 20) < 10 * 60_000
    assert size("long", 40, retention="4h", **NAMED) < 1.2 * size(
        "short", 10, retention="4h", **NAMED
    )


@pytest.mark.parametrize("on", [[], ["order"]])
@pytest.mark.parametrize("hours_later", [0, 9])
def test_with_labels_an_id_is_known_after_its_window_has_matured(tmp_path, on, hours_later):
    keys = {"labels": {"wait": "2h", "default": 0, "on": on}, "state": tmp_path / "s.db"}
    predictions = [predicted(f"p{hour}", hour, order=hour) for hour in range(10)]
    with Monitor(**keys) as monitor:
        monitor.consume(predictions, labels=[label(f"p{n}", n, order=n) for n in range(10)])
    before = stored(**keys)
    with Monitor(**keys) as monitor:
        monitor.consume([predicted("p0", hours_later, order=0)], labels=[])
    after = stored(**keys)
    assert (before["windows"][0]["mature"], after["events"]["duplicate"]) == (True, 1)
    assert after["windows"] == before["windows"]


def test_with_labels_an_id_is_forgotten_with_its_window():
    with Monitor(labels={"wait": "1h"}, retention="3h") as monitor:
        for hour in range(10):
            monitor.consume([predicted(hour, hour)], labels=[label(hour, hour)])
        monitor.consume([predicted(0, 9), predicted(6, 9)])
    assert fates(monitor.query().to_dict())["duplicate"] == 1


def test_digests_never_change_and_rarely_collide():
    assert of_texts(["", "r1", "größe\udc80 and more"]).tolist() == [
        12035550249420947055,
        1148481606697409951,
        11731645799832175536,
    ]
    ids = of_texts([f"request-{n}" for n in range(500_000)])
    rows = combined([np.repeat(ids[:1000], 500), np.tile(np.arange(500, dtype=np.uint64), 1000)])
    for digests in (ids, rows):
        assert pd.Series(digests).is_unique
        # 500,000 values in 2^32 places collide 29 times on average.
        assert 10 < pd.Series(digests >> np.uint64(32)).duplicated().sum() < 60
