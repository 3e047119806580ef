"""The common names for each role, such as `label` for y_true, and how fields match them."""

from collections.abc import Collection, Mapping

from streamkpi.errors import ConfigError, shown
from streamkpi.ingest.projection import folded

ALIASES = {
    "y_true": "label labels target truth ground_truth true_label true_labels actual observed y",
    "y_pred": "prediction predictions predicted predict pred predicted_label predicted_labels "
    "predicted_class prediction_label pred_label pred_class y_hat yhat forecast",
    "y_score": "score scores y_pred_proba y_proba y_prob proba probas prob probs probability "
    "probabilities predicted_probability prediction_score",
    "timestamp": "@timestamp time ts datetime date event_time prediction_time created_at",
    "id": "request_id prediction_id inference_id event_id transaction_id uuid",
}
ALL_NAMES = [name for role, names in ALIASES.items() for name in (role, *names.split())]


class AmbiguousSchema(ConfigError):
    """More than one field or task fits the sample, so the user must choose."""


def field_for(
    role: str, names: Collection[str], source: str, known: Mapping[str, str] = ALIASES
) -> str | None:
    """The field for a role. Its own name beats an alias, and a top-level field a nested one."""
    if role in names:
        return role
    for nested in (False, True):
        for aliases in ([role], known[role].split()):
            found = [name for name in names if _matches(name, aliases, nested=nested)]
            if len(found) > 1:
                listed = " and ".join(map(shown, found[:5]))
                raise AmbiguousSchema(
                    f"{source} has {listed}, and each could be {role}. "
                    f"Say which with --{role.replace('_', '-')} (fields.{role})"
                )
            if found:
                return found[0]
    return None


def is_name_for(role: str, name: str, known: Mapping[str, str] = ALIASES) -> bool:
    return _matches(name, [role, *known[role].split()], nested=True)


def is_name_for_any_role(name: str) -> bool:
    return _matches(name, ALL_NAMES, nested=True)


def _matches(name: str, aliases: list[str], *, nested: bool) -> bool:
    """Ignores case and separators. With `nested`, only the last step of a path counts."""
    normalized = folded(name.rpartition(".")[2] if nested else name.lstrip(".")).replace("_", "")
    return any(normalized == alias.replace("_", "") for alias in aliases)
