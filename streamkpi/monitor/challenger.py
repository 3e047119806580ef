"""A challenger's outputs. Whatever is wrong with one, its record counts for the champion."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamkpi.analysis.outputs import by_role, has_numbered_classes
from streamkpi.errors import counted, shown
from streamkpi.metrics.base import Events, Metrics
from streamkpi.metrics.class_rows import Matrix
from streamkpi.metrics.columns import Faults
from streamkpi.monitor.columns import as_compound, as_labels, as_numbers
from streamkpi.monitor.config import Config
from streamkpi.monitor.panes import OVERALL, Extra, Pane
from streamkpi.monitor.source import Batch


def read_challenger(
    template: Metrics,
    columns: Mapping[str, Any],
    champion: Events,
    outputs: Any,
    batch: Batch,
    faults: Faults,
) -> Events:
    """`columns` are the champion's, as they came. The result's `labelled` have no fault."""
    task = template._TASK
    if not isinstance(outputs, Matrix):
        is_numeric = task in ("binary", "regression")
        outputs = (
            as_numbers(outputs, batch.spelling.decimal) if is_numeric else as_compound(outputs)
        )
    # Where the champion gives labels such as 1 and 2, so does the challenger.
    scores = champion.columns[1] if task == "binary" else None
    positive = template._settings.get("positive")
    may_be_numbers = positive is None or has_numbered_classes(positive)
    are_labels = may_be_numbers and (scores is None or np.isnan(scores))
    roles = by_role(task, outputs, wholes_are_labels=are_labels)
    if "y_pred" in template._LABELS and isinstance(roles.get("y_pred"), list):
        roles["y_pred"] = as_labels(roles["y_pred"])
    roles |= {role: columns[role] for role in ("y_true", "weight") if role in columns}
    events = template._read_columns(roles, faults, as_records=True)
    has_output = np.ones(batch.size, np.bool_)
    has_output[list(faults)] = False
    return Events(events.columns, has_output)


class Contest:
    """The champion against the challenger, over a range of windows."""

    def __init__(self, config: Config) -> None:
        self._config, self._field = config, config.fields.challenger or ""
        self._total = Pane.empty(config, OVERALL).comparison(self._field) if self._field else None
        self.needs = Extra.COMPARISONS if self._field else Extra.NONE

    def take(self, start: int, window: Pane, *, is_counted: bool) -> dict[str, Any]:
        """The window's own figures."""
        if not (is_counted and self._total and (own := window.comparisons.get(self._field))):
            return {}
        self._total._merge(own, start if self._config.window else None)
        return {"comparison": own._sides()}

    def figures(self, events: int) -> dict[str, Any]:
        if not self._total:
            return {}
        figures = self._total.result()
        if left_out := events - figures["baseline"]["metrics"]["count"]:
            figures["notes"].append(
                f"The comparison leaves out {counted(left_out, 'event')} without a usable "
                f"{shown(self._field)}, for both models."
            )
        return {"comparison": figures}

    def notes(self) -> list[str]:
        """Its figures have their own."""
        return []
