"""/metrics, through promtool and a real Prometheus."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from sklearn.metrics import roc_auc_score

from broker import free_ports
from streamkpi import Monitor
from support.alerts import stream
from support.commands import running, streamkpi_json, wait_until
from support.data import ROOT
from support.records import at, label, predicted
from support.serving import (
    AWKWARD,
    HOSTILE,
    TASKS,
    address_in,
    filled,
    get,
    get_json,
    member,
    scraped,
    served,
)
from support.topics import produce

EXAMPLES = ROOT / "examples" / "prometheus"
RULE = (
    '[[alerts]]\nname = "few"\nmetric = "count"\nbelow = 1000\nby = "country"\nseverity = "page"\n'
)


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def prometheus(folder, target):
    """With the example's configuration, at a quicker pace. Gives a way to query it."""
    (port,) = free_ports(1)
    shutil.copy(EXAMPLES / "rules.yml", folder)
    text = (EXAMPLES / "prometheus.yml").read_text()
    text = text.replace("127.0.0.1:9464", target.removeprefix("http://")).replace("15s", "1s")
    (folder / "prometheus.yml").write_text(text)
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]

    def is_ready():
        try:
            return get(f"http://127.0.0.1:{port}/-/ready").status == 200
        except OSError:
            return False

    def query(expression):
        answer = get_json(
            f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}"
        )
        return [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]

    command = ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_ready)
            yield query
        finally:
            server.kill()


@pytest.mark.parametrize("task", TASKS)
def test_the_gauges_equal_query_and_promtool_finds_no_fault(needs_prometheus, tmp_path, task):
    toml = filled(tmp_path, task, more='serve = { over = "6h", port = 0 }\n' + RULE)
    result = streamkpi_json("query", toml, "--since", "6h")
    with served(toml) as url:
        assert promtool("check", "metrics", text=get(f"{url}/metrics").text) == ""
        found = scraped(url)
    assert len(result["segments"]) == 4
    for figures in (result, *result["segments"]):
        labels = next(iter(figures.get("segment", {}).items()), ())
        for name, value in (figures["metrics"] | {"coverage": figures["coverage"]}).items():
            assert found.get(("events" if name == "count" else name, *labels)) == pytest.approx(
                value
            )
    assert found["alert_state", "few", "country", AWKWARD, "page", "firing"] == 1
    assert found["alert_state", "few", "country", AWKWARD, "page", "ok"] == 0
    assert found["running",] == 0
    assert 0 < found["checkpoint_age_seconds",] < 600


def test_what_is_undefined_is_left_out():
    with Monitor(serve={"port": 0}) as monitor:
        found = scraped(monitor.url)
        assert found["events",] == found["records_total", "rejected"] == 0
        assert not {("accuracy",), ("coverage",), ("last_event_timestamp_seconds",)} & found.keys()
        monitor.consume([at(0), at(0.5), at(24 * 365 * 50, y_true=0)])
        found = scraped(monitor.url)
        assert (found["events",], found["recall",]) == (2, 1)
        assert ("roc_auc",) not in found
        assert found["last_event_timestamp_seconds",] == at(0.5)["timestamp"].timestamp()
        assert "NaN" not in get(f"{monitor.url}/metrics").text


def test_with_a_default_label_the_gauges_cover_the_last_mature_span():
    keys = {"labels": {"wait": "10h", "default": 0}, "serve": {"port": 0, "over": "4h"}}
    with Monitor(**keys) as monitor:
        labels = [label(hour, hour + 0.6) for hour in (2, 7, 15, 19)]
        monitor.consume([predicted(hour, hour + 0.5) for hour in range(20)], labels=labels)
        found = scraped(monitor.url)
        assert (found["events",], found["precision",]) == (4, 1 / 4)  # the hours 5 to 8
        assert found["pending_labels",] == 11 - 2
        assert "the mature windows from" in get(monitor.url).text


def test_prometheus_scrapes_a_running_monitor(needs_prometheus, broker, topic, tmp_path):
    log = stream(10, [(5, 10)]).replace({"country": {"BR": HOSTILE, "NA": AWKWARD}})
    toml = tmp_path / "fraud.toml"
    toml.write_text(
        f'segments = ["country"]\npredictions.source = "{broker.url(topic)}"\nserve.port = 0\n'
        '[[alerts]]\nname = "floor"\nmetric = "accuracy"\nbelow = 0.75\n'
    )
    produce(broker, topic, [*log.to_dict("records"), b"{"], partition=0)
    with running(toml), prometheus(tmp_path, address_in(toml.with_suffix(".log"))) as query:
        wait_until(lambda: query("sum(streamkpi_records_total) == 1001"))
        ((labels, value),) = query('streamkpi_roc_auc{segment=""}')
        assert labels["model"] == "fraud"
        assert value == pytest.approx(roc_auc_score(log.y_true, log.y_score), abs=1e-12)
        by_country = query('streamkpi_roc_auc{segment="country"}')
        assert {labels["segment_value"]: value for labels, value in by_country} == pytest.approx(
            {
                name: roc_auc_score(rows.y_true, rows.y_score)
                for name, rows in log.groupby("country")
            }
        )
        assert query('streamkpi_records_total{fate="rejected"}')[0][1] == 1
        wait_until(lambda: query("streamkpi_lag_records == 0"))
        ((alert, _),) = wait_until(lambda: query('ALERTS{alertstate="firing"}'))
        assert (alert["alertname"], alert["rule"]) == ("ModelAlert", "floor")
        assert (
            promtool(
                "check", "metrics", text=get(address_in(toml.with_suffix(".log")) + "/metrics").text
            )
            == ""
        )

        values = {"$model": "fraud", "${metric}": "accuracy", "$segment": "country"}
        for panel in json.loads((EXAMPLES / "grafana.json").read_text())["panels"]:
            (expression,) = (target["expr"] for target in panel["targets"])
            for variable, value in values.items():
                expression = expression.replace(variable, value)
            wait_until(lambda expression=expression: query(expression))


