"""Infers the format options `decimal` and `date_order`, which say what 1,234 and 01/03/2024 mean.

A configured option wins. Otherwise unambiguous values, such as 0,5 or 13/03/2024, are votes for
a format. If the votes are not decisive, the ambiguous rows are rejected.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamkpi.config.class_columns import spread_over
from streamkpi.errors import ConfigError, shown
from streamkpi.ingest.columns import as_text
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.parsing.dates import may_need_order, order_evidence
from streamkpi.ingest.parsing.evidence import FormatEvidence, may_hold
from streamkpi.ingest.parsing.numbers import decimal_evidence
from streamkpi.ingest.source import Batch, ReadRequest
from streamkpi.metrics.inputs.columns import Mask, RowErrors

Origin = Literal["files", "topic", "memory"]

_DECISIVE_RATIO = 10  # of the votes for a format to those against
_FEW = 10
_ADVICE = {
    "decimal": 'the decimal mark from that for thousands. Set decimal (--decimal) to "." or ","',
    "date_order": "day, month and year apart. Set date_order (--date-order) to DMY, MDY or YMD",
}


class FormatInference:
    def __init__(
        self, request: ReadRequest, origin: Origin, flatten: Callable[[Batch], Batch]
    ) -> None:
        """`flatten` resolves the field paths of batches that are read ahead."""
        self._given = replace(request.config.format_options(request.side), warn=request.warn)
        self._is_per_file, self._is_report = origin == "files", request.config.is_report
        new = partial(_OptionInference, request, origin, flatten)
        self._inferences = cache(lambda file: [new(option) for option in _ADVICE])

    def apply(self, batch: Batch) -> Batch:
        """Sets the batch's format options, and marks the rows that stay ambiguous unreadable."""
        errors: RowErrors = {}
        inferences = self._inferences(batch.partition if self._is_per_file else "")
        decimal, order = (each.infer(batch, errors) for each in inferences)
        options = replace(self._given, decimal=decimal, date_order=order)
        # A report has its own limit, on the share of such rows.
        fixable = dict(batch.fixable)
        fixable |= dict.fromkeys(() if self._is_report else errors, ConfigError)
        errors |= batch.decode_errors
        batch = replace(batch, inconclusive=None if order else inferences[1].inconclusive)
        return replace(batch, format_options=options, decode_errors=errors, fixable=fixable)

    def apply_again(self, batch: Batch) -> Batch:
        """For rows that were held back: later values may have settled what they mean."""
        doubtful = {row for row, error in batch.fixable.items() if error is ConfigError}
        errors = {row: error for row, error in batch.decode_errors.items() if row not in doubtful}
        return self.apply(replace(batch, decode_errors=errors, fixable={})) if doubtful else batch


class _Inspection(NamedTuple):
    """What one batch shows about an option."""

    votes: Counter[str]
    fields: tuple[str, ...] = ()
    text: Any = None  # the values of the fields, concatenated
    evidence: FormatEvidence | None = None


