"""A batch holds Arrow arrays wherever they are exact, and never changes a value."""

import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import report
from streamkpi.ingest.columns import FEWEST_CONVERTED, as_values, take_rows, value_at
from streamkpi.ingest.paths import Several
from streamkpi.ingest.source import Batch

AWKWARD = [
    *(None, True, False, 1, 1.0, -0.0, float("nan"), "1", "", "\0", "\ud800", b"1"),
    *(2**53 + 1, 2**63, -(2**63), 10**400, Decimal("1.0"), date(2024, 3, 1), object()),
    *(np.float64(1), np.int8(1), np.str_("1"), np.zeros(2), {"a": 1}, [1], {1}, Several([1])),
]


def column_of(values):
    return Batch(size=len(values), columns={"x": values}).column("x")


def exactly(values):
    return [(type(value), repr(value)) for value in values]


@given(
    st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=3),
    st.sampled_from([1, FEWEST_CONVERTED]),
)
def test_a_column_gives_back_each_value_with_its_type(values, repeats):
    values = values * repeats
    column = column_of(values)
    assert exactly(as_values(column)) == exactly(values)
    assert exactly([value_at(column, len(values) - 1)]) == exactly(values[-1:])
    assert exactly(as_values(take_rows(column, np.arange(len(values))[::-1]))) == exactly(
        values[::-1]
    )


@pytest.mark.parametrize(
    ("values", "arrow_type"),
    [
        (["a", None], pa.large_string()),
        ([0.5, None], pa.float64()),
        ([1, None], pa.int64()),
        ([True, None], pa.bool_()),
        ([None], pa.null()),
        (pa.array(["a"], pa.string_view()), pa.large_string()),
        (pa.array(["a", None]).dictionary_encode(), pa.string()),
    ],
)
def test_a_column_of_one_plain_type_is_a_plain_arrow_array(values, arrow_type):
    values = values * FEWEST_CONVERTED if isinstance(values, list) else values
    assert column_of(values).type == arrow_type


def test_a_large_batch_of_records_does_not_import_pandas():
    script = f"""
import sys, streamkpi
records = [dict(y_true=1, y_score=0.9, country="DE")] * {2 * FEWEST_CONVERTED}
assert streamkpi.report(records, segments=["country"]).to_dict()["metrics"]["count"] == len(records)
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("as_source", "other"), [(list, "b"), (pa.Table.from_pylist, "(missing)")])
def test_only_records_fall_back_from_a_key_to_the_path_of_that_name(as_source, other):
    row = {"y_true": 1, "y_score": 0.9, "m": '["b", "c"]'}
    source = as_source([row | {"m[0]": "a"}, row | {"m[0]": None}])
    result = report(source, segments=["m[0]", "m[1]"]).to_dict()
    segments = [row["segment"] for row in result["segments"]]
    assert {each["m[0]"] for each in segments if "m[0]" in each} == {"a", other}


def test_pandas_periods_are_read_as_their_text():
    month = pd.PeriodIndex(["2024-03", None], freq="M")
    frame = pd.DataFrame({"y_true": 1, "y_score": 0.9, "month": month})
    for table in (frame, frame.set_index("month")):
        segments = report(table, segments=["month"]).to_dict()["segments"]
        assert {row["segment"]["month"] for row in segments} == {"2024-03", "(missing)"}
