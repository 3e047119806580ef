"""The compiled JSON scanner, held to msgspec and the Python that follows paths."""

import json
import random
import struct
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import settings

from streamkpi.config.validation import make_config
from streamkpi.connectors.formats.json_records import JsonDecoder
from streamkpi.ingest.columns import as_values
from streamkpi.ingest.decoding import Decoder
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.source import ReadRequest
from streamkpi.ingest.validation.predictions import PredictionValidator
from streamkpi.metrics.inputs.plain import as_plain

NAN = float("nan")
TEXTS = ["", "a", " a", "1", "0.5", "NA", 'é"\\/\b\f\n\r\t\0\x7f\u07ff\u0800', "😀", "x" * 40]
ODD_VALUES = [
    *(None, True, 0, 1, -7, 2**53 + 1, 2**63, 0.25, -0.0, 1e-320, 1.5e300, NAN, -float("inf")),
    *(*TEXTS, "\ud83d", "0.1,0.9", '{"p": 0.5}', "BASE64"),
    *([], {}, [0.5], ["a", "a"], [0, 1, 1], [[0.5, 1]], {"1": 0.5}, {"a": None}, {"p": 1, "b": 0}),
]
NOISE = [*b'{}[],:"\\u0-+.eE 9\t\n\0\xff\xc3\xedtN']


def rows(rng):
    return [{"t": rng.randrange(2), "p": rng.random()} for _ in range(rng.randrange(4))]


def classes(rng, prefix=""):
    return {prefix + name: rng.choice([0.5, rng.random()]) for name in rng.sample("abé", 3)}


def flat(rng):
    return {"y_true": rng.random() < 0.5, "y_score": rng.random(), "é": rng.choice(TEXTS)}


def nested(rng):
    output = {"scores": [rng.random(), rng.random()], rng.choice(["new", "old", "a.b"]): "v"}
    meta = {"time": 1_700_000_000 + rng.randrange(9), "model": rng.choice(["a", "a", "b", 1])}
    return {"meta": meta, "out": output, "t": {"data": 1, "encoding": "CSV"}, "f": rng.random()}


def multiclass(y_score, wrap):
    keys = {"task": "multiclass", "fields": {"y_score": y_score}}
    return keys, lambda rng: {"y_true": rng.choice("ab"), "y_pred": "b", **wrap(rng)}


NESTED = {
    "fields": {"y_true": "t.data", "y_score": "out.scores[-1]", "timestamp": "meta.time"},
    "segments": ["out.new | out.old", "out.a.b", "out.scores.0"],
    "features": ["f"],
}
IN_ROWS = {"y_true": "rows[*].t", "y_score": "rows[*].p", "id": ["id", "@row"]}
CASES = {
    "flat": ({"segments": ["é"], "features": ["y_score", "é"]}, flat),
    "arrays": ({"segments": ["é"]}, lambda rng: [flat(rng) for _ in range(rng.randrange(3))]),
    "nested": (NESTED, nested),
    "filtered": (NESTED | {"predictions": {"where": {"meta.model": "a"}}}, nested),
    "rows": (
        {"fields": IN_ROWS, "predictions": {"where": {"model": 1}}},
        lambda rng: {"id": "abcdefgh", "model": rng.choice([1, "1.0", 2]), "rows": rows(rng)},
    ),
    "rows of rows": (
        {"fields": {"y_true": "in[*][*].t", "y_score": "in[*][*].p | p"}, "segments": ["s[*]"]},
        lambda rng: {"in": [rows(rng), rows(rng)], "s": ["a", "b"], "p": 0.5},
    ),
    "mappings": multiclass("out.p", lambda rng: {"out": {"p": classes(rng)}}),
    "pattern": multiclass("p_*", lambda rng: classes(rng, "p_")),
    "nested pattern": multiclass("out.p_*", lambda rng: {"out": classes(rng, "p_")}),
    "listed": multiclass("b,a,é", classes),
    "sets": (
        {"task": "multilabel", "fields": {"y_pred": "rows[*]"}},
        lambda rng: {"y_true": rng.sample("abc", rng.randrange(3)), "rows": [["c", "a"], []]},
    ),
}


def mutated(rng, value, chance):
    if rng.random() < chance:
        return rng.choice(ODD_VALUES)
    if isinstance(value, dict):
        kept = (key for key in value if rng.random() >= chance)
        return {key: mutated(rng, value[key], chance) for key in kept}
    return [mutated(rng, each, chance) for each in value] if isinstance(value, list) else value


