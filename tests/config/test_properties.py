"""Generated configurations: a valid one keeps its values, and one mistake is refused by name."""

import copy
import json
import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import ConfigError
from streamkpi.config.loading import monitor_config
from streamkpi.config.schema import Config
from streamkpi.config.validation import make_config, with_window

# Without $, which starts a variable in a file, and the * , ? that have a meaning in a field's name.
TEXT = st.text("abcXYZ09 ._-'\"\\`#=[]é日\n", min_size=1, max_size=6).filter(str.strip)
NAMES = st.lists(TEXT, unique=True, max_size=3)
SCALARS = TEXT | st.integers(-9, 9) | st.booleans() | st.floats(-9, 9)
SHARES = st.floats(0, 1)
OPTIONS = st.dictionaries(st.sampled_from(["a", "b.c"]), SCALARS)
WINDOWS = st.sampled_from(["1s", "90s", "15m", "1h", "1h30m"])
SPANS = st.sampled_from(["3h", "1d", "1d12h", "1w"])  # from two windows to less than retention
FORMAT_KEYS = {
    "timezone": st.sampled_from(["UTC", "Europe/Berlin", "+05:30"]),
    "date_order": st.sampled_from(["DMY", "MDY", "YMD"]),
    "decimal": st.sampled_from(".,"),
    "encoding": st.sampled_from(["utf-8", "cp1250", "gbk"]),
}
# Each task's own fields, a metric and a loss.
TASKS = {
    "binary": (["y_score"], "roc_auc", "log_loss"),
    "multiclass": (["y_score", "prior"], "f1_macro", "error"),
    "multilabel": ([], "hamming_loss", "error"),
    "regression": ([], "mae", "absolute_error"),
}
# By key, values that have the right type and are invalid.
INVALID = {
    **dict.fromkeys(["task", "client", "start", "kind", "metric", "drift", "loss", "by"], "nope"),
    **dict.fromkeys(FORMAT_KEYS, "nope"),
    **dict.fromkeys(["window", "retention", "grace", "wait", "interval", "over"], "1 hour"),
    **dict.fromkeys(["for", "baseline", "false_alarm_every", "silence"], "0s"),
    **dict.fromkeys(["threshold", "below", "above"], math.inf),
    **dict.fromkeys(["max_segment_values", "min_count", "tolerance", "port"], -1),
    **dict.fromkeys(["segments", "features"], ("a", "a")),
    **dict.fromkeys(["host", "positive"], ""),
}
FREE_FORM = ("options", "where", "headers")  # tables that take any key


