"""Sets a report up to compare two columns of a file."""

from collections.abc import Mapping
from typing import Any

from streamkpi.config.class_columns import is_spread
from streamkpi.config.schema import Config
from streamkpi.errors import ConfigError, check_choice
from streamkpi.ingest.inference.schema import SchemaInference, inferred_config
from streamkpi.ingest.inference.value_types import kind_of
from streamkpi.ingest.source import Side, Source
from streamkpi.metrics.task import TASKS


def comparing_config(
    keys: Mapping[str, Any], sources: Mapping[Side, Source], baseline: str, candidate: str
) -> Config:
    """The baseline is the model, as a score or a prediction, and the candidate its challenger."""
    task = keys["task"]
    check_choice("task", task, list(TASKS))
    if not (baseline and candidate) or baseline == candidate:
        raise ConfigError("--baseline and --candidate must name two different fields")

    def as_role(role: str) -> dict[str, Any]:
        outputs = dict.fromkeys(TASKS[task].outputs, "") | {role: baseline}
        return {**keys, "fields": keys["fields"] | outputs | {"challenger": candidate}}

    is_score = task == "multiclass" and is_spread(baseline)
    if task in ("binary", "multiclass") and not is_score:
        kind = kind_of(SchemaInference(as_role("y_pred"), sources).sample().values(baseline))
        numbers = ["fractions", *([] if keys.get("positive") else ["whole numbers"])]
        is_score = kind in (numbers if task == "binary" else ["mappings"])
    return inferred_config(as_role("y_score" if is_score else "y_pred"), sources)
