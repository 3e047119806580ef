"""What people call the fields, and which field of a sample has such a name."""

from collections.abc import Collection, Iterable

from streamkpi.errors import ConfigError, shown
from streamkpi.ingest.projection import folded

USUAL = {
    "y_true": "label labels target truth ground_truth true_label true_labels actual observed y",
    "y_pred": "prediction predictions predicted pred predicted_label predicted_labels "
    "predicted_class prediction_label pred_label pred_class y_hat yhat forecast",
    "y_score": "score scores y_pred_proba y_proba y_prob proba probas prob probs probability "
    "probabilities predicted_probability prediction_score",
    "timestamp": "@timestamp time ts datetime date event_time prediction_time created_at",
    "id": "request_id prediction_id inference_id event_id transaction_id uuid",
}
ALL_NAMES = [name for role, names in USUAL.items() for name in (role, *names.split())]


class Unclear(ConfigError):
    """More than one answer fits."""


def field_for(role: str, names: Collection[str], source: str) -> str | None:
    """The role's own name wins over a usual one, and a field at the top over a nested one."""
    if role in names:
        return role
    for last_part in (False, True):
        for usual in ([role], USUAL[role].split()):
            found = [name for name in names if _plain(name, last_part) in _all_plain(usual)]
            if len(found) > 1:
                listed = " and ".join(map(shown, found[:5]))
                raise Unclear(
                    f"{source} has {listed}, and each could be {role}. "
                    f"Say which with --{role.replace('_', '-')} (fields.{role})"
                )
            if found:
                return found[0]
    return None


def is_name_for(role: str, name: str) -> bool:
    return _plain(name, last_part=True) in _all_plain([role, *USUAL[role].split()])


def is_usual(name: str) -> bool:
    return _plain(name, last_part=True) in _all_plain(ALL_NAMES)


def _all_plain(names: Iterable[str]) -> set[str]:
    return {name.replace("_", "") for name in names}


def _plain(name: str, last_part: bool) -> str:
    return folded(name.rpartition(".")[2] if last_part else name).replace("_", "")