def message_of(rng, record, chance):
    record = mutated(rng, record, chance)
    record = [record] if rng.random() < chance else record
    text = json.dumps(record, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
    if rng.random() < chance:  # keys that come twice
        text = text[:-1] + "," + json.dumps(mutated(rng, record, 0.2))[1:]
    message = bytearray(text.encode(errors="surrogatepass"))
    while rng.random() < chance:
        at = rng.randrange(len(message) + 1)
        message[at : at + rng.randrange(2)] = rng.choices(NOISE, k=rng.randrange(2))
    return bytes(message)


def comparable(value):
    """A column that has fractions holds whole numbers as floats too."""
    if isinstance(value, dict | list):
        return [
            comparable(x) for x in (value if type(value) is list else [*value, *value.values()])
        ]
    return repr(float(value) if type(value) is int and abs(value) < 10**15 else value)


def outcome(request, batch):
    """What the rest of the engine sees, and what it makes of that."""
    batch = replace(batch, arrival=np.zeros(batch.size, np.int64))
    batch = Decoder(request, "topic").decode(batch)
    wanted = np.flatnonzero(rows_matching(batch, request.projection.where))
    result = PredictionValidator(request.config).validate(batch)
    events = result.events
    features = {
        name: [repr((x.numbers + 0).tolist()), as_plain(x.categories) if x.categories else None]
        for name, x in events.features.items()
        if name in request.config.features
    }
    return {
        "values": {
            field: comparable(as_values(batch.column(field).take(wanted)))
            for field in request.projection.fields
        },
        "places": list(map(batch.place, range(batch.size))),
        "errors": {row: text.replace(".0", "") for row, text in result.row_errors.items()},
        "rows": [each.tolist() for each in (result.usable, result.filtered, result.times)],
        "columns": {
            role: comparable(as_plain(x)) for role, x in events.columns.items() if x is not None
        },
        "segments": {name: list(x) for name, x in events.segments.items()},
        "features": {name: [x, y if y and any(y) else None] for name, (x, y) in features.items()},
        "ids": result.ids.texts(),
    }


def request_for(keys):
    return ReadRequest(make_config({"window": "1h", "decimal": ".", **keys}), {})


@pytest.mark.parametrize("case", CASES)
def test_the_scanner_reads_what_the_parser_reads(case):
    (keys, make), rng = CASES[case], random.Random(case)
    decoder = JsonDecoder(request := request_for(keys))
    for chance in [0, 0.002, 0.02, 0.1] * (settings().max_examples // 20):
        messages = [message_of(rng, make(rng), chance) for _ in range(50)]
        scanned = decoder.decode(pa.array([b"before", *messages]).slice(1))
        assert scanned.has_paths
        assert outcome(request, scanned) == outcome(request, decoder.parse(messages))


@pytest.mark.parametrize("case", CASES)
def test_only_an_odd_record_goes_to_the_parser(case, monkeypatch):
    (keys, make), rng = CASES[case], random.Random(case)
    decoder, parsed = JsonDecoder(request_for(keys)), []
    parse = decoder.parse
    monkeypatch.setattr(decoder, "parse", lambda odd: parsed.extend(odd) or parse(odd))
    messages = [message_of(rng, make(rng), 0) for _ in range(100)]
    odd = [b"\xef\xbb\xbf" + messages[0], messages[1][:-1]]
    batch = decoder.decode(pa.array([*odd, None, *messages]))
    assert parsed == odd
    assert list(batch.decode_errors) == [1]
    assert [as_values(column)[2] for column in batch.columns.values()] == [None] * len(
        batch.columns
    )


def test_other_models_records_are_not_decoded():
    request = request_for({"predictions": {"where": {"model": "ours"}}})
    ours = b'{"y_score": 0.5, "model": " ours", "timestamp": 1}'
    theirs = b'{"y_score": {"cat": 1}, "model": "theirs", "timestamp": 2}'
    columns = JsonDecoder(request).decode([ours, theirs] * 20).columns
    assert columns["y_score"].equals(pa.array([0.5, None] * 20))
    assert columns["timestamp"].equals(pa.array([1, 2] * 20))


def test_numbers_are_rounded_as_python_rounds_them():
    rng, texts = (
        random.Random(0),
        ["0.0", "-0.0", "1e999", "1E-999", "0.1e+1", "9007199254740993.0"],
    )
    for _ in range(10_000):
        number = rng.random() * 10 ** rng.randrange(-8, 19)
        tie = (Decimal(number) + Decimal(np.nextafter(number, np.inf))) / 2
        anywhere = abs(struct.unpack("d", rng.randbytes(8))[0])
        texts += [repr(number), f"{tie:.{rng.randrange(15, 22)}e}", f"{tie:.1f}"]
        texts.append(json.dumps(-anywhere))
    messages = [b'{"y_score":%s}' % text.encode() for text in texts]
    column = JsonDecoder(request_for({})).decode(messages).columns["y_score"]
    assert column.type == pa.float64()
    assert list(map(repr, column.to_pylist())) == [repr(float(text)) for text in texts]


@pytest.mark.parametrize("key", ["y_score", "other"])
@pytest.mark.parametrize(("depth", "is_read"), [(63, True), (64, False), (100_000, False)])
def test_the_limit_on_depth_is_the_parsers(key, depth, is_read):
    message = b'{"%s":%s}' % (key.encode(), b"[" * depth + b"]" * depth)
    decoder = JsonDecoder(request_for({"fields": {"y_score": "y_score[0][0].p"}}))
    assert len(decoder.decode([message] * 32).decode_errors) == (0 if is_read else 32)
