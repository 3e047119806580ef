"""What a column of text shows about how it is spelt."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from streamkpi.metrics.columns import Mask


class Clues(NamedTuple):
    evidence: dict[str, Mask]  # for each spelling, the values that fit no other
    doubtful: Mask  # the values whose meaning depends on the spelling
    customary: Mask  # those of them that nobody would doubt without a reason, as 1.234


def matching(text: Any, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))
