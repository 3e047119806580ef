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

from streamkpi.connectors.formats.json_records import JsonDecoder
from streamkpi.ingest.columns import as_values
from streamkpi.ingest.decoding import Decoder
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.validation.predictions import PredictionValidator
from streamkpi.metrics.inputs.plain import as_plain
from support.json_messages import CASES, message_of, request_for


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


@pytest.mark.parametrize("case", CASES)
def test_the_scanner_reads_what_the_parser_reads(case):
    (keys, make), rng = CASES[case], random.Random(case)
    decoder = JsonDecoder((request := request_for(keys)).projection)
    for chance in [0, 0.002, 0.02, 0.1] * (settings().max_examples // 20):
        messages = [message_of(rng, make(rng), chance) for _ in range(50)]
        scanned = decoder.decode(pa.array([b"before", *messages]).slice(1))
        assert scanned.has_paths
        assert outcome(request, scanned) == outcome(request, decoder.parse(messages))


@pytest.mark.parametrize("case", CASES)
def test_only_an_odd_record_goes_to_the_parser(case, monkeypatch):
    (keys, make), rng = CASES[case], random.Random(case)
    decoder, parsed = JsonDecoder(request_for(keys).projection), []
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
    columns = JsonDecoder(request.projection).decode([ours, theirs] * 20).columns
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
    column = JsonDecoder(request_for({}).projection).decode(messages).columns["y_score"]
    assert column.type == pa.float64()
    assert list(map(repr, column.to_pylist())) == [repr(float(text)) for text in texts]


@pytest.mark.parametrize("key", ["y_score", "other"])
@pytest.mark.parametrize(("depth", "is_read"), [(63, True), (64, False), (100_000, False)])
def test_the_limit_on_depth_is_the_parsers(key, depth, is_read):
    message = b'{"%s":%s}' % (key.encode(), b"[" * depth + b"]" * depth)
    decoder = JsonDecoder(request_for({"fields": {"y_score": "y_score[0][0].p"}}).projection)
    assert len(decoder.decode([message] * 32).decode_errors) == (0 if is_read else 32)