def test_one_scrape_covers_a_fleet_with_a_damaged_store(needs_prometheus, tmp_path):
    (folder := tmp_path / "fleet").mkdir()
    names = dict(zip(TASKS, ["fraud", AWKWARD, HOSTILE, "eu/price"], strict=True))
    for (task, name), window in zip(names.items(), ["1h", "1d", "1h", "6h"], strict=True):
        member(folder, task, name, task, more=f'window = "{window}"\nserve.port = 0\n{RULE}')
    member(folder, "damaged").with_suffix(".db").write_text("x" * 999)
    with served(folder) as url, prometheus(tmp_path, url) as query:
        assert promtool("check", "metrics", text=get(f"{url}/metrics").text) == ""
        failed = wait_until(lambda: query("streamkpi_failed"))
        expected = dict.fromkeys(names.values(), 0) | {"damaged": 1}
        assert {labels["model"]: value for labels, value in failed} == expected
        counts = {x["model"]: value for x, value in query('streamkpi_events{segment=""}')}
        assert counts == {"fraud": 960, AWKWARD: 1920, HOSTILE: 960, "eu/price": 1920}
        ((alert, _),) = wait_until(lambda: query('ALERTS{alertname="MonitorFailed"}'))
        assert alert["model"] == "damaged"


def test_every_query_of_the_grafana_example_is_of_the_chosen_model():
    example = json.loads((EXAMPLES / "grafana.json").read_text())
    variables = {each["name"]: each["query"] for each in example["templating"]["list"]}
    assert variables["model"] == "label_values(streamkpi_running, model)"  # a failed one has it
    queries = [target["expr"] for panel in example["panels"] for target in panel["targets"]]
    for query in (*queries, variables["segment"]):
        selectors = re.findall(r"streamkpi_(?:\$\{metric}|\w+)(\{.*?})?", query)
        assert selectors
        assert all('model="$model"' in each for each in selectors), query


def test_the_example_rules_fire_when_they_should(needs_prometheus, tmp_path):
    promtool("check", "config", EXAMPLES / "prometheus.yml")
    of = 'model="m",job="streamkpi",instance="i"'
    healthy = {
        'up{job="streamkpi",instance="i"}': "1x60",
        f"streamkpi_running{{{of}}}": "1x60",
        f"streamkpi_failed{{{of}}}": "0x60",
        f'streamkpi_source_up{{{of},source="labels"}}': "1x60",
        f'streamkpi_lag_records{{{of},source="labels"}}': "900000-1000x60",
        f"streamkpi_predictions_total{{{of}}}": "0+1000x60",
        f'streamkpi_records_total{{{of},fate="rejected"}}': "0+5x60",
        f'streamkpi_rule_lag_seconds{{{of},rule="loss"}}': "0x20 3600 0x39",
    }
    faults = ["0x60", "0x60", "1x60", "0x60", "200000+1000x60", "0+100x60", "0+50x60", "7200x60"]
    alerts = ["MonitorDown", "MonitorDown", "MonitorFailed", "MonitorSourceDown"]
    alerts += ["MonitorFallsBehind", "RecordsRejected", "RecordsRejected", "RulesFallBehind"]

    def case(series, *firing):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        expression = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": at} for name, at in series.items()],
            "promql_expr_test": [{"expr": expression, "eval_time": "50m", "exp_samples": samples}],
        }

    broken = zip(healthy, faults, alerts, strict=True)
    tests = [case(healthy), *(case(healthy | {name: at}, alert) for name, at, alert in broken)]
    failed = {f"streamkpi_running{{{of}}}": "0x60", f"streamkpi_failed{{{of}}}": "1x60"}
    tests.append(case(healthy | failed, "MonitorFailed"))  # and it does not page twice
    file = tmp_path / "tests.yml"
    file.write_text(json.dumps({"rule_files": [str(EXAMPLES / "rules.yml")], "tests": tests}))
    assert "SUCCESS" in promtool("test", "rules", file)
