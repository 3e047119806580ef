"""Numbers as people write them: 0,93 and 93% and 1,234.5 and 1 234,5 €."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamkpi.ingest.parsing.matching import matching
from streamkpi.metrics.inputs.columns import Mask

_SIGN = "[-+\u2212]?"
_SPACE = " \u00a0\u202f\u2009"
_CURRENCY = "[$€£¥₹]"
_PLAIN = r"^-?[0-9]{1,40}(\.[0-9]{1,40})?([eE][-+]?[0-9]{1,2})?$"
_IN_DOUBT = r"^\D*[1-9]\d?\d?,\d{3}[^\deE]*$"


def _pattern(mark: str, other: str) -> str:
    fraction, space = f"[{mark}][0-9]{{1,40}}", f"[{_SPACE}]?"
    plain = f"(?:[0-9]{{1,40}}(?:{fraction})?|{fraction})"
    thousands = f"[1-9][0-9]{{0,2}}(?:[{other}{_SPACE}'\u2019][0-9]{{3}}){{1,9}}"
    lakhs = f"[1-9][0-9]?(?:[{other}][0-9]{{2}}){{1,9}}[{other}][0-9]{{3}}"
    digits = f"(?:{plain}|(?:{thousands}|{lakhs})(?:{fraction})?)"
    forms = (
        f"{_SIGN}{plain}[eE][-+]?[0-9]{{1,2}}",
        f"{_SIGN}{digits}(?:{space}(?:%|{_CURRENCY}))?",
        f"(?:{_SIGN}{_CURRENCY}{space}|{_CURRENCY}{space}{_SIGN}){digits}",
    )
    return rf"^[\s{_SPACE}]*(?:{'|'.join(forms)})[\s{_SPACE}]*$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def read_numerals(text: Any, decimal: str | None) -> NDArray[np.float64]:
    """NaN where the text is no number. `decimal` decides only where both marks would do."""
    numbers = np.full(len(text), np.nan)
    unread = np.arange(len(text)) if decimal else np.flatnonzero(~matching(text, _IN_DOUBT))
    text = text if decimal else text.take(unread)
    forms = [(_PATTERNS[mark], mark) for mark in (",." if decimal == "," else ".,")]
    for pattern, mark in forms if decimal == "," else [(_PLAIN, None), *forms]:
        fits = matching(text, pattern)
        digits = text.filter(fits)
        numbers[unread[fits]] = (_as_plain(digits, mark) if mark else digits).cast(pa.float64())
        text, unread = text.filter(~fits), unread[~fits]
    return numbers


def fitting_marks(text: Any) -> dict[str, Mask]:
    """For each decimal mark, the values with a point or a comma that are numbers under it."""
    has_mark = matching(text, "[.,]")
    return {mark: matching(text, pattern, among=has_mark) for mark, pattern in _PATTERNS.items()}


def _as_plain(text: Any, mark: str) -> Any:
    if matching(text, f"[^-0-9eE%{mark}]").any():
        text = pc.replace_substring(text, "\u2212", "-")
        text = pc.replace_substring_regex(text, f"[^-0-9eE%{mark}]", "")
    # As an exponent, since 93.1 / 100 is not the float that 0.931 is.
    return pc.replace_substring(pc.replace_substring(text, "%", "e-2"), ",", ".")