def table(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def rules(task, segments):
    _, metric, loss = TASKS[task]
    common = {"severity": TEXT, "min_count": st.integers(0, 10**6)}
    common |= {"by": st.sampled_from(segments)} if segments else {}
    limits = {"metric": st.just(metric), "below": st.floats(0, 0.5)}
    spans = {"baseline": SPANS, "false_alarm_every": SPANS}
    return st.one_of(
        table(limits, above=st.floats(0.5, 1), over=SPANS, **{"for": WINDOWS}, **common),
        table({"drift": st.just("loss")}, loss=st.just(loss), tolerance=SHARES, **spans, **common),
        table({"silence": WINDOWS}, severity=TEXT),
    )


@st.composite
def configurations(draw):
    task, segments = draw(st.sampled_from(list(TASKS))), draw(NAMES)
    roles = ["id", "timestamp", "y_true", "y_pred", "weight", "challenger", *TASKS[task][0]]
    source = {"source": st.just("kafka://127.0.0.1:1/t"), "where": st.dictionaries(TEXT, SCALARS)}
    target = {"kind": st.sampled_from(["webhook", "slack", "alertmanager"]), "url": TEXT}
    binary_keys = {"threshold": SHARES, "positive": st.sampled_from(["fraud", 2, True])}
    optional = table(
        window=WINDOWS,
        grace=WINDOWS,
        retention=st.sampled_from(["2w", "90d"]),
        max_segment_values=st.integers(1, 10**6),
        features=NAMES,
        fields=table(**dict.fromkeys(roles, TEXT)),
        predictions=table(**source),
        labels=table(wait=SPANS, fields=table(id=TEXT, y_true=TEXT), **source, **FORMAT_KEYS),
        kafka=table(
            client=st.sampled_from(["kafka-python", "confluent-kafka"]),
            start=st.sampled_from(["earliest", "latest"]),
            options=OPTIONS,
            schema_registry=TEXT | table({"url": TEXT}, username=TEXT, password=TEXT),
        ),
        spark=table(interval=WINDOWS, options=OPTIONS),
        notify=st.lists(table(target, headers=st.dictionaries(TEXT, TEXT)), max_size=2),
        serve=table(host=TEXT, port=st.integers(0, 65535), over=SPANS, allowed_hosts=NAMES),
        **FORMAT_KEYS,
        **(binary_keys if task == "binary" else {}),
    )
    alerts = draw(st.lists(rules(task, segments), max_size=3))
    return draw(optional) | {
        "name": draw(TEXT),
        "task": task,
        "state": "/state.db",
        "segments": segments,
        "alerts": [rule | {"name": f"rule {at}"} for at, rule in enumerate(alerts)],
    }


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {as_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    return "inf" if value == math.inf else json.dumps(value)


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    """Functions that read the same keys as keyword arguments, and from a file."""
    file = tmp_path_factory.mktemp("config") / "m.toml"

    def from_file(keys):
        file.write_text("".join(f"{key} = {as_toml(value)}\n" for key, value in keys.items()))
        return monitor_config(file)

    return lambda keys: with_window(make_config(keys)), from_file


def entries(keys, prefix=""):
    """Every key at any depth: its path as messages write it, its table and its name."""
    for key, value in keys.items():
        yield prefix + key, keys, key
        if isinstance(value, dict) and key not in FREE_FORM:
            yield from entries(value, f"{prefix}{key}.")
        elif key in ("alerts", "notify"):
            for at, item in enumerate(value):
                yield from entries(item, f"{key}[{at}].")


def values_by_path(keys):
    values = {path: parent[key] for path, parent, key in entries(keys)}
    return {
        path: repr(value)  # so that 1, 1.0 and True differ
        for path, value in values.items()
        if not any(other.startswith((f"{path}.", f"{path}[")) for other in values)
        and (value != {} or path.endswith(FREE_FORM))
    }


def refusals(readers, keys):
    for read in readers:
        with pytest.raises(ConfigError) as caught:
            read(keys)
        yield str(caught.value).rpartition("m.toml: ")[2]


@given(configurations())
def test_a_valid_configuration_keeps_its_values(readers, keys):
    from_keywords, from_file = (read(keys) for read in readers)
    assert from_keywords == from_file
    assert values_by_path(keys).items() <= values_by_path(msgspec.to_builtins(from_file)).items()
    # The server's process and Spark's executors get it as JSON.
    assert msgspec.json.decode(msgspec.json.encode(from_file), type=Config) == from_file


@given(configurations())
def test_any_misspelt_key_is_refused_with_the_right_spelling(readers, valid):
    for at in range(len(list(entries(valid)))):
        path, parent, key = list(entries(keys := copy.deepcopy(valid)))[at]
        parent[f"{key}x"] = parent.pop(key)
        assert set(refusals(readers, keys)) == {f"unknown key '{path}x': did you mean '{key}'?"}


@given(configurations())
def test_any_wrong_value_is_refused_with_its_key(readers, valid):
    for path, parent, key in list(entries(valid)):
        original = parent[key]
        wrong_type = [[]]  # no key takes a list of lists
        for wrong in [wrong_type, INVALID[key]] if key in INVALID else [wrong_type]:
            parent[key] = wrong
            for message in refusals(readers, valid):
                assert message.startswith((f"{path}: ", f"{path}[0]: ")), (path, wrong)
        parent[key] = original


@given(configurations(), st.binary(min_size=1, max_size=3), st.data())
def test_a_damaged_file_is_read_or_refused_by_its_name(tmp_path_factory, keys, noise, data):
    file = tmp_path_factory.getbasetemp() / "damaged.toml"
    text = "".join(f"{key} = {as_toml(value)}\n" for key, value in keys.items()).encode()
    at = data.draw(st.integers(0, len(text)))
    file.write_bytes(text[:at] + noise + text[at:])
    try:
        is_handled = monitor_config(file).task == keys["task"]
    except ConfigError as error:
        is_handled = str(error).startswith(f"{file}: ")
    assert is_handled
