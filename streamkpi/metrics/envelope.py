"""The bytes of an accumulator: a header, settings as JSON, sums, histogram, and a CRC-32."""

import json
import struct
import zlib
from typing import Any, NamedTuple

FORMAT = 2
_MAGIC = b"SKPI"
_HEADER = struct.Struct("<4sHII")  # magic, format, length of the settings, length of the sums
_CHECKSUM = _LENGTH = struct.Struct("<I")


class Contents(NamedTuple):
    task: str
    settings: dict[str, Any]
    sums: bytes
    histogram: bytes


def seal(contents: Contents) -> bytes:
    settings = json.dumps({"task": contents.task, **contents.settings}).encode()
    header = _HEADER.pack(_MAGIC, FORMAT, len(settings), len(contents.sums))
    body = header + settings + contents.sums + contents.histogram
    return body + _CHECKSUM.pack(zlib.crc32(body))


def unseal(data: bytes | bytearray | memoryview) -> Contents:
    data = bytes(memoryview(data))
    if len(data) < _HEADER.size + _CHECKSUM.size or not data.startswith(_MAGIC):
        raise ValueError("these bytes are not a streamkpi accumulator")
    _, version, settings_size, sums_size = _HEADER.unpack_from(data)
    if not 1 <= version <= FORMAT:
        raise ValueError(
            f"these bytes are in format {version}, and this streamkpi reads up to format {FORMAT}: "
            "they are damaged, or from a newer release"
        )
    body, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
    if checksum != _CHECKSUM.pack(zlib.crc32(body)):
        raise ValueError("these bytes are damaged: the checksum does not match")
    sums_at = _HEADER.size + settings_size
    try:
        settings = json.loads(body[_HEADER.size : sums_at])
        task = str(settings.pop("task"))
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        raise ValueError("these bytes are damaged: the settings are unreadable") from None
    histogram_at = sums_at + sums_size
    return Contents(task, settings, body[sums_at:histogram_at], body[histogram_at:])


def pack_parts(parts: list[bytes]) -> bytes:
    return b"".join(_LENGTH.pack(len(part)) + part for part in parts)


def unpack_parts(data: bytes) -> list[bytes]:
    parts, at = [], 0
    while at + _LENGTH.size <= len(data):
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(data, at)[0]
        parts.append(data[start:at])
    if at != len(data):
        raise ValueError("a part has the wrong length")
    return parts
