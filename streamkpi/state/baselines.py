"""Which pinned panes serve as whose baseline. Pinned panes outlive the windows they came from."""

import secrets
from typing import Any

import msgspec

from streamkpi.alerts.fields.vocabulary import Vocabulary
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.panes import Panes
from streamkpi.state.windows import Window

CALIBRATION_OWNER, REFERENCE_OWNER = "calibration", "reference"


class Pin(msgspec.Struct, omit_defaults=True):
    """Several owners may share one id. The store deletes the panes once none refers to them."""

    id: str
    span: Window
    summary: dict[str, Any] | None = None  # in place of an id and panes, for a rule of format 1
    # For reference data, which has no span:
    source: str | None = None
    version: str = ""  # it changes with the data, and not when more of its fields are read


PINS: MapState[Pin] = MapState("pin", Pin)  # by owner
VOCABULARIES: MapState[Vocabulary] = MapState("vocabulary", Vocabulary)  # the reference's, by field


def rule_owner(rule: str) -> str:
    return f"rule {rule}"


def field_owner(field: str) -> str:
    return f"field {field}"


def pin(delta: Delta, span: Window, panes: Panes) -> Pin:
    made = Pin(secrets.token_hex(8), span)
    delta.baselines[made.id] = panes
    return made
