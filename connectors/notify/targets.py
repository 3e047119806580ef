"""Writes an alert's message for a webhook, Slack or Alertmanager, and posts it."""

import html
import json
import re
import ssl
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import urlsplit

from streamkpi.config.loading import expand
from streamkpi.config.rules import TargetConfig
from streamkpi.config.schema import Config
from streamkpi.connectors.http import parse_address, request
from streamkpi.errors import ConfigError, printable, shown
from streamkpi.rules.outbox import target_names
from streamkpi.state.alerts import Message
from streamkpi.times import DAY, SECOND, format_time, now

TIMEOUT = 10  # seconds
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_MOST_FIELDS = 10
_ALERTS_PATH = "/api/v2/alerts"


class DeliveryError(Exception):
    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause  # in seconds, as Retry-After asks


class Notifier:
    """Posts each message unchanged, as a webhook takes it. Subclasses reformat the message."""

    SECONDS_BETWEEN_MESSAGES: ClassVar[float] = 0
    SECONDS_BETWEEN_REMINDERS: ClassVar[float | None] = None

    def __init__(self, name: str, keys: TargetConfig, place: str) -> None:
        self.name = name
        url = expand(keys.url, f"{place}.url").strip()
        self._url, login_headers = parse_address(f"{place}.url", url, is_path_secret=True)
        self._headers = {"Content-Type": "application/json"} | login_headers
        for header, value in expand(keys.headers, f"{place}.headers").items():
            if not (_HEADER_NAME.fullmatch(header) and value.isascii() and value.isprintable()):
                raise ConfigError(f"{place}.headers: {shown(header)} is not fit for a header")
            self._headers[header.title()] = value  # to override ours, whatever its case

    def __str__(self) -> str:
        return f"{self.name} at {urlsplit(self._url).netloc}"  # the path may be the secret

    def send(self, message: Message) -> None:
        self._post(message, {"Idempotency-Key": message["key"]})

    def remind(self, firing: list[Message]) -> None:
        """Sends the firing alerts again, for a target that does not persist them."""

    def _post(self, body: object, headers: dict[str, str] | None = None) -> None:
        data, headers = json.dumps(body).encode(), self._headers | (headers or {})
        try:
            # No redirects: one may turn the POST into a GET, whose 200 would pass for a delivery.
            response = request(self._url, headers, post=data, tls=self._tls, timeout=TIMEOUT)
        except OSError as error:
            raise DeliveryError(printable(str(error))[:200]) from None
        if not 200 <= response.status < 300:
            pause = response.headers.get("Retry-After", "")
            seconds = int(pause) if re.fullmatch("[0-9]{1,6}", pause) else 0
            raise DeliveryError(f"HTTP status {response.status}", seconds)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()


class Slack(Notifier):
    SECONDS_BETWEEN_MESSAGES = 1

    def send(self, message: Message) -> None:
        where = "".join(f", {field} = {value}" for field, value in message["segment"].items())
        lines = [f"{message['status'].upper()}: {message['name']} ({message['monitor']}{where})"]
        if message["resolved"]:
            lines += _subject(message)  # the rule may have other alerts, which are still open
            by = f", by {message['closed_by']}" if message["closed_by"] else ""
            lines += [f"From {message['opened']} to {message['resolved']}{by}."]
        else:
            lines += [message["summary"], *_causes(message), f"Since {message['opened']}."]
        text = html.escape("\n".join(map(printable, lines)), quote=False)
        self._post({"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False})


class Alertmanager(Notifier):
    SECONDS_BETWEEN_REMINDERS = 60  # Alertmanager loses its alerts when it restarts

    def __init__(self, name: str, keys: TargetConfig, place: str) -> None:
        super().__init__(name, keys, place)
        parts = urlsplit(self._url)
        path = parts.path.rstrip("/").removesuffix(_ALERTS_PATH) + _ALERTS_PATH
        self._url = parts._replace(path=path).geturl()

    def send(self, message: Message) -> None:
        self._post([_for_alertmanager(message)])

    def remind(self, firing: list[Message]) -> None:
        self._post(list(map(_for_alertmanager, firing)))


def _subject(message: Message) -> list[str]:
    if message.get("kind") == "surge":
        return ["This is the end of the surge only."]
    fields = message.get("fields", [])
    more = f" and {len(fields) - _MOST_FIELDS:,} more" * (len(fields) > _MOST_FIELDS)
    return [f"It was about {', '.join(fields[:_MOST_FIELDS])}{more}."] if fields else []


def _causes(message: Message) -> list[str]:
    return [cause["summary"] for cause in message["causes"]]


def _for_alertmanager(message: Message) -> dict[str, Any]:
    labels = {"alertname": message["name"], "model": message["monitor"]}
    labels |= {"severity": message["severity"]} if message["severity"] else {}
    for field, value in message["segment"].items():
        labels |= {"segment": field, "segment_value": value}
    # So that the end of one alert does not resolve another of the same rule.
    labels |= {"slot": str(slot)} if (slot := message.get("slot")) else {}
    notes = ("summary", "value", "opened", "resolved", "closed_by", "id")
    # Alertmanager goes by the wall clock. With a distant end, a dead monitor resolves no alert.
    end = now() - SECOND if message["resolved"] else now() + 7 * DAY
    annotations = {key: str(message[key]) for key in notes if message[key] is not None}
    annotations |= {"causes": "\n".join(_causes(message))} if message["causes"] else {}
    annotations |= {"kind": message["kind"]} if "kind" in message else {}
    annotations |= {"fields": ", ".join(message["fields"])} if message.get("fields") else {}
    return {
        "labels": labels,
        "annotations": annotations,
        "startsAt": format_time(now() - 2 * SECOND),
        "endsAt": format_time(end),
    }


_KINDS = {"webhook": Notifier, "slack": Slack, "alertmanager": Alertmanager}


def notifiers_for(config: Config) -> list[Notifier]:
    named = zip(target_names(config), config.notify, strict=True)
    return [_KINDS[keys.kind](name, keys, f"notify[{at}]") for at, (name, keys) in enumerate(named)]
