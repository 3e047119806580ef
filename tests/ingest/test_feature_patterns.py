"""A pattern in `features` gives what naming its fields does, from every kind of source."""

import json

import pyarrow as pa
import pytest

from streamkpi import ConfigError, Monitor, report
from streamkpi.config.patterns import in_natural_order, is_pattern, matches
from support.alerts import hours, stream, with_features
from support.compare import assert_close

LOG = with_features(stream(12), 3).assign(f10="a")
LOG.loc[hours(LOG) >= 8, "f1"] = None
NAMES = ["f0", "f1", "f2", "f10"]
RECORDS = [{key: x for key, x in row.items() if x == x} for row in LOG.to_dict("records")]


def drift(source, features, **keys):
    return report(source, task="binary", window="1h", features=features, **keys).to_dict()["drift"]


def as_file(folder, kind):
    path = folder / f"log.{kind}"
    if kind == "jsonl":
        path.write_text("\n".join(map(json.dumps, RECORDS)))
    else:
        getattr(LOG, f"to_{kind}")(path, index=False)
    return path


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl", "frame", "records"])
@pytest.mark.parametrize("pattern", ["f*", "*"])
def test_it_matches_in_order_and_never_a_field_with_another_role(kind, pattern, tmp_path):
    source = (
        {"frame": LOG, "records": RECORDS}[kind]
        if kind in ("frame", "records")
        else as_file(tmp_path, kind)
    )
    assert_close(drift(source, [pattern], segments=["country"]), drift(LOG, NAMES))


@pytest.mark.parametrize("is_file", [True, False])
def test_the_keys_of_a_nested_object(is_file, tmp_path):
    records = [
        row | {"in": {x: row[x] for x in NAMES if x in row} | {"list": [1]}} for row in RECORDS
    ]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    found = drift(path if is_file else records, ["in.*"])
    assert_close(
        [row | {"field": row["field"].removeprefix("in.")} for row in found], drift(LOG, NAMES)
    )


def test_pushed_records_keep_their_features_through_the_join():
    def explained(features):
        with Monitor(features=features, labels={"wait": "1d"}) as monitor:
            for row in RECORDS:
                monitor.update({key: x for key, x in row.items() if key != "y_true"})
            for row in RECORDS:
                is_broken = row["id"] >= 800 and row["f2"] > 0.5
                monitor.add_label({"id": row["id"], "y_true": row["y_true"] ^ is_broken})
            return monitor.explain("3h").to_dict()

    found = explained(["f*"])
    assert found["causes"][0]["field"] == "f2"
    assert_close(found, explained(NAMES), 1e-9)


def test_an_exact_name_wins():
    log = LOG.rename(columns={"f0": "f?"})
    assert [row["field"] for row in drift(log, ["f?"])] == ["prediction", "f?"]


def test_a_pattern_that_matches_nothing_is_named():
    with pytest.raises(ConfigError, match=r"g\*"):
        drift(LOG, ["g*"])
    with pytest.raises(ConfigError, match="categorical: 'store' is not a feature"):
        drift(LOG, ["f*"], categorical=["store"])


def test_only_stars_and_question_marks_outside_brackets_are_special():
    assert not is_pattern("rows[*].score")
    assert [matches("f?.(x)*", name) for name in ("f1.(x)y", "f1a(x)", "f12.(x)")] == [1, 0, 0]
    assert in_natural_order(["f10", "f2", "e"]) == ["e", "f2", "f10"]


@pytest.mark.parametrize("kind", ["dicts", "map", "struct"])
def test_the_keys_of_a_column_of_mappings(kind):
    numbers = [{name: row[name] for name in NAMES[:3] if name in row} for row in RECORDS]
    table = LOG.drop(columns=NAMES).assign(x=numbers)
    if kind != "dicts":
        column = pa.array(numbers, pa.map_(pa.string(), pa.float64()) if kind == "map" else None)
        table = pa.table(table.drop(columns="x")).append_column("x", column)
    found = [row | {"field": row["field"].removeprefix("x.")} for row in drift(table, ["x.*"])]
    assert_close(found, drift(LOG, NAMES[:3]))
