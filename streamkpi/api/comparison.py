"""Configures a report that compares two models' columns in one source."""

from collections.abc import Mapping
from typing import Any

from streamkpi.config.class_columns import is_spread
from streamkpi.config.schema import Config
from streamkpi.errors import ConfigError, check_choice
from streamkpi.ingest.inference.schema import SchemaInference, inferred_config
from streamkpi.ingest.inference.value_types import value_kind
from streamkpi.ingest.source import Side, Source
from streamkpi.metrics.task import TASKS, ValueType


def comparison_config(
    keys: Mapping[str, Any], sources: Mapping[Side, Source], baseline: str, candidate: str
) -> Config:
    """Makes the baseline y_score or y_pred, by its values, and the candidate the challenger."""
    check_choice("task", keys["task"], list(TASKS))
    task = TASKS[keys["task"]]
    if not (baseline and candidate) or baseline == candidate:
        raise ConfigError("--baseline and --candidate must name two different fields")

    def as_role(role: str) -> dict[str, Any]:
        outputs = dict.fromkeys(task.outputs, "") | {role: baseline}
        return {**keys, "fields": keys["fields"] | outputs | {"challenger": candidate}}

    has_class_scores = task.roles.get("y_score") is ValueType.CLASS_SCORES
    is_score = "y_pred" not in task.outputs or (has_class_scores and is_spread(baseline))
    if "y_score" in task.outputs and not is_score:
        kind = value_kind(SchemaInference(as_role("y_pred"), sources).sample().values(baseline))
        numbers = ["fractions", *([] if keys.get("positive") else ["whole numbers"])]
        is_score = kind in (["mappings"] if has_class_scores else numbers)
    return inferred_config(as_role("y_score" if is_score else "y_pred"), sources)
