"""A ranking's relevant item in a table's cell, which its writer may have taken for a number."""

from decimal import Decimal
from typing import Any

import numpy as np

from streamkpi.errors import shown
from streamkpi.ingest.columns import as_compound, as_text
from streamkpi.ingest.parsing.matching import matching
from streamkpi.metrics.inputs.columns import RowErrors

_AS_A_FLOAT = r"^\s*(?:[1-9](?:[.,][0-9]{1,20})?[eE]\+[01][0-9]|(?:0|[1-9][0-9]{0,14}),0)\s*$"


def read_item_cells(column: Any, row_errors: RowErrors) -> list[Any]:
    """1.004E+03 and 1004,0 are the item 1004. Ids inside a list are never rewritten so."""
    values = as_compound(column)
    if (text := as_text(column)) is None:
        return values
    for row in np.flatnonzero(matching(text, _AS_A_FLOAT)).tolist():
        cell = text[row].as_py()
        number = Decimal(cell.replace(",", "."))
        has_all_digits = len(number.as_tuple().digits) > number.adjusted() and number < 2**53
        if has_all_digits and number == int(number):
            values[row] = int(number)
        else:
            row_errors.setdefault(
                row,
                f"y_true is {shown(cell)}, which may be an id that a spreadsheet has "
                "rounded: export it in full",
            )
    return values
