"""`--gate`: an exit status by which a deployment can be stopped."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn

import typer

from streamkpi.errors import ConfigError, shown

if TYPE_CHECKING:
    from streamkpi.config.schema import Config
    from streamkpi.metrics.base import Figures

_FAILED = 3

log = logging.getLogger("streamkpi")


def require_rules(config: "Config") -> None:
    if not config.alerts:
        raise ConfigError(
            "--gate: there are no [[alerts]] in a configuration, so the gate has nothing to check"
        )


def check_rules(summary: "Figures") -> None:
    rules = summary.get("rules", [])
    if firing := _names(x for x in rules if x["state"] == "firing"):
        fail(f"The gate fails. Firing: {firing}.")
    if "where" in summary and not summary["events"]["read"]:
        raise ConfigError(
            "--gate: no record in the range fits --where, so the gate has nothing to check"
        )
    judged = {x["name"] for x in rules if x["state"] in ("ok", "pending")}
    doubts = {
        "had nothing to judge": (x for x in rules if x["name"] not in judged),
        "are pending": (x for x in rules if x["state"] == "pending"),
        "fired earlier": summary["alerts"],
    }
    for doubt, found in doubts.items():
        if names := _names(found):
            log.warning("The gate passes, but some rules %s: %s.", doubt, names)


def fail(message: str) -> NoReturn:
    log.error("%s", message)
    raise typer.Exit(_FAILED)


def _names(rules: Iterable["Figures"]) -> str:
    return ", ".join(dict.fromkeys(shown(rule["name"]) for rule in rules))