class _OptionInference:
    """Infers one option, for one file or topic."""

    def __init__(
        self, request: ReadRequest, origin: Origin, flatten: Callable[[Batch], Batch], option: str
    ) -> None:
        self._request, self._origin, self._flatten, self._option = request, origin, flatten, option
        self._given: str | None = getattr(request.config.format_options(request.side), option)
        self._votes: Counter[str] = Counter()
        self._rows = self._rejected = 0
        self._has_read_ahead = False
        self.inconclusive: Mask | None = None  # in the latest batch
        self._applied: str | None = None  # the last format that decided an ambiguous value

    def infer(self, batch: Batch, row_errors: RowErrors) -> str | None:
        found = self._inspect(batch)
        is_date = found.evidence and self._option == "date_order"
        self.inconclusive = may_need_order(found.text) if is_date else None
        self._votes += found.votes
        self._rows += batch.size
        if not self._given and self._ambiguous(found, batch).any():
            self._read_ahead(batch)
        choice = self._given or decisive_format(self._votes)
        if not self._given and _against(found.votes, choice) >= _FEW:
            choice = choice if choice == decisive_format(found.votes) else None
        ambiguous = self._ambiguous(found, batch)
        if ambiguous.any() and choice:
            self._applied = choice
        elif ambiguous.any():
            row_errors |= self._reject(found, batch, ambiguous)
        self._warn(batch.source)
        return choice

    def _inspect(self, batch: Batch) -> _Inspection:
        is_decimal = self._option == "decimal"
        columns = {name: as_text(batch.columns[name]) for name in self._fields(batch)}
        texts = {name: text for name, text in columns.items() if text is not None}
        if not texts:
            return _Inspection(Counter())
        text = pa.concat_arrays([each.cast(pa.large_string()) for each in texts.values()])
        if not is_decimal and not may_need_order(text).any():
            return _Inspection(Counter())
        wanted = np.tile(rows_matching(batch, self._request.projection.where), len(texts))
        text = text if wanted.all() else pc.if_else(wanted, text, None)
        if is_decimal and not (may_hold(text, ",") and _counts(text, ",").any()):
            points = _counts(text, ".")
            choice = self._given or decisive_format(self._votes)
            is_usual = choice == "." or not (choice or batch.favours_commas or self._votes[","])
            if is_usual and points.max() < 2:
                return _Inspection(Counter({".": int(points.sum())}))
        evidence = decimal_evidence(text) if is_decimal else order_evidence(text)
        votes = Counter({choice: int(rows.sum()) for choice, rows in evidence.evidence.items()})
        return _Inspection(votes, tuple(texts), text, evidence)

    def _fields(self, batch: Batch) -> list[str]:
        projection = self._request.projection
        if self._option == "date_order":
            return [name for name in batch.columns if name == projection.time]
        fields = [name for name in projection.numbers if name in batch.columns]
        for name in projection.spread:
            fields += spread_over(name, batch.columns, projection.fields)
        return fields

    def _ambiguous(self, found: _Inspection, batch: Batch) -> Mask:
        if not found.evidence:
            return np.zeros(0, np.bool_)
        if self._votes[","] > self._votes["."] or self._given == "," or batch.favours_commas:
            return found.evidence.ambiguous
        return found.evidence.ambiguous & ~found.evidence.customary

    def _read_ahead(self, batch: Batch) -> None:
        """The first twelve days of a month give no votes, but the rest of the file may."""
        if self._votes or self._has_read_ahead or not batch.reread:
            return
        self._has_read_ahead = True
        with closing(batch.reread()) as batches:
            for other in batches:
                if other and other.size:
                    self._votes += self._inspect(self._flatten(other)).votes
                if self._votes.total() >= _FEW:
                    return

    def _reject(self, found: _Inspection, batch: Batch, ambiguous: Mask) -> RowErrors:
        cause = "the values disagree, so nothing" if self._votes else "nothing"
        errors: RowErrors = {}
        values = found.text.filter(ambiguous).to_pylist()
        for at, value in zip(np.flatnonzero(ambiguous).tolist(), values, strict=True):
            column, row = divmod(at, batch.size)
            if row not in errors:
                subject = f"{found.fields[column]} is {shown(value)}"
                errors[row] = f"{subject}, and {cause} tells {_ADVICE[self._option]}"
        self._rejected += len(errors)
        if self._request.config.is_report and self._has_rejected_too_many():
            raise ConfigError(f"{batch.place(min(errors))}: {errors[min(errors)]}")
        return errors

    def _has_rejected_too_many(self) -> bool:
        """A stray value costs only its row. Rejecting more would bias a report."""
        if self._origin == "files":
            return self._rejected == self._rows or self._rejected > max(self._rows / 100, 1)
        return self._rejected >= max(self._rows / 2, _FEW)

    def _warn(self, source: str) -> None:
        if not self._given and min(self._votes["."], self._votes[","]) >= _FEW:
            self._request.warn(
                f"{source} has both decimal points and decimal commas, so a value such as "
                "1.234 may be misread. Set decimal (--decimal) to say which it has."
            )
        setting = f"{self._option} = {self._applied!r}"
        if _against(self._votes, self._applied):
            self._request.warn(
                f"{source} has values that do not fit {setting}. They are read "
                "in the one way that they can be, but others like them may be misread."
            )
        elif self._applied and not self._given and self._request.may_grow:
            self._request.warn(
                f"{source} is read with {setting}, as its values show. Set "
                "that in the configuration: a later run may find none that show it."
            )


def decisive_format(votes: Counter[str]) -> str | None:
    """The format that has a decisive majority of the votes, if any has."""
    for choice, count in votes.most_common(1):
        if count and count >= _DECISIVE_RATIO * _against(votes, choice):
            return choice
    return None


def _against(votes: Counter[str], choice: str | None) -> int:
    return votes.total() - votes[choice] if choice else 0


def _counts(text: Any, mark: str) -> NDArray[np.int64]:
    return np.asarray(pc.count_substring(text, mark).fill_null(0))
