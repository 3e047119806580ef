"""A wrong configuration is refused at the start, with its place."""

import re
from datetime import timedelta

import pytest

from streamkpi import ConfigError, Monitor
from support.records import as_csv, at, predictions


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('windwo = "1h"', "unknown key 'windwo': did you mean 'window'?"),
        ('[fields]\ny_ture = "a"', "unknown key 'fields.y_ture': did you mean 'y_true'?"),
        ('[fields]\nwindow = "1h"', "unknown key 'fields.window': it belongs at the top"),
        ('[labels]\nid = "a"', "unknown key 'labels.id': it belongs under [labels.fields]"),
        ('source = "a"', "it belongs under [predictions] or under [labels] or under [reference]"),
        ("below = 1", "unknown key 'below': it belongs under [[alerts]]"),
        ('[alerts]\nname = "a"', "alerts: give a list of tables, as [[alerts]] does"),
        ('[[notify]]\nkind = "slak"\nurl = ""', "notify[0].kind: unknown value 'slak': did you"),
        ('[[notify]]\nkind = "slack"', "notify[0].url: this key is required"),
        ("max_segment_values = 0", "max_segment_values: must be at least 1, got 0"),
        ('features = ["loss"]', "features: 'loss' is reserved"),
        ('fields.prior = "p"', "fields.prior: does not apply to the task 'binary', only to multic"),
        ('task = "binray"', "task: unknown value 'binray': did you mean 'binary'?"),
        ('window = "1 hour"', "window: '1 hour' is not a duration"),
        ('window = "0s"', "window: '0s' is not a duration"),
        ("window = 60", "window: expected text, got a whole number"),
        ('segments = "country"', "segments: expected a list, got text"),
        ('segments = ["a", "a"]', "segments: name each field once"),
        ('window = "1d"\nretention = "1h"', "retention: 1h is less than one window"),
        ("threshold = nan", "threshold: must be a finite number"),
        ('task = "regression"\nthreshold = 0.5', "threshold: does not apply"),
        ('[fields]\ny_true = ""', "must name a field"),
        ('[kafka]\nstart = "oldest"', "kafka.start: unknown value 'oldest'"),
        (
            'state = "${NO_SUCH_VARIABLE}"',
            "state: the environment variable NO_SUCH_VARIABLE is not",
        ),
        ('state = "~nobody-at-all/a.db"', "no such home folder"),
        ("window = ", "line 1"),
    ],
)
def test_a_wrong_file(tmp_path, text, message):
    (tmp_path / "m.toml").write_text(text + "\n")
    with pytest.raises(ConfigError, match=r"m\.toml: .*" + re.escape(message)):
        Monitor.from_toml(tmp_path / "m.toml")


@pytest.mark.parametrize(
    ("table", "key", "advice"),
    [
        ("[[alerts]]", "where", "`by` checks each value"),
        ("[[alerts]]", "threshold", "`below` or `above`"),
        ("[[alerts]]", "window", "`over`"),
        ("[[alerts]]", "fields", "`drift`, `quality` or `field`"),
        ("[[alerts]]", "url", "choose from name, severity"),
        ("[[notify]]", "severity", "`match`"),
        ("[[notify]]", "token", "choose from kind, url, headers"),
        ("[[metrics]]", "where", "put it in the expression"),
        ("[reference]", "where", "Only if you mean it for the whole monitor, put it under [predi"),
        ("[labels]", "threshold", "Only if you mean it for the whole monitor, put it at the top"),
        ("[serve]", "password", "choose from host, port"),
        ("[kafka]", "password", "the broker's settings go under [kafka.options]"),
    ],
)
def test_a_key_is_not_sent_to_a_table_where_it_means_something_else(tmp_path, table, key, advice):
    (tmp_path / "m.toml").write_text(f"{table}\n{key} = 1\n")
    with pytest.raises(ConfigError, match=re.escape(advice)) as caught:
        Monitor.from_toml(tmp_path / "m.toml")
    assert "belongs" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('source = "kafka://127.0.0.1:1"', "expected kafka://HOST:PORT/TOPIC"),
        ('source = "kafka://me:hunter2@127.0.0.1:1/t"', "cannot hold a login"),
        ('source = "s3://bucket/log.csv"', "cannot read s3://"),
        ("", "predictions.source is not set"),
        ("options = { sasl_mechanisms = 'PLAIN' }", "did you mean 'sasl_mechanism'?"),
        ("options = { max_poll_records = 0 }", "max_poll_records: must be a whole number"),
        ("options = { fetch_max_bytes = 'lots' }", "fetch_max_bytes: expected a number"),
        ("options = { ssl_cafile = 'ca.pem' }", "ca.pem is not a file"),
        ("options = { enable_auto_commit = true }", "streamkpi sets this itself"),
        ("options = { ssl_password = '${NO_SUCH_VARIABLE}' }", "kafka.options.ssl_password: the"),
    ],
)
def test_a_wrong_source_is_refused_before_connecting(tmp_path, text, message):
    if text.startswith("options"):
        text = f'source = "kafka://127.0.0.1:1/t"\n[kafka]\n{text}'
    (tmp_path / "m.toml").write_text(f"[predictions]\n{text}\n")
    with (
        Monitor.from_toml(tmp_path / "m.toml") as monitor,
        pytest.raises(ConfigError, match=re.escape(message)) as caught,
    ):
        monitor.run()
    assert "hunter2" not in str(caught.value)


def test_paths_start_at_the_file_and_a_folder_can_move(tmp_path, monkeypatch):
    home = tmp_path / "odd [name]"
    home.mkdir()
    monkeypatch.setenv("KIND", "csv")
    (home / "m.toml").write_text('[predictions]\nsource = "*.${KIND}"\n')
    (home / "a.csv").write_text(as_csv(predictions(5)))
    for _ in range(2):
        with Monitor.from_toml(home / "m.toml") as monitor:
            monitor.run(until_end=True)
            assert monitor.query().to_dict()["metrics"]["count"] == 5
        assert (home / "m.db").exists()
        home = home.rename(f"{home}-moved")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fields": {1: "a"}}, "fields: every key must be text"),
        ({"segments": "\udcff"}, r"'\udcff' is not valid text"),
    ],
)
def test_a_wrong_python_value(keys, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Monitor(**keys)


def test_keyword_arguments_take_python_values():
    with Monitor(window=timedelta(minutes=90), segments=("country",)) as monitor:
        monitor.update(at(0))
        assert monitor.query().to_dict()["windows"][0]["end"] == "2024-03-01T01:30:00Z"
