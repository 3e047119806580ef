"""A number or a name is never rewritten into another."""

from contextlib import closing
from unicodedata import normalize

import pytest

from streamkpi import BinaryMetrics, Monitor, MulticlassMetrics, report
from streamkpi.config.validation import make_config
from streamkpi.connectors.files import FileSource
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.source import ReadRequest
from streamkpi.ingest.validation.features import FeatureReader
from support.commands import streamkpi_json
from support.files import written

CAFE, APART = "café", normalize("NFD", "café")


def feature_values(path, **keys):
    config = make_config({"window": "1h", "features": ["a", "b"], **keys})
    with closing(decoded(FileSource(path), ReadRequest(config, {}))) as batches:
        batch = next(each for each in batches if each and each.size)
    return [
        each.categories.names
        if each.categories and each.categories.is_filled.all()
        else each.numbers.tolist()
        for each in FeatureReader(config).read(batch).values()
    ]


@pytest.mark.parametrize("mark", [";", "\t", ","])
@pytest.mark.parametrize("output", ["y_pred,1", 'y_score,"0,9"'])
def test_a_file_has_one_decimal_mark(tmp_path, mark, output):
    name, _, value = output.partition(",")
    rows = [
        ["y_true", name, "a", "b"],
        *(["1", value, a, '"2,500"'] for a in ('"0,750"', '"1,250"')),
    ]
    path = written(tmp_path, "".join(mark.join(row) + "\n" for row in rows))
    assert feature_values(path) == [[0.75, 1.25], [2.5, 2.5]]


def test_a_column_has_one_mark_whatever_the_scores_have(tmp_path):
    path = written(tmp_path, "y_true;y_score;a;b\n1;0.9;0,750;1\n1;0.9;1,250;2\n")
    assert feature_values(path) == [[0.75, 1.25], [1, 2]]


def test_a_feature_in_doubt_stays_text_and_costs_no_record(tmp_path, caplog):
    path = written(tmp_path, "y_true;y_pred;a;b\n1;1;1,250;1\n1;1;2,250;2\n")
    assert feature_values(path) == [["1,250", "2,250"], [1, 2]]
    assert "a is '1,250', and nothing tells the decimal mark" in caplog.text
    assert report(path, features=["a"]).to_dict()["metrics"]["count"] == 2


def test_a_list_in_a_feature_does_not_turn_points_into_thousands(tmp_path):
    path = written(tmp_path, "y_true\ty_pred\ta\n" + "1.234\t0\t1,5\n" * 50)
    assert report(path, task="regression", features=["a"]).to_dict()["metrics"][
        "mae"
    ] == pytest.approx(1.234)


def test_codes_keep_their_zeros(tmp_path):
    path = written(tmp_path, "y_true,y_pred,a,b\n1,1,5.1,07\n1,1,5.10,7\n1,1,5.1,7.0\n")
    assert feature_values(path, categorical=["a", "b"]) == [["5.1", "5.10"], ["07", "7"]]


@pytest.mark.parametrize("decimal", [None, "."])
@pytest.mark.parametrize("mark", ",;")
def test_a_class_may_have_a_comma(tmp_path, mark, decimal):
    text = 'y_true|y_pred\n"1,0"|1\n1|1\n"2,0"|"2,0"\n'.replace("|", mark)
    result = report(written(tmp_path, text), task="multiclass", decimal=decimal).to_dict()
    assert list(result["classes"]) == ["1", "1,0", "2,0"]


@pytest.mark.parametrize("name", ["app", "version"])
@pytest.mark.parametrize("first", [0, 2500], ids=["in the sample", "after it"])
def test_a_tree_blames_the_release_5_10(tmp_path, name, first):
    rows = ["1,1,5.1", "0,0,5.9"] * (first // 2) + ["1,1,5.1", "0,0,5.9", "0,1,5.10"] * 100
    path = written(tmp_path, "\n".join([f"y_true,y_pred,{name}", *rows]))
    (hotspot,) = streamkpi_json("tree", path, "--errors")["hotspots"]
    assert hotspot["conditions"] == [{"field": name, "test": "=", "value": "5.10"}]


def test_an_accent_is_one_thing_however_it_is_encoded():
    records = [
        {"y_true": x, "y_pred": y, APART: x, "shop": y}
        for x in (CAFE, APART)
        for y in (CAFE, APART)
    ]
    keys = {"task": "multiclass", "segments": ["shop"], "predictions": {"where": {APART: APART}}}
    with Monitor(**keys) as monitor:
        monitor.consume(records)
    result = monitor.query(where={"shop": APART}).to_dict()
    assert (list(result["classes"]), result["metrics"]["count"]) == ([CAFE], 4)
    metrics = MulticlassMetrics()
    metrics.update(APART, y_score={CAFE: 0.9, "tea": 0.1})
    assert metrics.get("accuracy") == 1


def test_a_columns_name_may_have_either_form(tmp_path):
    path = written(tmp_path, f"y_true,y_pred,{APART}\n1,1,a\n")
    assert report(path, segments=[CAFE]).to_dict()["segments"][0]["segment"] == {CAFE: "a"}


def test_positive_is_in_any_form_and_case(tmp_path):
    metrics = BinaryMetrics(positive=APART.title())
    metrics.update_many([CAFE, APART.upper(), "cafe"], y_pred=[CAFE] * 3)
    assert metrics.get("precision") == pytest.approx(2 / 3)
    for positive in (CAFE, APART.upper()):
        Monitor(state=tmp_path / "s.db", positive=positive).close()


def test_ids_are_compared_as_they_are():
    made = [{"id": f" {each}", "y_score": 0.9} for each in (CAFE, APART)]
    result = report(made, labels=[{"id": APART, "y_true": 1}]).to_dict()
    assert (result["metrics"]["count"], result["coverage"]) == (1, 0.5)
