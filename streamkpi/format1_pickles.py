"""Lets the pickles of format 1 load. They hold names that have changed since."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_TABLES = ("Config", "Fields", "Predictions", "Labels", "LabelFields", "Kafka", "Spark")
_MOVED_CLASSES = {
    "monitor.config": {name: f"config.schema.{name}" for name in _TABLES},
    "monitor.alert_keys": {"AlertKeys": "config.rules.RuleConfig"},
    "monitor.parts": {"Part": "store.format1.Format1Part"},
    "connectors.kafka_python": {"KafkaPython": "connectors.kafka.kafka_python.KafkaPython"},
    "connectors.kafka_confluent": {"Confluent": "connectors.kafka.confluent.Confluent"},
}
_ONCE_PRIVATE = {
    *("_summary", "_waits_for_more", "_is_endless"),
    *("_servers", "_topic", "_options", "_offsets", "_identity"),
}


class LoadsFormat1:
    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({key[1:] if key in _ONCE_PRIVATE else key: x for key, x in state.items()})


def _find(classes: dict[str, str], name: str) -> Any:
    if name not in classes:
        raise AttributeError(name)
    module, _, name = classes[name].rpartition(".")
    return getattr(import_module(f"streamkpi.{module}"), name)


# A pickle names its own class first, whose module imports this one.
for old_name, moved in _MOVED_CLASSES.items():
    stand_in = sys.modules[f"streamkpi.{old_name}"] = ModuleType(f"streamkpi.{old_name}")
    vars(stand_in)["__getattr__"] = partial(_find, moved)
