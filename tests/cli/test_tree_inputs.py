"""`tree` and `splits` on a monitor's sample, and on files whose labels come apart."""

import pytest

from support.analyses import paired
from support.commands import streamkpi, streamkpi_json

LOG = paired(0, {"c0": "v2", "c2": "v5"}, rate=0.95)
IS_WRONG = LOG.y_true != (LOG.y_score >= 0.5)


@pytest.fixture(scope="module")
def toml(tmp_path_factory):
    LOG.to_csv((folder := tmp_path_factory.mktemp("sample")) / "log.csv", index=False)
    (path := folder / "m.toml").write_text(
        'segments = ["c0", "c1", "c2"]\nfeatures = ["c3"]\npredictions.source = "log.csv"'
    )
    streamkpi("run", path, "--until-end")
    return path


def test_a_monitors_sample_stands_for_its_events(toml):
    splits = streamkpi_json("splits", toml, "--errors", "--since", "24h")
    assert splits["count"] <= 24 * 200
    assert splits["classes"]["wrong"] == pytest.approx(IS_WRONG[20_000:].sum(), rel=0.02)
    assert sum(splits["classes"].values()) == pytest.approx(20_000, rel=0.05)
    assert {each["field"] for each in splits["splits"][:2]} == {"c0", "c2"}
    tree = streamkpi_json("tree", toml, "--folds", "3")
    assert (tree["leaves"], tree["tree"]["weight"]) == (15, pytest.approx(20_000, rel=0.05))
    spot = tree["hotspots"][0]
    assert {(x["field"], x["value"]) for x in spot["conditions"]} == {("c0", "v2"), ("c2", "v5")}
    assert spot["elsewhere"] == pytest.approx(0.1, abs=0.01)
    assert streamkpi_json("tree", toml, "--since", "48h", "--until", "24h")["hotspots"] == []
    assert streamkpi_json("tree", toml, "--where", "c0=v2")["tree"]["field"] == "c2"
    assert len(streamkpi_json("splits", toml, "--target", "c3")["classes"]) == 8


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--y-true", "x"], "--y-true: applies to files"),
        (["--ignore", "c9"], "--ignore"),
        (["--tolerance", "1"], "applies to regression"),
    ],
)
def test_flags_that_do_not_fit_a_monitor(toml, flags, message):
    assert message in streamkpi("tree", toml, *flags, status=2).stderr


@pytest.mark.parametrize("command", ["splits", "tree"])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_labels_in_a_second_file_give_the_figures_of_one_file(tmp_path, command, task):
    log = LOG[18_000:24_000]
    if task == "regression":
        log = log.assign(y_true=log.y_true * 2.5).rename(columns={"y_score": "y_pred"})
    known = log[log.index % 10 > 0]
    known.to_csv(tmp_path / "both.csv", index=False)
    log.loc[[*log.index, *log.index[:50]]].drop(columns="y_true").to_csv(
        tmp_path / "p.csv", index=False
    )
    labels = known[["id", "timestamp", "y_true"]]
    outdated = labels[::7].assign(timestamp=labels.timestamp - 60, y_true=1)
    text = labels.to_csv(index=False) + outdated.to_csv(index=False, header=False)
    (tmp_path / "l.csv").write_text(text)
    flags = ["--errors", "--task", task]
    whole = streamkpi_json(command, tmp_path / "both.csv", *flags)
    apart = streamkpi_json(command, tmp_path / "p.csv", "--labels", tmp_path / "l.csv", *flags)
    assert apart.pop("events")["unlabelled"] == 600 + 5
    assert {**apart, "notes": []} == {x: [] if x == "notes" else whole[x] for x in apart}


@pytest.mark.parametrize(("order", "wrong"), [("DMY", 20), ("MDY", 10)])
def test_the_order_of_dates_decides_which_label_is_the_latest(tmp_path, order, wrong):
    rows = "".join(f"{at},{int(at < 10)},{'ab'[at % 2]},01/01/2024\n" for at in range(30))
    (tmp_path / "p.csv").write_text("id,y_pred,shop,day\n" + rows)
    rows = "".join(f"{at},1,01/02/2024\n{at},0,02/01/2024\n" for at in range(30))
    (tmp_path / "l.csv").write_text("id,y_true,day\n" + rows)
    flags = "--labels", tmp_path / "l.csv", "--errors", "--timestamp", "day", "--date-order", order
    assert streamkpi_json("splits", tmp_path / "p.csv", *flags)["classes"]["wrong"] == wrong
