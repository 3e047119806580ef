"""Restores any accumulator from its bytes."""

import struct
from typing import Any

from streamkpi.analysis.comparison import Comparison
from streamkpi.analysis.splits import Splits
from streamkpi.errors import shown
from streamkpi.metrics import envelope
from streamkpi.metrics.task import TASKS

_KINDS: dict[str, Any] = {Splits.KIND: Splits, Comparison.KIND: Comparison}


def from_bytes(data: bytes | bytearray | memoryview) -> Any:
    """The accumulator that `to_bytes` saved. Raises ValueError if the bytes are damaged."""
    name = envelope.unseal(data).task
    if not (kind := TASKS[name].accumulator if name in TASKS else _KINDS.get(name)):
        raise ValueError(f"these bytes are of an unknown task, {shown(name)}")
    restored = kind.__new__(kind)
    try:
        restored.__setstate__(bytes(data))
    except (ValueError, TypeError, LookupError, AttributeError, struct.error) as error:
        raise ValueError(f"these bytes are damaged: {error}") from None
    return restored
