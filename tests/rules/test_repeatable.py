"""The same records give the same alerts, in any batches and across restarts."""

import numpy as np

from streamkpi import Monitor, report
from support.alerts import alerts_of, hours, spans, with_error_rates, with_features
from support.compare import assert_close
from support.messy_stream import RULES, messy


def test_batch_sizes_and_restarts(tmp_path):
    records = messy()

    def judged(name, batch, batches_a_run):
        keys = {"segments": ["country"], "alerts": RULES, "state": tmp_path / name}
        for first in range(0, len(records), batch * batches_a_run):
            with Monitor(instance="", **keys) as monitor:
                for at in range(first, first + batch * batches_a_run, batch):
                    monitor.consume(records[at : at + batch])
        return monitor.query()

    whole = judged("whole", len(records), 1)
    assert {name for name, *_ in spans(whole)} == {rule["name"] for rule in RULES}
    assert "came out of order" in str(whole)
    for pieces in (judged("small", 67, 25), judged("large", 1500, 1)):
        assert pieces.to_dict()["alerts"] == whole.to_dict()["alerts"]


def test_reference_limits_groups_canaries_and_surges_are_repeatable_too(tmp_path):
    rates = [0.03] * 30 + [0.09] * 20 + [0.5] * 10 + [0.03] * 20
    log = with_features(with_error_rates(rates, per_hour=150), 5)
    log.loc[hours(log).between(35, 50), ["f1", "f2"]] = np.nan
    log.loc[hours(log) >= 44, ["f3", "f4"]] += [30, 0.4]
    log.loc[(hours(log) >= 52) & (log.index % 3 == 0), "country"] = "FR"
    rules = [
        {"name": "loss", "drift": "loss"},
        {"name": "by", "drift": "loss", "by": "country"},
        {"name": "drift", "drift": ["prediction", "*"]},
        {"name": "quality", "quality": "*"},
    ]
    keys = {"segments": ["country"], "features": ["f*"]}
    keys["alerts"] = [rule | {"baseline": "28h"} for rule in rules]
    keys["reference"] = with_features(with_error_rates([0.03], 3000, seed=1), 4, seed=1)
    expected = alerts_of(report(log, window="1h", **keys))
    assert {alert["kind"] for alert in expected} == {"drift", "surge", "quality"}
    assert {"country": "FR"} in [alert["segment"] for alert in expected]
    is_late = hours(log).between(33, 38) & (log.country == "BR")
    pieces = [x for _, x in log[~is_late].groupby(log.index[~is_late] // 1100)]
    for piece in (*pieces[:8], log[is_late], *pieces[8:]):
        with Monitor(instance="", state=tmp_path / "s.db", **keys) as monitor:
            monitor.consume(piece)
    assert_close(alerts_of(monitor.query()), expected, 1e-6)
