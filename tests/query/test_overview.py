"""What the pages and the scrapes read from a store: filters, baselines, counters and totals."""

import gzip
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from streamkpi import ConfigError, Monitor, report
from streamkpi.config.validation import make_config, with_window
from streamkpi.connectors.files import FileSource
from streamkpi.engine import health
from streamkpi.ingest.source import ReadRequest
from streamkpi.query.overview import digest_of, overview_figures, trailing_figures
from streamkpi.state import progress
from streamkpi.state.windows import OVERALL, Slice
from streamkpi.store.store import Store
from support.alerts import QUALITY, hour_of, stream
from support.commands import streamkpi, wait_until
from support.compare import assert_close
from support.joins import assert_scored, split
from support.records import START, as_jsonl, at, label, predicted, predictions
from support.serving import HOSTILE, TASKS, events, filled, get


def reading(monitor, read):
    with closing(Store(monitor.config, writing=False)) as store:
        return read(store)


def health_of(monitor):
    return reading(monitor, lambda store: store.state.get(progress.HEALTH))


def hours(log, first, last):
    return log[((log.timestamp - START.timestamp()) / 3600).between(first, last)]


def assert_baseline(baseline, rows):
    assert_scored(baseline | {"coverage": 1}, "binary", rows)


def test_a_filter_gives_one_value_of_a_segment_with_late_labels():
    log = stream(6, per_hour=50).rename(columns={"country": "a=b"})
    with Monitor(segments=["a=b"], labels={"wait": "1d"}) as monitor:
        monitor.consume(log.drop(columns="y_true"), labels=log[["id", "y_true"]][::2])
        result = monitor.query(where={"a=b": "NA"})
        assert monitor.query(where="a=b=NA").to_dict() == result.to_dict()
        assert "No record in the range has 'FR'" in str(monitor.query(where={"a=b": "FR"}))
        with pytest.raises(ConfigError, match="'c' is not a segment"):
            monitor.query(where={"a=b": "NA", "c": "d"})
    rows = log.assign(y_true=log.y_true[::2])[log["a=b"] == "NA"]
    figures = result.to_dict()
    assert_scored(figures, "binary", rows)
    assert_scored(figures["windows"][2], "binary", hours(rows, 2, 3))
    pending = rows.y_true.isna().sum()
    assert figures["events"] == {
        "read": len(rows),
        "unlabelled": 0,
        "pending": pending,
        "expired": 0,
    }
    assert len(result.to_frame(by=["window", "a=b"])) == 6
    assert "with a=b = NA" in str(result)


@pytest.mark.parametrize(("latest", "points"), [(3, 5), (40, 6)])
def test_a_trend_leaves_out_the_first_few_events_of_a_window(tmp_path, latest, points):
    with Monitor(state=tmp_path / "state") as monitor:
        monitor.consume(stream(6)[: 500 + latest])
        monitor.query()
        assert len(reading(monitor, lambda store: digest_of(store, "24h", "24h")).trend) == points


def test_without_a_rule_the_baseline_is_the_time_before():
    log = stream(400, per_hour=5)
    with Monitor() as monitor:
        monitor.consume(log)
        baseline = monitor.query(since="24h").to_dict()["baseline"]
        assert "baseline" not in monitor.query().to_dict()
    assert (hour_of(baseline["start"]), hour_of(baseline["end"])) == (376 - 14 * 24, 376)
    assert_baseline(baseline, hours(log, 40, 376))


def test_a_rules_baseline_outlives_its_windows_until_there_is_a_new_one():
    log = stream(200)
    with Monitor(segments=["country"], alerts=[QUALITY], retention="80h") as monitor:
        for first in range(0, 200, 35):
            monitor.consume(hours(log, first, first + 35))
            for where, rows in ((None, log), ({"country": "BR"}, log[log.country == "BR"])):
                if first:
                    baseline = monitor.query(since="2h", where=where).to_dict()["baseline"]
                    assert (baseline["rule"], hour_of(baseline["end"])) == ("quality", 60)
                    assert_baseline(baseline, hours(rows, 0, 60))
        assert hour_of(monitor.query().to_dict()["windows"][0]["start"]) > 60
        monitor.rebaseline(since="70h")
        assert_baseline(monitor.query().to_dict()["baseline"], hours(log, 130, 190))


def test_with_slow_labels_the_page_reaches_back_and_its_baseline_is_the_rules():
    log = stream(240, [(96, 240)])
    labels = log[["id", "y_true"]].assign(timestamp=log.timestamp + 96 * 3600)
    labels = labels[labels.timestamp <= log.timestamp.max()]
    with Monitor(labels={"wait": "7d"}, alerts=[QUALITY], serve={"port": 0}) as monitor:
        monitor.consume(log.drop(columns="y_true"), labels=labels)
        assert_baseline(monitor.query().to_dict()["baseline"], hours(log, 0, 60))
        page = get(monitor.url).text
    assert 'aria-current="true">8d<' in page
    assert "worse" in page
    assert "better" not in page


