"""Feeds damaged input to the sanitized readers. Prints how much each has read and refused."""

import json
import random
import sys
from collections import Counter
from importlib.util import module_from_spec, spec_from_file_location

import numpy as np
import pyarrow as pa

from fuzz import MODULES

EXTREMES = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"\xff" * 4, b"\x7f\xff\xff\xff", b"\xff" * 10]
TOKENS = [b"\\", b"\\u", b"\\ud83d", b'"', b"[" * 70, b"1e", b"9" * 30, b"-Infinit", b"\xf0\x9f"]


def load_sanitized(folder):
    for name in MODULES:
        spec = spec_from_file_location(
            f"streamkpi.connectors.formats.{name}", f"{folder}/{name}.so"
        )
        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def damaged(chance, data, pieces):
    data = bytearray(data)
    for _ in range(chance.choice([0, 1, 1, 2, 5])):
        at, other = (chance.randint(0, len(data)) for _ in range(2))
        new = chance.choice([chance.choice(pieces), chance.randbytes(1), data[other : other + 9]])
        end = chance.choice([at, at + len(new), at + len(new), at + 3, len(data)])
        data[at:end] = chance.choice([new, new, b""])
    return bytes(data)


def fuzz_record_batches(chance, counts):
    from streamkpi.connectors.kafka.client import ClientError
    from support.record_batches import random_log, read_by_us

    # Checksums would stop nearly all damage, and compression would hide the records from it.
    is_inside = chance.random() < 0.5
    edit = (lambda records: damaged(chance, records, EXTREMES)) if is_inside else bytes
    batches, aborted, offset = random_log(chance, edit)
    if not is_inside:
        batches = [
            damaged(chance, x[:70], EXTREMES) + damaged(chance, x[70:], EXTREMES) for x in batches
        ]
    for data in (b"".join(batches), *batches):
        try:
            read_by_us(data, offset, aborted, check_crcs=False)
            counts["fetches read"] += 1
        except ClientError:
            counts["fetches refused"] += 1


def fuzz_json(chance, counts, scanners):
    from support.json_messages import message_of

    scanner, make = chance.choice(scanners)
    for size in (1, 1, 1, 20):
        messages = [message_of(chance, make(chance), chance.choice([0, 0.1])) for _ in range(size)]
        messages = [damaged(chance, each, TOKENS + EXTREMES) for each in messages]
        # In memory of exactly their size, so that one byte too many is noticed.
        text = np.frombuffer(b"".join(messages), np.uint8).copy()
        buffers = [None, *map(pa.py_buffer, (np.cumsum([0, *map(len, messages)]), text))]
        odd = int(
            scanner.scan(pa.Array.from_buffers(pa.large_binary(), size, buffers)).is_odd.sum()
        )
        counts.update({"messages read": size - odd, "messages refused": odd})


def main(folder, seed, rounds):
    load_sanitized(folder)
    from streamkpi.connectors.formats.json_fields import FieldScanner
    from support.json_messages import CASES, request_for

    scanners = [(FieldScanner(request_for(keys).projection), make) for keys, make in CASES.values()]
    chance, counts = random.Random(int(seed)), Counter()
    for _ in range(int(rounds)):
        fuzz_record_batches(chance, counts)
        fuzz_json(chance, counts, scanners)
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
