"""Custom metrics' expressions: what they mean, against pandas, and what is refused."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import ConfigError, report
from streamkpi.config.validation import make_config
from support.compare import assert_close

NAMES = ["a", "b.c", "y_true", "y_score", "y_pred"]
BINARY = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "min": np.minimum,
    "max": np.maximum, "<": np.less, "<=": np.less_equal, ">": np.greater,
    ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal,
}  # fmt: skip

trees = st.recursive(
    st.sampled_from([*NAMES, 0, 1, 2.5]),
    lambda inner: (
        st.tuples(st.sampled_from(list(BINARY)), inner, inner)
        | st.tuples(st.sampled_from(["abs", "-"]), inner)
    ),
    max_leaves=6,
)
numbers = st.sampled_from([None, -3, 0, 0.5, 1, 8])
records = st.lists(
    st.fixed_dictionaries(
        {
            "timestamp": st.sampled_from([1_700_000_000, 1_700_010_000]),
            "shop": st.sampled_from("xy"),
            "y_true": st.sampled_from([0, 1, 1, None]),
            "y_score": st.sampled_from([0, 0.25, 0.375, 0.75]),
            "w": st.sampled_from([0, 0.5, 1, 3]),
            "a": numbers,
            "b": st.fixed_dictionaries({"c": numbers}),
        }
    ),
    min_size=1,
    max_size=20,
)


def written(tree):
    if not isinstance(tree, tuple):
        return str(tree)
    name, *arguments = tree[0], *map(written, tree[1:])
    if name.isalpha() or len(arguments) == 1:
        return f"{name}({', '.join(arguments)})"
    return f"({f' {name} '.join(arguments)})"


def by_pandas(tree, frame):
    if not isinstance(tree, tuple):
        return frame[tree].astype(float) if tree in NAMES else pd.Series(float(tree), frame.index)
    arguments = [by_pandas(each, frame) for each in tree[1:]]
    function = BINARY[tree[0]] if tree[2:] else {"abs": np.abs, "-": np.negative}[tree[0]]
    with np.errstate(all="ignore"):
        result = function(*arguments).astype(float)
    return result.where(np.isfinite(result) & pd.concat(arguments, axis=1).notna().all(axis=1))


@given(tree=trees, rows=records, is_weighted=st.booleans())
def test_sums_and_means_equal_pandas_whole_by_window_and_by_segment(tree, rows, is_weighted):
    text, frame = written(tree), pd.json_normalize(rows)
    result = report(
        rows,
        task="binary",
        threshold=0.375,
        window="1h",
        segments=["shop"],
        fields={"y_true": "y_true", "y_score": "y_score", "weight": "w" * is_weighted, "id": ""},
        metrics=[{"name": "total", "sum": text}, {"name": "usual", "mean": text}],
    ).to_dict()
    frame["y_pred"], frame["w"] = frame.y_score >= 0.375, frame.w if is_weighted else 1
    frame["value"] = by_pandas(tree, frame)

    def expected(own):
        own = own[own.y_true.notna()] if "y_true" in text else own
        kept = own[own.value.notna()]
        total, weight = float((kept.value * kept.w).sum()), kept.w.sum()
        mean = total / weight if weight else None
        return [total if len(kept) else None, mean, len(kept), len(own) - len(kept), 0]

    def found(row):
        counts = (row["custom"]["total"][key] for key in ("count", "left_out", "uncovered"))
        return [row["metrics"]["total"], row["metrics"]["usual"], *counts]

    assert_close(found(result), expected(frame), 1e-9)
    for key, field in (("windows", "timestamp"), ("segments", "shop")):
        groups = [expected(own) for _, own in frame.groupby(field)]
        assert_close(list(map(found, result[key])), groups, 1e-9)


def value_of(expression, rows, task="binary", **keys):
    metrics = [{"name": "m", "sum": expression}]
    keys |= {"task": task} if task else {}
    return report(rows, metrics=metrics, **keys).to_dict()["metrics"]["m"]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * a - 8 / 4 / 2", 6),
        ("-a ** 2 + 2 ** -1 + 2 ** 3 ** 2", 503.5),
        ("a - 1 - 1 == 1", 1),
        ("(0 < a < 5) + 2 * (5 > a > 4)", 1),
        ("min(a, 9, 1_000) + max(-1e1, .5)", 3.5),
        ('`net amount` * items[1].price * cart["n.o"]', 84),
        ("(country == 'DE') + 2 * (\"FR\" != country) + 4 * (country == 'de')", 3),
        ("vip + (vip == true) + größe", 4),
        ("(1 / (a - 3)) > 0", None),
        ("(-a) ** 0.5", None),
        ("country", None),
    ],
)
def test_what_an_expression_means(expression, value):
    row = {"y_true": 1, "y_score": 0.2, "a": 3, "net amount": "7", "country": "DE", "vip": True}
    row |= {"items": [{"price": 1}, {"price": 6}], "cart": {"n.o": 2}, "größe": 2}
    assert value_of(expression, [row]) == value


def test_binary_roles_are_0_or_1_and_a_records_own_decision_wins():
    rows = [
        {"y_true": "fraud", "y_score": 0.9, "y_pred": "ok", "a": 1},
        {"y_true": "fraud", "y_score": 0.2, "a": 2},
        {"y_true": "fraud", "y_pred": "fraud", "a": 4},
        {"y_true": "ok", "y_score": 0.1, "a": 8},
    ]
    assert value_of("a * y_true * (1 - y_pred)", rows, positive="fraud") == 3
    assert value_of("a * (y_score > 0)", rows, positive="fraud") == 11


def test_the_roles_of_other_tasks():
    rows = [{"y_true": 5, "y_pred": 2, "a": 10}, {"y_true": 1, "y_pred": 2, "a": 1}]
    assert value_of("a * max(y_true - y_pred, 0)", rows, "regression") == 30
    assert value_of("abs(y_true - y_pred)", rows, "multiclass") == 4
    rows = [
        {"y_true": "cat", "y_score": {"dog": 0.7, "cat": 0.3}, "a": 1},
        {"y_true": "dog", "y_score": {"dog": 0.6, "cat": 0.4}, "a": 2},
        {"y_true": "cat", "y_pred": "cat", "a": 4},
    ]
    assert value_of("a * (y_true != y_pred)", rows, "multiclass") == 1
    assert value_of("a * (y_pred == 'dog')", rows, "multiclass") == 3
    assert value_of("a * (y_true == 'cat')", rows, None) == 5  # the task is worked out
    assert value_of("a", [{"y_true": ["x"], "y_pred": [], "a": 2}], "multilabel") == 2


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("", "give an expression"),
        ("amount *", "at character 9 of 'amount *', expected a number, a field or (, got the end"),
        ("a * (b + 1", "at character 5 of 'a * (b + 1', this ( is never closed"),
        ("y_true = 1", "at character 8 of 'y_true = 1', expected an operator, got '=': write =="),
        ("a > 0 and b", "multiply the conditions"),
        ("net amount", "`backticks`"),
        ("mix(a, b)", "'mix' is not a function: did you mean"),
        ("abs(a, b)", "abs takes one value"),
        ("min(a)", "min takes two values or more"),
        ("'a' * 2", "text can only be compared"),
        ("a < 'b'", "text can only be compared"),
        ("1e999", "too large"),
        ("__import__('os').getcwd()", "'__import__' is not a function"),
        ("a.b()", "'a.b' is not a function"),
        ("[x for x in a]", "at character 1"),
        ("(" * 100 + "a" + ")" * 100, "nested too deeply"),
        ("a" + " + a" * 5000, "too long"),
        ("y_true == 'fraud'", "y_true is 1 for the positive class"),
        ("rows[*].a", "would split each record"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_expression_is_refused_with_its_place(expression, message):
    metrics = [{"name": "fine", "sum": "a"}, {"name": "m", "mean": expression}]
    with pytest.raises(ConfigError, match=rf"^metrics\[1\]\.mean: .*{re.escape(message)}"):
        make_config({"metrics": metrics})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metrics": [{"name": "m"}]}, "metrics[0]: give exactly one of sum and mean"),
        ({"metrics": [{"name": "m", "sum": "a", "mean": "a"}]}, "exactly one of"),
        ({"metrics": {"name": "m", "sum": "a"}}, "as [[metrics]] does"),
        ({"metrics": [{"name": "m n", "sum": "a"}]}, "metrics[0].name: give a letter"),
        ({"metrics": [{"name": "f1", "sum": "a"}]}, "metrics[0].name: 'f1' is taken"),
        ({"metrics": [{"name": "coverage", "sum": "a"}]}, "is taken"),
        ({"metrics": [{"name": "m", "sum": "a"}] * 2}, "metrics[1].name: give each"),
        ({"metrics": [{"name": "m", "sum": "a", "better": "low"}]}, "did you mean 'lower'"),
        ({"task": "regression", "metrics": [{"name": "m", "sum": "y_score"}]}, "has no y_score"),
        ({"task": "multilabel", "metrics": [{"name": "m", "sum": "y_true"}]}, "not a single value"),
    ],
)
def test_a_wrong_definition_is_refused(keys, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        make_config(keys)


@given(st.text("ay_1.e()+-*/<=!,'`[] \n", max_size=12))
def test_any_text_is_refused_or_evaluated(text):
    try:
        value = value_of(text, [{"y_true": 1, "y_score": 0.5, "a": 2}])
    except ConfigError as error:
        value = str(error)
    assert isinstance(value, float | None) or re.search(r"^metrics\[0\]\.sum|custom metric", value)


def test_chains_inside_chains_cannot_double_without_end():
    with pytest.raises(ConfigError, match="the middle of this chain of comparisons is too long"):
        make_config({"metrics": [{"name": "m", "sum": "0 < (" * 25 + "a" + ") < 2" * 25}]})
