"""Turns the fields that identify a record into one short key."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, time
from hashlib import blake2s
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.errors import InvalidEvent, shown
from streamkpi.ingest.columns import as_values
from streamkpi.ingest.source import Batch
from streamkpi.metrics.inputs.columns import RowErrors
from streamkpi.metrics.values import class_name, is_missing_or_nan, missing, text_of

Keys = NDArray[np.bytes_]

KEY = np.dtype("S16")
OF_AN_ID = b"\xff"  # no UTF-8 text starts with it, so ids and join keys can share an index
_MAY_CHANGE = re.compile(r"\A(?:.{0,5}\Z|\s|-?[0-9]+\.0+\Z|[0-9]{4}-[0-9]{2}-)", re.DOTALL)
_DATE_AND_TIME = re.compile(r"[0-9-]{10}[T ][0-9:]{5,8}(\.[0-9]{1,6}0*)?(Z|[+-][0-9:]{2,5})?")
_EMPTY_DIGEST = blake2s(digest_size=KEY.itemsize)


def read_ids(batch: Batch, fields: Sequence[str], row_errors: RowErrors) -> list[str]:
    """Each row's id as a string, which is the same for 7, 7.0 and "7"."""
    columns = [_texts(field, batch, row_errors) for field in fields]
    return columns[0] if len(columns) == 1 else list(map(ascii, zip(*columns, strict=True)))


def keys_of(ids: Sequence[str], *, prefix: bytes = b"") -> Keys:
    """A short id is its own key. A long one is hashed, which keeps the index small."""
    keys = [prefix + text.encode(errors="surrogatepass") for text in ids]
    for at, key in enumerate(keys):
        if len(key) >= KEY.itemsize or key[-1] == 0:  # NumPy pads keys with zeros
            digest = _EMPTY_DIGEST.copy()
            digest.update(key)
            keys[at] = digest.digest()
    return np.array(keys, KEY)


def _texts(field: str, batch: Batch, row_errors: RowErrors) -> list[str]:
    texts = []
    for row, value in enumerate(as_values(batch.column(field))):
        # Nearly every id is text that `_text` would leave as it is.
        if type(value) is str and not _MAY_CHANGE.match(value) and not value[-1].isspace():
            texts.append(value)
            continue
        try:
            texts.append(_text(field, value))
        except InvalidEvent as error:
            texts.append("")
            row_errors.setdefault(row, str(error))
    return texts


def _text(field: str, value: Any) -> str:
    if type(value) is int and abs(value) < 2**64:
        return str(value)
    # Text stays text: "NA" is Namibia.
    if not value.strip() if isinstance(value, str) else is_missing_or_nan(value):
        raise missing(field, value)
    if isinstance(value, float | np.floating) and not abs(np.spacing(value)) <= 1:
        raise InvalidEvent(f"{field} is a float too large to be exact, {shown(value)}: give text")
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, str) and _DATE_AND_TIME.fullmatch(value.strip()):
        with suppress(ValueError):
            value = datetime.fromisoformat(value.strip())
    if isinstance(value, datetime):
        with suppress(OverflowError):
            value = value.astimezone(UTC) if value.utcoffset() else value
        # A table's dates are midnights.
        return str(value.date() if value.time() == time.min else value.replace(tzinfo=None))
    word = text_of(field, value).strip().lower()  # as classes, but not as ids, true and 1 are one
    return word if word in ("true", "false") else class_name(field, value)
