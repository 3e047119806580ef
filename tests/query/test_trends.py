"""A page's trends, beside pandas and scikit-learn on the same events."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from streamkpi import Monitor, report
from streamkpi.api.queries import query_store
from streamkpi.metrics.task import TASKS
from streamkpi.outputs.html.heat_maps import heat_maps
from streamkpi.times import HOUR, instant_of
from support.alerts import hours, stream, with_error_rates, with_features
from support.rankings import recommendations, scored
from support.records import START

SENTENCE = 'id="declines"'


def hours_of(span):
    return [(edge - instant_of(START)) / HOUR for edge in span]


def trends(log, **keys):
    return report(log, **{"window": "1h", "segments": ["country"]} | keys)._page_trends()


def accuracy(log):
    return ((log.y_score >= 0.5) == log.y_true).mean()


def stable(kind, seed):
    """The traffic follows the day, and small windows bias a metric such as macro F1."""
    random = np.random.default_rng(seed)
    counts = (random.choice([8, 100]) * (1.1 + np.sin(np.arange(48) * np.pi / 12))).astype(int) + 1
    size, times = counts.sum(), START.timestamp() + 3600 * np.arange(48).repeat(counts)
    if kind == "binary":
        scores = random.beta(0.3, 4, size)
        own = {"y_true": random.random(size) < scores, "y_score": scores}
    elif kind == "multiclass":
        truth, other = random.integers(12, size=(2, size))
        own = {"y_true": truth, "y_pred": np.where(random.random(size) < 0.8, truth, other)}
    elif kind == "quantile":
        own = {"y_true": random.standard_t(3, size), "y_pred": [{0.1: -1, 0.5: 0, 0.9: 1}] * size}
    else:
        own = {"y_true": random.lognormal(0, 1.5, size), "y_pred": 1.0}
    return pd.DataFrame(own | {"timestamp": times})


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "quantile"])
def test_a_stable_model_never_got_worse(task):
    found = [trends(stable(task, seed), task=task, segments=[]).declines for seed in range(15)]
    assert found == [[]] * 15


def test_a_task_without_intervals_can_get_worse():
    log = stable("quantile", 0)
    log.loc[hours(log) >= 30, "y_true"] += 4
    (decline,) = trends(log, task="quantile", segments=[]).declines
    assert hours_of(decline.during) == [30, 48]


@pytest.mark.parametrize("skill", [0.5, 0.1])
def test_a_recommender_got_worse_only_where_its_clicks_fell(skill):
    def is_hit(record):
        return record["country"] == "BR" and int(record["id"][1:]) >= 3600

    log = list(recommendations(5760, seconds_apart=30, skill=lambda x: skill if is_hit(x) else 0.5))
    found = trends(log, task="ranking")
    assert [hours_of(each.during) for each in found.declines] == [[30, 48]] * (skill < 0.5)
    if found.declines:
        exact = [scored(part)["ndcg"] for part in (log[:3600], log[3600:], [*filter(is_hit, log)])]
        row = found.changes[0].segments[0].rows[0]
        assert [*found.declines[0].levels, row.after] == pytest.approx(exact)


@pytest.mark.parametrize(
    ("cycle", "part", "times", "is_decline"),
    [(24, 6, 1, True), (24, 6, 2, True), (24, 6, 3, False), (168, 48, 3, False)],
)
def test_the_hard_part_of_a_day_or_week_is_no_decline(tmp_path, cycle, part, times, is_decline):
    """The range is one cycle, so only the time before it shows that the change repeats."""
    ends = [cycle * (3 - ago) for ago in range(times)]
    with Monitor(state=tmp_path / "state") as monitor:
        monitor.consume(stream(3 * cycle, [(end - part, end) for end in ends]))
        monitor.query()
        page = query_store(monitor.config, f"{cycle}h", None, for_page=True).to_html()
    assert (SENTENCE in page) == is_decline


def test_a_fault_in_the_hard_part_of_a_day_is_a_decline(tmp_path):
    rates = np.tile([0.1] * 18 + [0.2] * 6, 3)
    rates[-6:] = 0.4
    with Monitor(state=tmp_path / "state") as monitor:
        monitor.consume(with_error_rates(rates))
        monitor.query()
        assert SENTENCE in query_store(monitor.config, "24h", None, for_page=True).to_html()


def test_segments_with_too_few_labels_get_no_heat_map():
    pages = [report(stream(8, per_hour=n), window="1h", segments=["country"]) for n in (6, 60)]
    assert ['id="segment-trends"' in each.to_html() for each in pages] == [False, True]


@pytest.mark.parametrize("kind", ["mean", "sum"])
def test_a_custom_mean_can_get_worse_but_a_total_follows_the_traffic(kind):
    log = stream(48)
    log["fee"] = np.where((hours(log) >= 30) & (log.country == "BR"), 5, 1)
    found = trends(log, metrics=[{"name": "cost", kind: "fee * y_score", "better": "lower"}])
    assert [each.metric for each in found.declines] == ["cost"] * (kind == "mean")
    if found.declines:
        row, own = found.changes[0].segments[0].rows[0], log[log.fee == 5]
        assert (row.which.values, row.after) == (("BR",), pytest.approx(5 * own.y_score.mean()))


def test_a_decline_and_its_segments_have_the_figures_of_their_events():
    log = stream(72, [(30, 50)], where="BR", per_hour=150)
    found, at = trends(log), hours(log)
    (decline,), (change,) = found.declines, found.changes
    assert (hours_of(decline.before), hours_of(decline.during)) == ([0, 30], [30, 50])
    spans = log[at < 30], log[(at >= 30) & (at < 50)], log[at >= 50]
    assert (*decline.levels, decline.after) == pytest.approx(list(map(accuracy, spans)))

    rows = change.segments[0].rows
    assert [row.is_beyond_chance for row in rows] == [True, False, False]
    assert rows[0].which.values == ("BR",)
    assert [row.fall for row in rows] == sorted((row.fall for row in rows), reverse=True)
    for row in rows:
        own = [each[each.country == row.which.values[0]] for each in (*spans[:2], log)]
        assert [row.before, row.after] == pytest.approx(list(map(accuracy, own[:2])))
        cells = [accuracy(some) for _, some in own[2].groupby(at // 2)]
        assert [value for value, _ in row.cells.values()] == pytest.approx(cells)


def test_an_old_decline_does_not_hide_one_that_lasts():
    found = trends(stream(96, [(20, 50), (90, 96)]))
    assert [hours_of(each.during) for each in found.declines] == [[20, 50], [90, 96]]
    assert [each.has_ended for each in found.declines] == [True, False]


@pytest.mark.parametrize(
    ("window", "zone", "count", "length"),
    [
        ("1m", "UTC", 40, "15m"),
        ("7m", "UTC", 60, "28m"),
        ("1h", "Europe/Berlin", 1000, "6h"),
        ("1d", "Europe/Berlin", 24 * 700, "7d"),
    ],
)
def test_many_windows_are_merged_and_not_averaged(window, zone, count, length):
    log = stream(count, per_hour=-(-8000 // count))
    found = trends(log, window=window, timezone=zone, segments=[])
    assert found.point_length == length
    assert sum(row["metrics"]["count"] for row in found.points) == len(log)
    for row in found.points[::20]:
        start, end = (pd.Timestamp(row[edge]).timestamp() for edge in ("start", "end"))
        own = log[log.timestamp.between(start, end, inclusive="left")]
        assert row["metrics"]["roc_auc"] == pytest.approx(roc_auc_score(own.y_true, own.y_score))


@pytest.mark.parametrize(("zone", "hour"), [("America/New_York", 5), ("Asia/Kolkata", 0)])
def test_columns_are_local_days_unless_that_would_split_a_window(zone, hour):
    found = trends(stream(24 * 20, per_hour=2), timezone=zone)
    assert hours_of(found.columns[1].span)[0] % 24 == hour


def test_stray_dates_do_not_coarsen_the_rest():
    log = stream(30, [(20, 30)])
    log.loc[[0, 1], "timestamp"] += [-20 * 365 * 86_400, 60 * 365 * 86_400]
    found = trends(log)
    assert (found.column_length, len(found.columns)) == ("1h", 31)
    assert hours_of(found.declines[0].during) == [20, 30]


def test_stable_features_do_not_drift_in_small_windows():
    log = with_features(stream(400, per_hour=5), 10)
    log["kind"] = np.random.default_rng(0).zipf(1.5, len(log)).astype(str)
    found = trends(log, features=["f*", "kind"], categorical=["kind"])
    cells = [cell for feature in found.features for cell in feature.cells.values()]
    assert sum(cell.psi > 0.1 for cell in cells) > 100
    assert sum(cell.drift > 0 for cell in cells) <= len(cells) / 100


@pytest.mark.parametrize("scale", [1, 1e-7, 1e9])
def test_a_distribution_keeps_a_common_value_on_its_own_side_of_a_cut(scale):
    """Whole numbers turn to noise, so a coarse bin holds a common value and some others."""
    log, random = stream(100, per_hour=200), np.random.default_rng(0)
    whole, noise = 37 + random.poisson(3, len(log)) * 2, random.normal(40, 40, len(log))
    log["x"] = scale * np.where(hours(log) < 70, whole, noise)
    result = report(log, window="1h", features=["x"])
    end = pd.Timestamp(result.to_dict()["drift"][0]["baseline"]["end"]).timestamp()
    bins = next(x for x in result._page_trends().features if x.name == "x").distribution
    cuts = np.array([float(label.split()[-1].replace(",", "")) for label, _ in bins[:-1]])
    reached = np.cumsum([shares for _, shares in bins[:-1]], axis=0)
    assert len(cuts) > 4
    for at, own in enumerate([log.x[log.timestamp < end], log.x[log.timestamp >= end]]):
        exact = [(own <= cut + 1e-9 * scale).mean() for cut in cuts]
        assert reached[:, at] == pytest.approx(exact, abs=0.005)


@pytest.mark.parametrize("asked", [{}, {"where": {"country": "BR"}}, {"window": "2h"}])
def test_a_report_keeps_its_page_when_the_store_moves_on(tmp_path, asked):
    log = with_features(stream(420, [(380, 420)], where="BR", per_hour=30), 1)
    log["w"] = 1 + log.id % 3
    keys = {"segments": ["country"], "features": ["f0"], "fields": {"weight": "w"}}
    with Monitor(state=tmp_path / "state", **keys) as monitor:
        monitor.consume(log)
        kept, pickled = monitor.query(**asked), pickle.dumps(monitor.query(**asked))
        at_once = query_store(monitor.config, None, None, **asked, for_page=True).to_html()
        monitor.consume(log.assign(y_true=0))
    assert SENTENCE in at_once
    assert kept.to_html() == pickle.loads(pickled).to_html() == at_once


@pytest.mark.parametrize("default", [{}, {"default": 0}])
def test_early_labels_are_no_decline(default):
    """Only the mistakes are reported quickly."""
    log = stream(72)
    delays = np.where((log.y_score >= 0.5) == log.y_true, 20 * 3600, 60)
    labels = log[["id", "y_true"]].assign(timestamp=log.timestamp + delays).sort_values("timestamp")
    with Monitor(segments=["country"], labels={"wait": timedelta(hours=24)} | default) as monitor:
        monitor.consume(log.drop(columns="y_true"), labels=labels[hours(labels) < 72])
        found = monitor.query()._page_trends()
    assert found.declines == []
    assert not found.columns[0].is_waiting
    assert all(column.is_waiting for column in found.columns[-10:])


def test_the_shades_of_a_noisy_share_stay_within_its_range():
    random = np.random.default_rng(0)
    log = pd.DataFrame(
        {
            "timestamp": pd.date_range(START, periods=480, freq="3min"),
            "country": ["DE", "BR"] * 240,
            "y_true": random.integers(2, size=480),
            "y_pred": random.integers(2, size=480),
        }
    )
    steps = heat_maps(TASKS["binary"], trends(log), "UTC")["steps"]
    assert steps == ["0.2", "0.4", "0.6", "0.8"]
