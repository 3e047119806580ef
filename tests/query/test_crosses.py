"""A segment of several fields, wherever a segment of one works."""

import html
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamkpi import ConfigError, Monitor, report
from support.alerts import FLOOR, stream
from support.commands import streamkpi, streamkpi_json
from support.serving import get, get_json, served

CROSS = ["country", "app"]
LOG = stream(12, [(8, 12)], where="BR", per_hour=300).assign(
    app=lambda x: (x.index % 2).map({0: "old", 1: 'a,"b"'})
)
IS_RIGHT = LOG.y_true == (LOG.y_score >= 0.5)
ACCURACY = IS_RIGHT.groupby([LOG.country, LOG.app]).mean().to_dict()
WHERE = ["--where", "app=old", "--where", "country=BR"]


def accuracies(result):
    rows = (row for row in result["segments"] if len(row["segment"]) == 2)
    return {tuple(row["segment"].values()): row["metrics"]["accuracy"] for row in rows}


@pytest.fixture
def toml(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    (path := tmp_path / "m.toml").write_text(
        'segments = ["country", ["country", "app"]]\npredictions.source = "log.csv"\n'
        'alerts = [{name = "floor", metric = "accuracy", below = 0.7, by = ["app", "country"]}]'
    )
    streamkpi("run", path, "--until-end")
    return path


@pytest.mark.parametrize("has_late_labels", [False, True])
def test_a_report_and_its_frames(has_late_labels):
    log, keys = LOG, {"segments": ["country", CROSS], "window": "6h"}
    if has_late_labels:
        log, keys["labels"] = LOG.drop(columns="y_true"), LOG[["id", "y_true"]]
    result = report(log, **keys)
    assert accuracies(result.to_dict()) == pytest.approx(ACCURACY)
    assert result.to_frame(CROSS[::-1]).set_index(CROSS).accuracy.to_dict() == pytest.approx(
        ACCURACY
    )
    assert len(result.to_frame("country")) == 3
    assert len(result.to_frame(["window", *CROSS])) == 12
    assert "BR \N{MULTIPLICATION SIGN} old" in str(result)
    assert "BR \N{MULTIPLICATION SIGN} old" in result.to_html()


def test_a_comma_makes_a_cross_unless_a_column_has_it(tmp_path):
    LOG.to_csv(path := tmp_path / "log.csv", index=False)
    assert accuracies(streamkpi_json("report", path, "--segment", "country,app")) == pytest.approx(
        ACCURACY
    )
    LOG.assign(**{"country,app": "x"}).to_csv(path, index=False)
    (row,) = streamkpi_json("report", path, "--segment", "country,app")["segments"]
    assert row["segment"] == {"country,app": "x"}


def test_queries_rules_and_mutes(toml):
    result = streamkpi_json("query", toml, *WHERE)
    assert result["where"] == {"country": "BR", "app": "old"}
    assert result["metrics"]["accuracy"] == pytest.approx(ACCURACY["BR", "old"])
    (alert,) = result["alerts"]
    assert alert["segment"] == alert["causes"][0]["segment"] == result["where"]
    explained = streamkpi_json("explain", toml, "--since", "4h", *WHERE)
    assert (explained["verdict"], explained["where"]) == ("decline", result["where"])
    streamkpi("mute", toml, "--where", "app=old", "--for", "1h")
    alerts = streamkpi_json("query", toml)["alerts"]
    assert {x["segment"]["app"]: bool(x["muted_until"]) for x in alerts} == {
        "old": True,
        'a,"b"': False,
    }
    assert 'add "app" to segments' in streamkpi("query", toml, *WHERE[:2], status=2).stderr


def test_the_server(toml):
    with served(toml) as url:
        found = get_json(f"{url}/api/query?where=country%3DBR&where=app%3Dold")
        assert found["metrics"]["accuracy"] == pytest.approx(ACCURACY["BR", "old"])
        links = re.findall(r'href="([^"]*)"[^>]*>Show only these', get(url + "/").text)
        pages = [get(f"{url}/{html.unescape(link)}").text for link in links]
        assert sum("Only <b>country = BR and app = old</b>" in page for page in pages) == 1
        families = {x.name: x for x in text_string_to_metric_families(get(url + "/metrics").text)}
    samples = families["streamkpi_accuracy"].samples
    values = {
        x.labels["segment_value"]: x.value
        for x in samples
        if x.labels.get("segment") == "country,app"
    }
    assert values["BR,old"] == pytest.approx(ACCURACY["BR", "old"])
    assert values['DE,"a,""b"""'] == pytest.approx(ACCURACY["DE", 'a,"b"'])


def test_a_cross_has_its_own_limit_which_outlasts_a_restart(tmp_path):
    keys = {"state": tmp_path / "m.db", "segments": ["country", CROSS], "max_segment_values": 4}
    for part in (LOG[:150], LOG[150:300][::-1]):
        with Monitor(**keys) as monitor:
            monitor.consume(part)
    rows = monitor.query().to_dict()["segments"]
    assert len(rows) == 3 + 4 + 1
    assert rows[-1]["segment"] == {"country": "(other)", "app": "(other)"}
    assert sum(row["metrics"]["count"] for row in rows[3:]) == 300


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"segments": [CROSS, CROSS[::-1]]}, "each cross once"),
        ({"segments": [["a", "a"]]}, "each field once"),
        ({"segments": [[]]}, "each field once"),
        (
            {"segments": CROSS, "alerts": [FLOOR | {"by": CROSS}]},
            'add ["country", "app"] to segments',
        ),
        ({"segments": [CROSS], "alerts": [FLOOR | {"by": "app"}]}, 'add "app" to segments'),
        ({"examples": -1}, "examples"),
    ],
)
def test_a_wrong_configuration(keys, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Monitor(**keys)


def test_a_filter_says_which_cross_to_add():
    with Monitor(segments=CROSS) as monitor:
        for method in (monitor.query, monitor.explain):
            with pytest.raises(ConfigError, match=re.escape('add ["country", "app"] to segments')):
                method(where={"country": "BR", "app": "old"})


def test_a_store_keeps_the_order_of_the_fields_of_a_cross(tmp_path):
    Monitor(state=tmp_path / "m.db", segments=[CROSS]).close()
    with pytest.raises(ConfigError, match=re.escape('has the cross ["country", "app"]')):
        Monitor(state=tmp_path / "m.db", segments=[CROSS[::-1]])
