"""Files that look like another kind, and must not be read as that."""

import pyarrow as pa
import pytest

from streamkpi import ConfigError, report
from support.files import written


def metrics_of(source, **keys):
    return report(source, **keys).to_dict()["metrics"]


@pytest.mark.parametrize(
    "text",
    [
        'y_true,y_score,t\n1,0.9,"{\\"a\\":1,\\"b\\":2}"\n0,0.1,"C:\\"\n',
        '"y_true" "y_score" "a,b"\n"1" 1 0.9 "a \\"b\\" c"\n"2" 0 0.1 "x"\n',
    ],
)
def test_quotes_as_r_and_spark_escape_them(tmp_path, text):
    metrics = metrics_of(written(tmp_path, text))
    assert (metrics["count"], metrics["brier"]) == (2, pytest.approx(0.01))


def test_a_surplus_cell_does_not_make_row_names_of_a_number(tmp_path):
    rows = "".join(f"{at}.5,{at + 1}.5,2000,Austin, TX\n" for at in range(5))
    result = report(written(tmp_path, f"y_true,y_pred,area,city\n{rows}"), task="regression")
    assert result.to_dict()["events"]["rejected"] == 5


def test_a_version_has_no_say_in_the_decimal_mark(tmp_path):
    path = written(tmp_path, "y_true;y_pred;version\n" + "1,250;1,500;2.1\n" * 3)
    with pytest.raises(ConfigError, match="Set decimal"):
        report(path, task="regression", features=["version"])


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        ("y_true,y_score,g\n1,0.9,Zürich\n".encode("utf-8-sig"), "cp1252"),
        ("y_true,y_score,g\n1,0.9,Zürich\n\x1a".encode("cp1252"), None),
    ],
)
def test_a_byte_order_mark_and_an_end_mark(tmp_path, data, encoding):
    where = {"where": {"g": "Zürich"}}
    assert metrics_of(written(tmp_path, data), encoding=encoding, predictions=where)["count"] == 1


def test_a_folder_is_not_inferred_to_hold_the_label(tmp_path):
    (folder := tmp_path / "label=v2").mkdir()
    assert metrics_of(written(folder, "target,score\n1,0.9\n0,0.2\n"))["accuracy"] == 1


def test_a_workbooks_numbers_keep_their_value(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in (["y_true", "y_pred"], ["1,5", 1.125], ["2,5", 2.125]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert metrics_of(tmp_path / "a.xlsx", task="regression", decimal=",")["mae"] == 0.375


def test_equal_appends_to_a_delta_table_both_count(tmp_path):
    write = pytest.importorskip("deltalake").write_deltalake
    table = pa.table({"y_true": [1, 0] * 50, "y_score": [at / 100 for at in range(100)]})
    for _ in range(2):
        write(tmp_path, table, mode="append")
    assert metrics_of(tmp_path)["count"] == 200
