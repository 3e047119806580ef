"""`extends`, `validate`, and a fleet on files: reloads, and one model's faults."""

import logging
import signal
import socket
from contextlib import closing

import pytest

from streamkpi import ConfigError, MonitorReader
from streamkpi.api.fleet.fleet import Fleet
from streamkpi.config.loading import monitor_config
from support.commands import running, streamkpi, streamkpi_json, wait_until
from support.records import as_jsonl, predictions
from support.stores import stored_count

FLOOR = 'alerts = [{name = "floor", metric = "accuracy", below = 0.99}]'


def write(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.toml").write_text(text)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "log.jsonl").write_text(as_jsonl(predictions(300)))
    extends = 'extends = "_common.toml"\n'
    write(tmp_path, _common='predictions.source = "log.jsonl"', a=extends, b=extends + FLOOR)
    return tmp_path


def test_tables_merge_and_paths_are_from_their_own_file(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    write(
        shared,
        _base='window = "1d"\nsegments = ["x"]\nname = "no"\nstate = "no.db"\n'
        'kafka.options.ssl_cafile = "ca.pem"\nfields.y_true = "label"',
        _team='extends = "_base.toml"\n[predictions]\nsource = "log.csv"\nwhere = {a = 1, b = 2}',
    )
    write(
        tmp_path,
        m='extends = "shared/_team.toml"\nsegments = ["y"]\nfields.y_score = "p"\n'
        "predictions.where.b = 3",
    )
    config = monitor_config(tmp_path / "m.toml")
    assert (config.name, config.state, config.window) == ("m", str(tmp_path / "m.db"), "1d")
    assert (config.segments, config.predictions.where) == (["y"], {"a": 1, "b": 3})
    assert (config.fields.y_true, config.fields.y_score) == ("label", "p")
    assert config.predictions.source == str(shared / "log.csv")
    assert config.kafka.options == {"ssl_cafile": str(shared / "ca.pem")}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m": 'extends = "n.toml"', "n": 'extends = "m.toml"'}, "leads back to this file"),
        ({"m": 'extends = "none.toml"'}, "m.toml: cannot read .*none.toml"),
        ({"m": 'extends = ["n.toml"]'}, "extends: give the path of one"),
        ({"m": 'extends = "n.toml"', "n": "window ="}, "n.toml: Invalid value"),
    ],
)
def test_a_wrong_extends(tmp_path, files, message):
    write(tmp_path, **files)
    with pytest.raises(ConfigError, match=message):
        monitor_config(tmp_path / "m.toml")


def test_an_existing_store_joins_a_fleet_as_it_is(folder):
    streamkpi("run", folder / "a.toml", "--until-end")
    done = streamkpi("run", folder, "--until-end")
    assert [stored_count(folder / f"{name}.toml") for name in "ab"] == [300, 300]
    assert "[b] The alert 'floor' is firing" in done.stderr
    streamkpi("run", folder / "a.toml", folder / "b.toml", "--until-end")
    assert stored_count(folder / "b.toml") == 300


def test_validate_names_every_fault_and_touches_nothing(folder):
    streamkpi("run", folder / "a.toml", "--until-end")
    write(folder, k='predictions.source = "kafka://127.0.0.1:1/t"')
    lines = streamkpi("validate", folder).stdout.splitlines()
    assert [line.split(", and ")[1] for line in lines] == [
        "fits its store.",
        *["has no store yet."] * 2,
    ]
    assert not (folder / "b.db").exists()
    write(folder, a='extends = "_common.toml"\nwindow = "2h"', k="windw = 1", d='name = "b"')
    errors = streamkpi("validate", folder, status=2).stderr
    for fault in (
        "a.toml: window is '2h'",
        "k.toml: ",
        "d.toml: predictions.source",
        "same name, 'b'",
    ):
        assert fault in errors


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ("serve.port = 0", "serve.port = 1", "the [serve] of 'b' differs from that of 'a'"),
        ('state = "b.db"', "", "have the same state"),
        ('predictions.source = "-"', 'predictions.source = "-"', "cannot both read standard input"),
    ],
)
def test_models_that_do_not_fit_together(folder, a, b, message):
    write(folder, **{x: f'extends = "_common.toml"\n{text}' for x, text in (("a", a), ("b", b))})
    assert message in streamkpi("run", folder, "--until-end", status=2).stderr
    assert not list(folder.glob("*.db"))


