"""What some values show about the format options `decimal` and `date_order`."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from streamkpi.ingest.parsing.dates import NUMERIC_DATE, WEEKDAY, dates_by_order
from streamkpi.ingest.parsing.matching import matching
from streamkpi.ingest.parsing.numbers import fitting_marks
from streamkpi.metrics.inputs.columns import Mask

_DECISIVE_RATIO = 10


class FormatEvidence(NamedTuple):
    votes: Counter[str]  # for each format, the values that fit no other
    ambiguous: Mask  # the values whose meaning depends on the format
    customary: Mask  # those that need no format: 1.234 by convention, and 03/03/2024 either way


def decimal_evidence(text: Any) -> FormatEvidence:
    fits = fitting_marks(text)
    both = fits["."] & fits[","]
    votes = Counter({mark: int((fit & ~both).sum()) for mark, fit in fits.items()})
    return FormatEvidence(+votes, both, matching(text, r"\.", among=both))


def order_evidence(text: Any) -> FormatEvidence:
    (days,) = pc.extract_regex(text, rf"{WEEKDAY}(?P<day>{NUMERIC_DATE})(?:\D|$)").flatten()
    days, votes, readings = days.fill_null("").dictionary_encode(), Counter[str](), []
    codes = np.asarray(days.indices)
    for day, count in zip(days.dictionary.to_pylist(), np.bincount(codes).tolist(), strict=True):
        dates = dict(dates_by_order(day)) if day and not day[:4].isdigit() else {}
        votes.update(dict.fromkeys(dates, count) if len(dates) == 1 else {})
        readings.append(len(set(dates.values())))
    counts = np.array(readings)[codes]
    return FormatEvidence(votes, counts > 1, counts == 1)


def decisive_format(votes: Counter[str]) -> str | None:
    """The format that outnumbers the others ten to one, if any does."""
    leading = (x for x, count in votes.items() if count >= _DECISIVE_RATIO * against(votes, x))
    return next(leading, None)


def against(votes: Counter[str], choice: str | None) -> int:
    return votes.total() - votes[choice] if choice else 0
