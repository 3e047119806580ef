"""The features and the challenger's output, which a waiting row keeps until it has a label."""

from itertools import repeat
from typing import Any

import numpy as np

from streamkpi.config.schema import Config
from streamkpi.ingest.events import FieldValues
from streamkpi.join.pending import Row
from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.plain import as_plain, from_plain
from streamkpi.metrics.task import Columns, select_rows
from streamkpi.state.aggregation import Rows
from streamkpi.state.components import Context


class ExtrasFormat:
    def __init__(self, config: Config, stored: list[str], kinds: Columns) -> None:
        """`stored` is all that rows have ever kept, in order. `kinds` are the events' columns."""
        self._roles, self._kinds = list(kinds), list(kinds.values())
        self._kept = {
            name: field for name, field in config.kept_by_rows().items() if name in stored
        }
        self._places = {name: stored.index(name) for name in self._kept}

    def pack(self, context: Context, rows: Rows) -> Any:
        """A tuple for each row."""
        if not self._places:
            return repeat(())
        columns: list[list[Any]] = [[None] * len(rows)] * (max(self._places.values()) + 1)
        for name, feature in self._kept.items():
            columns[self._places[name]] = (
                _plain_outputs(context.challenger, rows)
                if feature is None
                else _plain_values(context.observed[feature][rows])
            )
        return zip(*columns, strict=True)

    def unpack(self, rows: list[Row]) -> Context:
        observed, challenger = {}, None
        for name, feature in self._kept.items():
            at = self._places[name]
            values = [row.extras[at] if at < len(row.extras) else None for row in rows]
            if feature is None:
                challenger = self._outputs(values)
            else:
                observed[feature] = FieldValues.of(values)  # None in a row from before it was named
        return Context(observed, challenger)

    def _outputs(self, values: list[Any]) -> Validated:
        blank: list[Any] = [{} if isinstance(kind, ClassRows) else None for kind in self._kinds[1:]]
        columns = zip(*(blank if each is None else each for each in values), strict=True)
        has_output = np.array([each is not None for each in values], np.bool_)
        return Validated(
            dict(zip(self._roles, (None, *map(from_plain, columns, self._kinds[1:])), strict=True)),
            has_output,
        )


def _plain_outputs(challenger: Validated | None, rows: Rows) -> list[Any]:
    assert challenger
    assert challenger.labelled is not None
    columns = (
        repeat(None) if x is None else as_plain(x)
        for x in list(select_rows(challenger.columns, rows).values())[1:]
    )
    outputs = zip(*columns, strict=False)
    return [
        x if has else None
        for has, x in zip(challenger.labelled[rows].tolist(), outputs, strict=True)
    ]


def _plain_values(observed: FieldValues) -> list[Any]:
    assert observed.numbers is not None
    values: list[Any] = observed.numbers.tolist()
    if (categories := observed.categories) is not None:
        rows = np.flatnonzero(categories.is_filled).tolist()
        for row, code in zip(rows, categories.entry_codes().tolist(), strict=True):
            values[row] = categories.names[code]
    return values