def test_one_fault_fails_the_run_but_not_the_others(folder):
    (folder / "a.db").write_bytes(b"not a store" * 1000)
    errors = streamkpi("run", folder, "--until-end", status=1).stderr
    assert "a has stopped: " in errors
    assert stored_count(folder / "b.toml") == 300


def test_a_reload_starts_restarts_and_stops_models(folder, caplog):
    with closing(Fleet([folder], lambda: None)) as fleet, caplog.at_level(logging.INFO):
        wait_until(
            lambda: stored_count(folder / "a.toml") == stored_count(folder / "b.toml") == 300
        )
        wait_until(lambda: MonitorReader(folder / "b.toml").query().to_dict()["alerts"])
        untouched = fleet.models["a"]
        write(folder, c='extends = "_common.toml"', b='extends = "_common.toml"')
        fleet.reload()
        assert ("Reloaded: started c; restarted b" in caplog.text, fleet.models["a"]) == (
            True,
            untouched,
        )
        (folder / "a.toml").rename(folder / "_a.toml")
        fleet.reload()
        with (folder / "log.jsonl").open("a") as file:
            file.write(as_jsonl(predictions(310)[300:]))
        wait_until(
            lambda: stored_count(folder / "b.toml") == stored_count(folder / "c.toml") == 310
        )
    (folder / "_a.toml").rename(folder / "a.toml")
    assert stored_count(folder / "a.toml") == 300
    assert MonitorReader(folder / "b.toml").query().to_dict()["alerts"][0]["closed_by"]


@pytest.mark.parametrize(
    "wrong",
    ["window =", "windw = 1", 'window = "2h"', 'reference.source = "_common.toml"', 'name = "a"'],
)
def test_a_wrong_configuration_leaves_the_running_one_in_force(folder, caplog, wrong):
    with closing(Fleet([folder], lambda: None)) as fleet:
        wait_until(lambda: stored_count(folder / "b.toml") == 300)
        right = (folder / "b.toml").read_text()
        write(folder, b=f"{right}\n{wrong}", c='extends = "_common.toml"')
        fleet.reload()
        assert "the running configuration stays" in caplog.text
        assert (list(fleet.models), fleet.failures) == (["a", "b"], {})
        write(folder, b=right)
        with (folder / "log.jsonl").open("a") as file:
            file.write(as_jsonl(predictions(310)[300:]))
        wait_until(lambda: stored_count(folder / "b.toml") == 310)


def test_sighup_reloads_one_file_too(folder):
    with running(toml := folder / "a.toml") as process:
        wait_until(lambda: stored_count(toml) == 300)
        toml.write_text((folder / "b.toml").read_text())
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: "restarted a" in toml.with_suffix(".log").read_text())
        with (folder / "log.jsonl").open("a") as file:
            file.write(as_jsonl(predictions(600)[300:]))
        wait_until(lambda: streamkpi_json("query", toml)["alerts"])
        process.terminate()
        assert process.wait() == 0


def test_validate_sees_fields_that_a_store_has_in_another_order(folder):
    write(folder, a='extends = "_common.toml"\nsegments = [["country", "y_true"]]')
    streamkpi("run", folder, "--until-end")
    write(folder, a='extends = "_common.toml"\nsegments = [["y_true", "country"]]')
    assert "write its fields in that order" in streamkpi("validate", folder, status=2).stderr


@pytest.mark.parametrize(
    "wrong", ['state = "no/b.db"', 'state = "."', 'reference.source = "_common.toml"']
)
def test_validate_refuses_what_run_would(folder, wrong):
    write(folder, b=f'extends = "_common.toml"\n{wrong}')
    assert "b.toml: " in streamkpi("validate", folder, status=2).stderr


def test_a_port_that_is_taken_refuses_the_whole_reload(folder, caplog):
    with (
        closing(Fleet([folder], lambda: None)) as fleet,
        socket.create_server(("127.0.0.1", 0)) as taken,
    ):
        untouched = dict(fleet.models)
        write(
            folder,
            a=f'extends = "_common.toml"\nthreshold = 0.1\nserve.port = {taken.getsockname()[1]}',
        )
        fleet.reload()
        assert ("cannot listen" in caplog.text, fleet.models) == (True, untouched)