def test_a_past_ranges_page_does_not_hide_a_later_alert():
    with Monitor(alerts=[QUALITY]) as monitor:
        monitor.consume(stream(100, [(80, 100)]))
        assert "An alert has opened since this range" in monitor.query(until="30h").to_html()


def test_a_record_from_the_future_stays_off_the_chart():
    page = report([at(0), at(1), at(24 * 365 * 50)], window="1h").to_html()
    assert '"times":["2024-03-01T00:00:00Z","2024-03-01T01:00:00Z"]' in page
    assert "dated in the future" in page


def test_only_this_models_usable_predictions_are_a_sign_of_life():
    with Monitor(predictions={"where": {"model": "a"}}, labels={"wait": "1d"}) as monitor:
        monitor.consume([predicted(1, 1, model="a"), predicted(2, 0, model="a")])
        first = health_of(monitor)
        others = [predicted(3, 2, model="b"), predicted(4, 2, model="a", y_score="?")]
        monitor.consume(others, labels=[label(1, 2)])
        second = health_of(monitor)
    assert (second.last_event, second.last_prediction_at) == (
        first.last_event,
        first.last_prediction_at,
    )
    assert first.last_event == at(1)["timestamp"].timestamp() * 1e6


def test_a_files_lag_counts_what_it_gains_while_it_is_read(tmp_path):
    path, text = tmp_path / "p.jsonl", as_jsonl(predictions(1000)) * 100
    path.write_text(text)
    (tmp_path / "z.jsonl").write_bytes(damaged := gzip.compress(text[:9000].encode())[:-40])
    request = ReadRequest(with_window(make_config({})), {}, may_grow=True)
    with closing(FileSource(tmp_path / "*.jsonl", follow=True)) as source:
        batches = source.batches(request)
        next(batch for batch in batches if batch and batch.size)
        with path.open("a") as file:
            file.write(text)
        growing = next(batches)
        last = next(batch for batch in batches if batch.total and not batch.behind)
    assert growing.total - growing.done > len(text)
    assert last.total - last.done == len(damaged)


@pytest.mark.parametrize("default", [None, 0])
def test_counters_never_fall_and_end_as_the_fates_of_a_query(tmp_path, default):
    log = stream(120, per_hour=30)
    parts = split(log.assign(timestamp=pd.to_datetime(log.timestamp, unit="s")), "10h")
    labels = parts.labels.assign(
        id=parts.labels.id.mask(parts.labels.id % 97 == 0, -parts.labels.id - 1)
    )
    labels = labels[labels.timestamp <= parts.predictions.timestamp.max()]
    keys = {"labels": {"wait": "10h", "default": default}}
    whole, before = Monitor(**keys), progress.Health()
    for day in pd.date_range(START - pd.Timedelta("12h"), periods=14, freq="12h"):
        some = [
            x[x.timestamp.between(day, day + pd.Timedelta("12h"), "left")]
            for x in (parts.predictions, labels)
        ]
        whole.consume(some[0], labels=some[1])
        with Monitor(**keys, retention="20h", state=tmp_path / "m.db") as monitor:
            monitor.consume(some[0], labels=some[1])
        now = health_of(monitor)
        assert all(now.outcomes[fate] >= count for fate, count in before.outcomes.items())
        before = now
    with whole:
        result = whole.query().to_dict()
    fates, counts = now.outcomes, result["events"]
    labelled = sum(window["metrics"]["count"] for window in result["windows"])
    assert fates["labelled"] == labelled
    assert now.pending == counts["pending"] - (labelled - result["metrics"]["count"]) > 0
    assert fates["unmatched"] + now.early_labels == counts["unmatched"]
    assert min(fates["unmatched"], now.early_labels, fates["corrected"]) > 0
    for fate in ("expired", "duplicate", "corrected", "matched", "rejected", "unlabelled"):
        assert fates[fate] == counts[fate]
    assert sum(fates.values()) + now.pending + now.early_labels == counts["read"]


def test_a_label_that_is_only_early_is_not_counted_as_unmatched():
    with Monitor(labels={"wait": "1h"}) as monitor:
        monitor.consume(labels=[label("a", 0), label("a", 0.3)])
        first = health_of(monitor)
        monitor.consume([predicted("a", 0)], labels=[label("a", 0.2, y_true=0)])
        second = health_of(monitor)
    assert (first.early_labels, second.early_labels) == (1, 0)
    assert first.outcomes["unmatched"] == second.outcomes["unmatched"] == 0
    assert first.outcomes["duplicate"] == second.outcomes["duplicate"] == 1  # by now, a correction


