"""Infers the format options `decimal` and `date_order`, which say what 1,234 and 01/03/2024 mean.

A configured option wins. Otherwise unambiguous values, such as 0,5 or 13/03/2024, are votes for
a format. If the votes are not decisive, the ambiguous rows are rejected.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkpi.config.class_columns import spread_over
from streamkpi.errors import ConfigError, shown
from streamkpi.ingest.columns import WHOLE_WITH_COMMA, as_text
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.parsing.dates import WEEKDAY
from streamkpi.ingest.parsing.evidence import (
    FormatEvidence,
    against,
    decimal_evidence,
    decisive_format,
    order_evidence,
)
from streamkpi.ingest.parsing.matching import count_of, matching, start_with_digits
from streamkpi.ingest.parsing.serial_dates import are_serial_dates
from streamkpi.ingest.source import Batch, ReadRequest
from streamkpi.metrics.inputs.columns import Mask, RowErrors

Origin = Literal["files", "topic", "memory"]

_FEW = 10
_NONE = np.zeros(0, np.bool_)


class FormatInference:
    def __init__(
        self, request: ReadRequest, origin: Origin, flatten: Callable[[Batch], Batch]
    ) -> None:
        """`flatten` resolves the field paths of batches that are read ahead."""
        self._given = replace(request.config.format_options(request.side), warn=request.warn)
        self._is_per_file, self._is_report = origin == "files", request.config.is_report
        given = request, origin, flatten
        self._inferences = cache(lambda file: (_DecimalMark(*given), _DateOrder(*given)))

    def apply(self, batch: Batch) -> Batch:
        """Sets the batch's format options, and marks the rows that stay ambiguous unreadable."""
        errors: RowErrors = {}
        marks, dates = self._inferences(batch.partition if self._is_per_file else "")
        decimal, order = marks.infer(batch, errors), dates.infer(batch, errors)
        options = replace(self._given, decimal=decimal, date_order=order)
        # A report has its own limit, on the share of such rows.
        fixable = {**batch.fixable, **dict.fromkeys(() if self._is_report else errors, ConfigError)}
        return replace(
            batch,
            format_options=replace(options, has_serial_dates=dates.are_serial(batch)),
            decode_errors=errors | batch.decode_errors,
            fixable=fixable,
            inconclusive=None if order else dates.inconclusive,
        )

    def apply_again(self, batch: Batch) -> Batch:
        """For rows that were held back: later values may have settled what they mean."""
        doubtful = {row for row, error in batch.fixable.items() if error is ConfigError}
        errors = {row: error for row, error in batch.decode_errors.items() if row not in doubtful}
        return self.apply(replace(batch, decode_errors=errors, fixable={})) if doubtful else batch


class _OptionInference:
    """Infers one option, for one file or topic."""

    option: str
    advice: str
    inconclusive: Mask | None  # the latest batch's values of a form that may need the option

    def __init__(
        self, request: ReadRequest, origin: Origin, flatten: Callable[[Batch], Batch]
    ) -> None:
        self._request, self._origin, self._flatten = request, origin, flatten
        self._given: str | None = getattr(request.config.format_options(request.side), self.option)
        self._votes: Counter[str] = Counter()
        self._rows = self._rejected = 0
        self._has_read_ahead = False
        self._applied: str | None = None  # the last format that decided an ambiguous value

    def infer(self, batch: Batch, row_errors: RowErrors) -> str | None:
        fields, found = self._inspect(batch)
        self.inconclusive = found.ambiguous | found.customary if fields else None
        self._votes += found.votes
        self._rows += batch.size
        if self._doubtful(found, batch).any() and not (self._given or self._has_read_ahead):
            # The first twelve days of a month give no votes, but the rest of the file may.
            self._has_read_ahead = True
            for other in () if self._votes else self._from_the_start(batch):
                self._votes += self._inspect(other)[1].votes
                if self._votes.total() >= _FEW:
                    break
        choice = self._given or decisive_format(self._votes)
        if not self._given and against(found.votes, choice) >= _FEW:
            choice = choice if choice == decisive_format(found.votes) else None
        if (doubtful := self._doubtful(found, batch)).any() and choice:
            self._applied = choice
        elif doubtful.any():
            row_errors |= self._reject(batch, fields, doubtful.reshape(-1, batch.size))
        self._warn(batch.source)
        return choice

    def _inspect(self, batch: Batch) -> tuple[list[str], FormatEvidence]:
        """Some fields, and what their values show, one field after another."""
        raise NotImplementedError

    def _doubtful(self, found: FormatEvidence, batch: Batch) -> Mask:
        return found.ambiguous

    def _texts(self, batch: Batch, fields: list[str]) -> dict[str, Any]:
        texts = {x: as_text(batch.columns[x]) for x in fields if x in batch.columns}
        return {name: text for name, text in texts.items() if text is not None}

    def _joined(self, batch: Batch, texts: dict[str, Any]) -> Any:
        text = pa.concat_arrays([each.cast(pa.large_string()) for each in texts.values()])
        wanted = np.tile(rows_matching(batch, self._request.projection.where), len(texts))
        return text if wanted.all() else pc.if_else(wanted, text, None)

    def _from_the_start(self, batch: Batch) -> Iterator[Batch]:
        if batch.reread:
            with closing(batch.reread()) as batches:
                yield from (self._flatten(each) for each in batches if each and each.size)

    def _reject(self, batch: Batch, fields: list[str], doubtful: Mask) -> RowErrors:
        cause = "the values disagree, so nothing" if self._votes else "nothing"
        projection, errors = self._request.projection, RowErrors()
        for name, rows in zip(fields, map(np.flatnonzero, doubtful), strict=True):
            values = as_text(batch.columns[name]).take(rows).to_pylist()
            reasons = [f"{name} is {shown(x)}, and {cause} tells {self.advice}" for x in values]
            if reasons and projection.is_only_a_feature(name):  # which never costs its record
                self._request.warn(f"{batch.source}: {reasons[0]}.", about=self.advice)
            else:
                errors = dict(zip(rows.tolist(), reasons, strict=True)) | errors
        self._rejected += len(errors)
        # A stray value costs only its row. Rejecting more would bias a report.
        most = (
            max(self._rows / 100, 1) if self._origin == "files" else max(self._rows / 2, _FEW) - 1
        )
        is_all = self._origin == "files" and self._rejected == self._rows
        if errors and self._request.config.is_report and (is_all or self._rejected > most):
            raise ConfigError(f"{batch.place(min(errors))}: {errors[min(errors)]}")
        return errors

    def _warn(self, source: str) -> None:
        setting = f"{self.option} = {self._applied!r}"
        if not self._given and min(self._votes["."], self._votes[","]) >= _FEW:
            self._request.warn(
                f"{source} has both decimal points and decimal commas, so a value such as "
                "1.234 may be misread. Set decimal (--decimal) to say which it has."
            )
        if against(self._votes, self._applied):
            self._request.warn(
                f"{source} has values that do not fit {setting}. They are read "
                "in the one way that they can be, but others like them may be misread."
            )
        elif self._applied and not self._given and self._request.may_grow:
            self._request.warn(
                f"{source} is read with {setting}, as its values show. Set "
                "that in the configuration: a later run may find none that show it."
            )


