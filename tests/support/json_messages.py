"""JSON messages of many shapes, each with its settings, and ways to damage them."""

import json

from streamkpi.config.validation import make_config
from streamkpi.ingest.source import ReadRequest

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
    "nested list": multiclass("out.b,out.a,out.é", lambda rng: {"out": classes(rng)}),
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


def request_for(keys):
    return ReadRequest(make_config({"window": "1h", "decimal": ".", **keys}), {})