def test_an_idle_monitor_shows_that_it_is_alive(monkeypatch):
    monkeypatch.setattr(health, "HEARTBEAT", 1)
    with Monitor(predictions={"where": {"model": "a"}}) as monitor:
        monitor.consume(
            [at(0, model="a"), at(0, model="a", y_true=None), at(0, model="b"), {"model": "a"}]
        )
        first = health_of(monitor)
        wait_until(lambda: health_of(monitor).saved_at > first.saved_at)
        assert health_of(monitor).changed_at == first.changed_at
        assert first.is_running
    assert {fate for fate, count in first.outcomes.items() if count == 1} == {
        *("labelled", "unlabelled", "filtered", "rejected")
    }
    assert not health_of(monitor).is_running
    monkeypatch.setattr(progress, "now", lambda: first.saved_at + 61_000_000)
    assert not first.is_running  # as after a kill


def test_totals_follow_every_change_to_an_old_window():
    random = np.random.default_rng(0)
    steps = [
        ([predicted(n, n / 4, country="AB"[n % 2]) for n in range(40)], []),
        ([], [label(n, 11, y_true=n % 2) for n in range(30)]),
        # Two corrections that leave the overall pane as it was.
        ([], [label(0, 12, y_true=1), label(1, 12, y_true=0)]),
        ([predicted(n, 1, country="A", y_score=random.random()) for n in range(100, 700)], []),
        ([], [label(n, 13, y_true=int(n % 3 == 0)) for n in range(100, 700)]),
        ([], [label(100, 14, y_true=1)]),
    ]
    with Monitor(segments=["country"], labels={"wait": "1d"}) as monitor:
        for records, labels in steps:
            monitor.consume(records, labels=labels)
            result = monitor.query(since="24h").to_dict()
            slices = reading(monitor, lambda store: trailing_figures(store, "24h"))[0].slices
            assert_close(slices[OVERALL]["metrics"], result["metrics"])
            for row in result["segments"]:
                which = Slice.of(row["segment"])
                assert_close(slices[which]["metrics"], row["metrics"])
        figures, _ = reading(monitor, lambda store: overview_figures(store, "24h", None, which))
        assert_close(figures["metrics"], row["metrics"])


ODD_LOGS = {
    "no labels": [{"y_true": None, "y_score": 0.2}],
    "one event": [{"y_true": 1, "y_score": 0.2}],
    "no scores": [{"y_true": 1, "y_pred": 0}, {"y_true": 0, "y_pred": 0}],
    "logits": [{"y_true": n % 2, "y_score": n * 1e5 - 3e5} for n in range(9)],
    "huge scores": [{"y_true": n % 2, "y_score": (-1) ** n * 1e290} for n in range(4)],
    "tiny scores": [{"y_true": n % 2, "y_score": -n * 5e-324} for n in range(4)],
    "weightless": [{"y_true": 1, "y_score": 0.2, "w": 0}],
    "heavy": [{"y_true": n % 2, "y_score": 0.2, "w": 1e290} for n in range(4)],
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", ODD_LOGS)
def test_any_log_makes_a_page(task, name):
    def as_record(y_true, y_score=None, y_pred=None, w=0.5):
        outputs = {
            "binary": (y_true, y_score, y_pred),
            "multiclass": (y_true, (y_score is not None and {1: y_score}) or None, y_pred),
            "multilabel": (None if y_true is None else [y_true], None, [y_pred or 1]),
            "regression": (y_true, None, y_score or 0),
        }[task]
        return at(0, c="x", w=w) | dict(zip(("y_true", "y_score", "y_pred"), outputs, strict=True))

    records = [as_record(**each) for each in ODD_LOGS[name]]
    with Monitor(task=task, segments=["c"], fields={"weight": "w"}) as monitor:
        monitor.consume(records)
        result = monitor.query()
    assert result.to_dict()["events"]["rejected"] == 0
    for page in (result.to_html().partition("<script>")[0], result._repr_html_()):
        assert f"{result.to_dict()['metrics']['count']}" in page
        assert not [word for word in ("NaN", ">nan", "None") if word in page]


def test_a_threshold_that_cuts_a_bin_is_marked():
    scores = np.random.default_rng(0).random(200_000)
    page = report(pd.DataFrame({"y_true": scores > 0.4, "y_score": scores})).to_html()
    assert '"cells":["≈' in page
    assert '"at":0.0,"cells":["0","' in page


def test_a_notebook_gets_tables_and_no_script():
    cell = report(list(events("multiclass")), window="1h", segments=["country"])._repr_html_()
    assert "&lt;/script&gt;&lt;img" in cell
    assert HOSTILE not in cell
    assert "<script" not in cell
    assert len(cell) < 20_000


def test_query_never_writes_over_its_own_files(tmp_path):
    toml = filled(tmp_path, "binary")
    for name in ("model.db", "model.toml", "events.jsonl"):
        done = streamkpi("query", toml, "--output", tmp_path / name, status=2)
        assert "would overwrite" in done.stderr
