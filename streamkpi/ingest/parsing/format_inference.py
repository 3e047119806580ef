"""Settles what 1,234 and 01/03/2024 mean: by an option, by other values, or not at all."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamkpi.config.class_columns import spread_over
from streamkpi.errors import ConfigError, shown
from streamkpi.ingest.columns import as_text
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.parsing.dates import may_need_order, order_clues
from streamkpi.ingest.parsing.evidence import Clues, may_hold
from streamkpi.ingest.parsing.numbers import decimal_clues
from streamkpi.ingest.source import Batch, ReadRequest
from streamkpi.metrics.inputs.columns import Mask, RowErrors

# Records that are handed over cannot be read again, so stopping would save none of them.
Origin = Literal["files", "topic", "handed over"]

_OUTWEIGHS = 10  # times the evidence against
_FEW = 10
_QUESTIONS = {
    "decimal": 'the decimal mark from that for thousands. Set decimal (--decimal) to "." or ","',
    "date_order": "day, month and year apart. Set date_order (--date-order) to DMY, MDY or YMD",
}


@dataclass
class _Tally:
    """For one question, in one file or topic."""

    evidence: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    unsettled: int = 0
    has_looked_ahead: bool = False
    answer_used: str | None = None


class _Look(NamedTuple):
    """The text of some fields, one after another, and its clues."""

    fields: list[str]
    text: Any
    evidence: Counter[str]
    clues: Clues | None = None


class Speller:
    def __init__(
        self, request: ReadRequest, origin: Origin, unfold: Callable[[Batch], Batch]
    ) -> None:
        self._request, self._origin, self._unfold = request, origin, unfold
        self._given = replace(request.config.format_options(request.side), warn=request.warn)
        self._tallies: defaultdict[tuple[str, str], _Tally] = defaultdict(_Tally)

    def settle(self, batch: Batch) -> Batch:
        """Gives the batch its spelling, and sets aside the rows that it leaves in doubt."""
        row_errors: RowErrors = {}
        decimal, order = (self._answer(option, batch, row_errors) for option in _QUESTIONS)
        format_options = replace(self._given, decimal=decimal, date_order=order)
        return replace(
            batch, format_options=format_options, unreadable=row_errors | batch.unreadable
        )

    def _answer(self, option: str, batch: Batch, row_errors: RowErrors) -> str | None:
        given: str | None = getattr(self._given, option)
        tally = self._tallies[option, batch.partition if self._origin == "files" else ""]
        look = self._look(option, batch, tally)
        tally.evidence += look.evidence
        tally.rows += batch.size
        if not given and self._doubtful(look, batch, tally).any():
            self._look_ahead(option, batch, tally)
        answer = given or outweighing(tally.evidence)
        if not given and _against(look.evidence, answer) >= _FEW:
            answer = answer if answer == outweighing(look.evidence) else None
        doubtful = self._doubtful(look, batch, tally)
        if doubtful.any() and answer:
            tally.answer_used = answer
        elif doubtful.any():
            self._refuse(option, look, batch, doubtful, tally, row_errors)
        self._warn(option, batch, tally, is_given=bool(given))
        return answer

    def _look(self, option: str, batch: Batch, tally: _Tally) -> _Look:
        columns = {name: as_text(batch.columns[name]) for name in self._fields(option, batch)}
        texts = {name: text for name, text in columns.items() if text is not None}
        if not texts:
            return _Look([], None, Counter())
        text = pa.concat_arrays([each.cast(pa.large_string()) for each in texts.values()])
        if option == "date_order" and not may_need_order(text):
            return _Look([], None, Counter())
        wanted = np.tile(rows_matching(batch, self._request.projection.where), len(texts))
        text = text if wanted.all() else pc.if_else(wanted, text, None)
        if option == "decimal" and not (may_hold(text, ",") and _counts(text, ",").any()):
            points = _counts(text, ".")
            answer = self._given.decimal or outweighing(tally.evidence)
            is_usual = answer == "." or not (answer or batch.favours_commas or tally.evidence[","])
            if is_usual and points.max() < 2:
                return _Look([], None, Counter({".": int(points.sum())}))
        clues = decimal_clues(text) if option == "decimal" else order_clues(text)
        evidence = Counter({answer: int(rows.sum()) for answer, rows in clues.evidence.items()})
        return _Look(list(texts), text, evidence, clues)

    def _fields(self, option: str, batch: Batch) -> Iterator[str]:
        projection = self._request.projection
        for name in projection.numbers if option == "decimal" else [projection.time or ""]:
            if name in batch.columns:
                yield name
        for name in projection.spread if option == "decimal" else []:
            yield from spread_over(name, batch.columns, projection.fields)

    def _doubtful(self, look: _Look, batch: Batch, tally: _Tally) -> Mask:
        if not look.clues:
            return np.zeros(0, np.bool_)
        has_commas = tally.evidence[","] > tally.evidence["."] or self._given.decimal == ","
        if has_commas or batch.favours_commas:
            return look.clues.doubtful
        return look.clues.doubtful & ~look.clues.customary

    def _look_ahead(self, option: str, batch: Batch, tally: _Tally) -> None:
        """The first twelve days of a month prove nothing, but the rest of the file may."""
        if tally.evidence or tally.has_looked_ahead or not batch.reread:
            return
        tally.has_looked_ahead = True
        with closing(batch.reread()) as batches:
            for other in batches:
                if other and other.size:
                    tally.evidence += self._look(option, self._unfold(other), tally).evidence
                if tally.evidence.total() >= _FEW:
                    return

    def _refuse(
        self,
        option: str,
        look: _Look,
        batch: Batch,
        doubtful: Mask,
        tally: _Tally,
        row_errors: RowErrors,
    ) -> None:
        cause = "the values disagree, so nothing" if tally.evidence else "nothing"
        reasons: RowErrors = {}
        values = look.text.filter(doubtful).to_pylist()
        for at, value in zip(np.flatnonzero(doubtful).tolist(), values, strict=True):
            column, row = divmod(at, batch.size)
            if row not in reasons:
                found = f"{look.fields[column]} is {shown(value)}"
                reasons[row] = f"{found}, and {cause} tells {_QUESTIONS[option]}"
        tally.unsettled += len(reasons)
        if self._is_too_many(tally):
            raise ConfigError(f"{batch.place(min(reasons))}: {reasons[min(reasons)]}")
        row_errors |= reasons

    def _is_too_many(self, tally: _Tally) -> bool:
        """A stray value costs only itself. More would leave a biased sample."""
        if self._origin == "files":
            return tally.unsettled == tally.rows or tally.unsettled > max(tally.rows / 100, 1)
        return self._origin == "topic" and tally.unsettled >= max(tally.rows / 2, _FEW)

    def _warn(self, option: str, batch: Batch, tally: _Tally, *, is_given: bool) -> None:
        if (
            option == "decimal"
            and not is_given
            and min(map(tally.evidence.__getitem__, ".,")) >= _FEW
        ):
            self._request.warn(
                f"{batch.source} has both decimal points and decimal commas, so a value such as "
                "1.234 may be misread. Set decimal (--decimal) to say which it has."
            )
        if not (answer := tally.answer_used):
            return
        if _against(tally.evidence, answer):
            self._request.warn(
                f"{batch.source} has values that do not fit {option} = {answer!r}. They are read "
                "in the one way that they can be, but others like them may be misread."
            )
        elif not is_given and self._request.may_grow:
            self._request.warn(
                f"{batch.source} is read with {option} = {answer!r}, as its values show. Set "
                "that in the configuration: a later run may find none that show it."
            )


def outweighing(evidence: Counter[str]) -> str | None:
    for answer, count in evidence.most_common(1):
        if count and count >= _OUTWEIGHS * _against(evidence, answer):
            return answer
    return None


def _against(evidence: Counter[str], answer: str | None) -> int:
    return evidence.total() - evidence[answer] if answer else 0


def _counts(text: Any, mark: str) -> NDArray[np.int64]:
    return np.asarray(pc.count_substring(text, mark).fill_null(0))