class _DecimalMark(_OptionInference):
    option = "decimal"
    advice = 'the decimal mark from that for thousands. Set decimal (--decimal) to "." or ","'

    def _inspect(self, batch: Batch) -> tuple[list[str], FormatEvidence]:
        projection, fields = self._request.projection, [*self._request.projection.numbers]
        for name in projection.spread:
            fields += spread_over(name, batch.columns, projection.taken)
        texts, choice = self._texts(batch, fields), self._given or decisive_format(self._votes)
        points = sum(count_of(text, ".") for text in texts.values())
        commas = any(count_of(text, ",") for text in texts.values())
        # A feature may be a list such as 1,5 or a version, so it has no say against the numbers.
        if not choice and (batch.favours_commas or not (points or commas)):
            features = self._texts(batch, [*filter(projection.is_only_a_feature, batch.columns)])
            marks = ",." if batch.favours_commas and not commas else ","
            texts |= {x: y for x, y in features.items() if any(count_of(y, mark) for mark in marks)}
        if not choice and (batch.favours_commas or not points):
            classes = self._texts(batch, projection.classes if batch.is_table else [])
            classes = {name: text for name, text in classes.items() if count_of(text, ",")}
            # A table that writes whole numbers as 3,0 writes them all so.
            if all(matching(x.drop_null(), WHOLE_WITH_COMMA).all() for x in classes.values()):
                texts |= classes
        is_usual = choice == "." or not (choice or batch.favours_commas or self._votes[","])
        if not texts or (is_usual and all(map(_has_only_points, texts.values()))):
            return [], FormatEvidence(+Counter({".": points}), _NONE, _NONE)
        return list(texts), decimal_evidence(self._joined(batch, texts))

    def _doubtful(self, found: FormatEvidence, batch: Batch) -> Mask:
        if self._votes[","] > self._votes["."] or self._given == "," or batch.favours_commas:
            return found.ambiguous
        return found.ambiguous & ~found.customary


class _DateOrder(_OptionInference):
    option = "date_order"
    advice = "day, month and year apart. Set date_order (--date-order) to DMY, MDY or YMD"
    _are_serial: bool | None = None

    def are_serial(self, batch: Batch) -> bool:
        """A file's first rows decide, since seconds from its start may pass through that range."""
        if self._are_serial is None:
            time = self._request.projection.time or ""
            both = chain([batch], islice(self._from_the_start(batch), 1))
            self._are_serial = bool(batch.reread) and all(
                are_serial_dates(x.column(time)) for x in both
            )
            if self._are_serial:
                self._request.warn(f"{batch.source}: {time} is read as a spreadsheet's days.")
        return self._are_serial

    def _inspect(self, batch: Batch) -> tuple[list[str], FormatEvidence]:
        field = self._request.projection.time or ""
        if field in batch.columns and batch.made_of(field, _may_need_an_order):
            return [field], order_evidence(self._joined(batch, self._texts(batch, [field])))
        return [], FormatEvidence(Counter(), _NONE, _NONE)


def _may_need_an_order(column: Any) -> bool:
    if (text := as_text(column)) is None:
        return False
    return bool(matching(text, WEEKDAY + r"\d\d?[./-]", among=~start_with_digits(text, 3)).any())


def _has_only_points(text: Any) -> bool:
    """Whether there is no comma, and no value with several points."""
    return not count_of(text, ",") and (pc.max(pc.count_substring(text, ".")).as_py() or 0) < 2
