"""A ranking's relevant item in a table's cell, which its writer may have taken for a number."""

import re
from decimal import Decimal
from typing import Any

import numpy as np

from streamkpi.errors import InvalidEvent, shown
from streamkpi.ingest.columns import as_compound, as_text
from streamkpi.ingest.parsing.matching import matching
from streamkpi.metrics.inputs.columns import RowErrors
from streamkpi.metrics.values import FORMULA_ERROR

_AS_A_FLOAT = r"[1-9](?:[.,][0-9]{1,20})?[eE]\+[01][0-9]|(?:0|[1-9][0-9]{0,14}),0"
_THOUSANDS = "|".join(f"(?:[{mark}][0-9]{{3}}){{1,4}}" for mark in ",.'\u2019 \u00a0\u202f\u2009")
_LAKHS = "(?:,[0-9]{2}){1,4},[0-9]{3}"
_GROUPED = f"([1-9][0-9]{{0,2}})({_THOUSANDS}|{_LAKHS})(?:([.,])0{{1,2}})?"
_REWRITTEN = rf"^\s*(?:{_AS_A_FLOAT}|{_GROUPED}|{FORMULA_ERROR})\s*$"


def read_item_cells(
    column: Any, row_errors: RowErrors, decimal: str | None, *, favours_commas: bool
) -> list[Any]:
    """1.004E+03, 1004,0 and 1,004 are the item 1004. Ids inside a list are never rewritten so."""
    values = as_compound(column)
    if (text := as_text(column)) is None:
        return values
    for row in np.flatnonzero(matching(text, _REWRITTEN)).tolist():
        cell = text[row].as_py().strip()
        try:
            if re.fullmatch(FORMULA_ERROR, cell):
                raise InvalidEvent("is a spreadsheet's error, not an id")
            if grouped := re.fullmatch(_GROUPED, cell):
                values[row] = _from_groups(grouped, decimal, favours_commas)
            else:
                values[row] = _from_float(cell)
        except InvalidEvent as error:
            row_errors.setdefault(row, f"y_true is {shown(cell)}, which {error}")
    return values


def _from_float(cell: str) -> int:
    number = Decimal(cell.replace(",", "."))
    has_all_digits = len(number.as_tuple().digits) > number.adjusted() and number < 2**53
    if not (has_all_digits and number == int(number)):
        raise InvalidEvent("may be an id that a spreadsheet has rounded: export it in full")
    return int(number)


def _from_groups(cell: re.Match[str], decimal: str | None, favours_commas: bool) -> int | str:
    """As for a number, the decimal mark tells what separates thousands."""
    first, rest, own_decimal = cell.groups()
    mark, decimal = rest[0], own_decimal or decimal
    if decimal and decimal != mark:
        return int(first + rest.replace(mark, ""))
    if mark == "." and (decimal or not favours_commas):
        return cell[0]  # such as a section's number
    raise InvalidEvent(
        "may be an id with a thousands separator. If so, set decimal (--decimal) to the "
        "file's decimal mark. If not, write a list in JSON"
    )
