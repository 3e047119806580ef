"""Validates a challenger's outputs. A record with a bad one still counts for the champion."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamkpi.analysis.score_or_label import by_role, has_numbered_classes
from streamkpi.ingest.columns import as_compound, as_labels, as_numbers, as_quantiles
from streamkpi.ingest.scores import plain_scores
from streamkpi.ingest.source import Batch
from streamkpi.metrics.base import Metrics, Validated
from streamkpi.metrics.inputs.class_rows import Matrix
from streamkpi.metrics.inputs.columns import Numbers, RowErrors
from streamkpi.metrics.task import ValueType


def read_challenger(
    template: Metrics,
    columns: Mapping[str, Any],
    champion: Validated,
    outputs: Any,
    batch: Batch,
    row_errors: RowErrors,
) -> Validated:
    """`columns` are the champion's inputs. The result's `labelled` marks the valid rows."""
    task, decimal = template.task, batch.format_options.decimal
    if not isinstance(outputs, Matrix):
        is_numeric = any(task.roles[role] is ValueType.NUMBER for role in task.outputs)
        if task.predicts_quantiles:
            outputs = as_quantiles(outputs, decimal)
        else:
            outputs = as_numbers(outputs, decimal) if is_numeric else as_compound(outputs)
    outputs = plain_scores(template, outputs, columns["y_true"], row_errors)
    outputs = list(outputs) if isinstance(outputs, Numbers) else outputs
    # Where the champion gives labels such as 1 and 2, so does the challenger.
    scores = champion.columns["y_score"] if task.roles.get("y_score") is ValueType.NUMBER else None
    positive = template.settings.get("positive")
    may_be_numbers = positive is None or has_numbered_classes(positive)
    are_labels = may_be_numbers and (scores is None or np.isnan(scores))
    roles = by_role(task.name, outputs, wholes_are_labels=are_labels)
    if isinstance(roles.get("y_pred"), list) and task.roles["y_pred"] is ValueType.CLASS:
        roles["y_pred"] = as_labels(roles["y_pred"], decimal)
    roles |= {role: columns[role] for role in ("y_true", "weight") if role in columns}
    events = template.read_columns(roles, row_errors, as_records=True)
    template.find_unlike(champion.columns, events.columns, row_errors)
    has_output = np.ones(batch.size, np.bool_)
    has_output[list(row_errors)] = False
    return Validated(events.columns, has_output)
