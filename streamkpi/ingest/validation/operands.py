"""Reads the fields that custom metrics need. A bad value never costs its record."""

import logging

import numpy as np

from streamkpi.config.custom_metrics import field_operands
from streamkpi.config.expressions import Operand
from streamkpi.config.schema import Config
from streamkpi.errors import shown
from streamkpi.ingest.columns import as_labels
from streamkpi.ingest.events import LACKING
from streamkpi.ingest.fields import comparable
from streamkpi.ingest.source import Batch
from streamkpi.ingest.validation.features import read_feature
from streamkpi.metrics.inputs.columns import Floats, Mask, read_distinct
from streamkpi.metrics.values import is_missing_or_nan

log = logging.getLogger("streamkpi")

_BOOLEANS = {"true": 1.0, "false": 0.0}


class OperandReader:
    def __init__(self, config: Config) -> None:
        self._operands = field_operands(config.metrics)
        # A report says so in a note.
        self._unchecked = [] if config.is_report else list(self._operands)

    def read(self, batch: Batch, usable: Mask) -> dict[str, Floats]:
        columns = {x.key: _numbers(batch, x) for x in self._operands}
        while self._unchecked and usable.any():
            if (columns[(operand := self._unchecked.pop()).key][usable] == LACKING).all():
                log.warning(
                    "The first records have no usable %s, so custom metrics that read it leave "
                    "them out.",
                    shown(operand.name),
                )
        return columns


def _numbers(batch: Batch, operand: Operand) -> Floats:
    column, decimal = batch.column(operand.name), batch.format_options.decimal
    if operand.text is not None:
        coded, wanted = as_labels(column, decimal), comparable(operand.text)

        def equals(value: object) -> float:
            # As in a segment, NA may be North America.
            is_given = value.strip() if isinstance(value, str) else not is_missing_or_nan(value)
            return comparable(value) == wanted if is_given else LACKING

        found: Floats = np.array(read_distinct(coded, equals, {}, LACKING), np.float64)
        return found.take(coded.codes)
    values = read_feature(column, decimal)
    assert values.numbers is not None
    if (words := values.categories) is None:
        return values.numbers
    numbers = np.where(np.isnan(values.numbers), LACKING, values.numbers)
    meanings = np.array([_BOOLEANS.get(name.lower(), LACKING) for name in words.names])
    numbers[words.is_filled] = meanings[words.entry_codes()]
    return numbers
