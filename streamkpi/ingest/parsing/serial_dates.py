"""A spreadsheet's dates, which count days: 45352.5 is noon on 1 March 2024."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.ingest.columns import as_values
from streamkpi.times import NO_TIME, SECOND, Times

_EPOCH = 25_569  # 1 January 1970
_SERIAL = re.compile(r"\s*[0-9]{1,5}([.,][0-9]*)?\s*")


def are_serial_dates(column: Any) -> bool:
    days = _days(column.slice(0, 100))
    return bool(np.mean((days >= 30_000) & (days < 60_000)) > 0.5)  # from 1982 to 2064


def read_serial_dates(column: Any) -> Times:
    """To the second, since 13:00 is written as 0.541666666."""
    days = _days(column)
    seconds = np.round(np.nan_to_num(days - _EPOCH) * 86_400).astype(np.int64)
    return np.where(np.isnan(days), NO_TIME, seconds * SECOND)


def _days(column: Any) -> NDArray[np.float64]:
    found = (_SERIAL.fullmatch(str(value)) for value in as_values(column))
    return np.array([float(x[0].replace(",", ".")) if x else np.nan for x in found])
