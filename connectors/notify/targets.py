"""Writes an alert's message for a webhook, Slack or Alertmanager, and posts it."""

import html
import json
import re
import ssl
from functools import cached_property
from http.client import HTTPException
from typing import Any, ClassVar
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, OpenerDirector, Request, build_opener

from streamkpi.config.loading import expand
from streamkpi.config.rules import TargetConfig
from streamkpi.config.schema import Config
from streamkpi.connectors.http import address_of
from streamkpi.errors import ConfigError, printable, shown
from streamkpi.rules.outbox import Message, target_names
from streamkpi.times import DAY, SECOND, format_time, now

_SECONDS_TO_ANSWER = 10
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_ALERTS_PATH = "/api/v2/alerts"


class Undelivered(Exception):
    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause  # the seconds that the target has asked for


class Target:
    """A webhook, which gets each message as it is."""

    SECONDS_BETWEEN_MESSAGES: ClassVar[float] = 0
    SECONDS_BETWEEN_REMINDERS: ClassVar[float | None] = None

    def __init__(self, name: str, keys: TargetConfig, place: str) -> None:
        self.name = name
        url = expand(keys.url, f"{place}.url").strip()
        self._url, login = address_of(f"{place}.url", url, is_path_secret=True)
        self._headers = {"Content-Type": "application/json", "User-Agent": "streamkpi"}
        self._headers |= {"Authorization": f"Basic {login}"} if login else {}
        for header, value in expand(keys.headers, f"{place}.headers").items():
            if not (_HEADER_NAME.fullmatch(header) and value.isascii() and value.isprintable()):
                raise ConfigError(f"{place}.headers: {shown(header)} is not fit for a header")
            self._headers[header] = value

    def __str__(self) -> str:
        return f"{self.name} at {urlsplit(self._url).netloc}"  # the path may be the secret

    def send(self, message: Message) -> None:
        self._post(message, {"Idempotency-Key": message["key"]})

    def remind(self, firing: list[Message]) -> None:
        """For a target that forgets."""

    def _post(self, body: object, headers: dict[str, str] | None = None) -> None:
        request = Request(self._url, json.dumps(body).encode(), self._headers | (headers or {}))
        try:
            self._opener.open(request, timeout=_SECONDS_TO_ANSWER).close()
        except HTTPError as error:
            with error:
                pause = error.headers.get("Retry-After", "")
            seconds = int(pause) if re.fullmatch("[0-9]{1,6}", pause) else 0
            raise Undelivered(f"HTTP status {error.code}", seconds) from None
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            raise Undelivered(printable(str(cause))[:200]) from None

    @cached_property
    def _opener(self) -> OpenerDirector:
        return build_opener(_NoRedirects, HTTPSHandler(context=ssl.create_default_context()))


class _NoRedirects(HTTPRedirectHandler):
    """Following one would turn the POST into a GET, and call its answer a delivery."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Slack(Target):
    SECONDS_BETWEEN_MESSAGES = 1

    def send(self, message: Message) -> None:
        where = "".join(f", {field} = {value}" for field, value in message["segment"].items())
        lines = [f"{message['status'].upper()}: {message['name']} ({message['monitor']}{where})"]
        if message["resolved"]:
            by = f", by {message['closed_by']}" if message["closed_by"] else ""
            lines += [f"From {message['opened']} to {message['resolved']}{by}."]
        else:
            lines += [message["summary"], *_causes(message), f"Since {message['opened']}."]
        text = html.escape("\n".join(map(printable, lines)), quote=False)
        self._post({"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False})


class Alertmanager(Target):
    SECONDS_BETWEEN_REMINDERS = 60  # it loses its alerts when it restarts

    def __init__(self, name: str, keys: TargetConfig, place: str) -> None:
        super().__init__(name, keys, place)
        parts = urlsplit(self._url)
        path = parts.path.rstrip("/").removesuffix(_ALERTS_PATH) + _ALERTS_PATH
        self._url = parts._replace(path=path).geturl()

    def send(self, message: Message) -> None:
        self._post([_for_alertmanager(message)])

    def remind(self, firing: list[Message]) -> None:
        self._post(list(map(_for_alertmanager, firing)))


def _causes(message: Message) -> list[str]:
    return [cause["summary"] for cause in message["causes"]]


def _for_alertmanager(message: Message) -> dict[str, Any]:
    labels = {"alertname": message["name"], "model": message["monitor"]}
    labels |= {"severity": message["severity"]} if message["severity"] else {}
    for field, value in message["segment"].items():
        labels |= {"segment": field, "segment_value": value}
    notes = ("summary", "value", "opened", "resolved", "closed_by", "id")
    # Its times are the wall clock's. A far end keeps a monitor's death from reading as good news.
    end = now() - SECOND if message["resolved"] else now() + 7 * DAY
    annotations = {key: str(message[key]) for key in notes if message[key] is not None}
    annotations |= {"causes": "\n".join(_causes(message))} if message["causes"] else {}
    return {
        "labels": labels,
        "annotations": annotations,
        "startsAt": format_time(now() - 2 * SECOND),
        "endsAt": format_time(end),
    }


_KINDS = {"webhook": Target, "slack": Slack, "alertmanager": Alertmanager}


def targets_of(config: Config) -> list[Target]:
    named = zip(target_names(config), config.notify, strict=True)
    return [_KINDS[keys.kind](name, keys, f"notify[{at}]") for at, (name, keys) in enumerate(named)]
