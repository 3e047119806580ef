"""Alerts and mutes for Prometheus's Alertmanager, which goes by its own clock."""

import json
import logging
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, urlsplit

from streamkpi.config.rules import TargetConfig
from streamkpi.connectors.notify.notifier import DeliveryError, Notifier, causes_in, closing_caveat
from streamkpi.state.alerts import Message
from streamkpi.state.windows import Slice
from streamkpi.times import DAY, SECOND, format_time, instant_of, now

_API = "/api/v2"
# Its Date header has only whole seconds. A resolution is dated 2 s back, which covers this much.
_TOLERATED_SKEW = 3 * SECOND // 2
_NOTES = ("summary", "value", "opened", "resolved", "closed_by", "id", "kind")

log = logging.getLogger("streamkpi")


class Alertmanager(Notifier):
    SECONDS_BETWEEN_REMINDERS = 60  # Alertmanager loses its alerts when it restarts

    def __init__(self, keys: TargetConfig, place: str) -> None:
        super().__init__(keys, place)
        parts = urlsplit(self._url)
        self._api = parts._replace(
            path=parts.path.rstrip("/").removesuffix(f"{_API}/alerts") + _API
        )
        self._url, self._skew = self._address("alerts"), 0
        self._checked: set[str] = set()  # the alerts that are known to have no silence of ours

    def send(self, message: Message) -> None:
        self._post_alerts([message])
        if message["id"] not in self._checked:
            self._silence([message])
        if message["resolved"]:
            self._checked.discard(message["id"])

    def identity(self, message: Message) -> object:
        return _labels_of(message)

    def remind(self, firing: list[Message]) -> None:
        self._post_alerts(firing)
        self._silence([x for x in firing if x["muted_until"] or x["id"] not in self._checked])

    def _post_alerts(self, messages: list[Message]) -> None:
        """Posts again if our clock proves to be ahead, since an end in its future is no end."""
        for _ in range(2):
            assumed = self._skew
            response = self._post([_as_alert(each, now() + assumed) for each in messages])
            with suppress(ValueError):
                date = parsedate_to_datetime(response.headers.get("Date", ""))
                self._skew = instant_of(date) - now()
            if assumed - self._skew < _TOLERATED_SKEW:
                return

    def _silence(self, messages: list[Message]) -> None:
        """Silences the muted alerts, and only those. To end one would announce it as resolved."""
        if not messages:
            return
        try:
            answer = self._request(self._address("silences"), max_bytes=2**26)
            ours = [
                x
                for x in json.loads(answer.body)
                if x["createdBy"] == "streamkpi" and x["status"]["state"] != "expired"
            ]
            for message in messages:
                self._update_silence(message, ours)
        except (DeliveryError, ValueError, LookupError, TypeError) as error:
            if any(message.get("muted_until") for message in messages):
                log.warning("Cannot silence a muted alert in %s: %s.", self, error)

    def _update_silence(self, message: Message, silences: list[Any]) -> None:
        until, about = message.get("muted_until"), f"The alert {message['id']} is muted until "
        own = {x["comment"]: x["id"] for x in silences if x["comment"].startswith(about)}
        self._checked.discard(message["id"])
        if until and not own.pop(about + until, None):
            # Absent labels count too, or alerts that have them would be silenced with it.
            labels = dict.fromkeys(("slot", "monitor_instance", "segment"), "") | _labels_of(
                message
            )
            silence = {
                "matchers": [{"name": x, "value": y, "isRegex": False} for x, y in labels.items()],
                "startsAt": format_time(now() + self._skew),
                "endsAt": format_time(instant_of(datetime.fromisoformat(until)) + self._skew),
                "createdBy": "streamkpi",
                "comment": about + until,
            }
            self._request(self._address("silences"), post=json.dumps(silence).encode())
        for outdated in own.values():
            self._request(self._address(f"silence/{quote(outdated, safe='')}"), method="DELETE")
        if not until:
            self._checked.add(message["id"])

    def _address(self, path: str) -> str:
        return self._api._replace(path=f"{self._api.path}/{path}").geturl()


def _labels_of(message: Message) -> dict[str, str]:
    labels = {
        **message.get("labels", {}),
        "alertname": message["name"],
        "model": message["monitor"],
    }
    labels |= {"severity": message["severity"], "monitor_instance": message.get("instance")}
    labels |= Slice.of(message["segment"]).to_labels()
    # So that the end of one alert does not resolve another of the same rule.
    labels |= {"slot": message.get("slot") or None}
    return {name: str(value) for name, value in labels.items() if value is not None}


def _as_alert(message: Message, present: int) -> dict[str, Any]:
    annotations = {key: message.get(key) for key in _NOTES} | {
        "causes": "\n".join(causes_in(message)),
        "fields": ", ".join(message.get("fields", [])),
        "runbook_url": message.get("runbook"),
        "description": closing_caveat(message),
    }
    # With a distant end, a dead monitor resolves no alert.
    end = present - 2 * SECOND if message["resolved"] else present + 7 * DAY
    return {
        "labels": _labels_of(message),
        "annotations": {key: str(x) for key, x in annotations.items() if x not in (None, "")},
        "startsAt": format_time(present - 3 * SECOND),
        "endsAt": format_time(end),
    } | ({"generatorURL": message["url"]} if message.get("url") else {})
