"""Posts an alert's message to a webhook. Other kinds of target reformat it first."""

import json
import re
import ssl
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import urlsplit

from streamkpi.config.loading import expand
from streamkpi.config.rules import TargetConfig
from streamkpi.connectors.http import HttpResponse, parse_address, request
from streamkpi.errors import ConfigError, printable, shown
from streamkpi.state.alerts import LATE_RECORDS, Message

TIMEOUT = 10  # seconds
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_PASSING = 408, 409, 423, 425, 429  # the other statuses from 400 to 499 are final
# As Slack's channel_is_archived. Any other body may repeat the address, which is secret.
_ERROR_CODE = re.compile(rb"[a-z]+(_[a-z]+)+")


class DeliveryError(Exception):
    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause  # in seconds, as Retry-After asks


class FinalRefusal(DeliveryError):
    """The target has answered, and would refuse the message again until someone mends it."""


class Notifier:
    """Posts each message unchanged, as a webhook takes it. Subclasses reformat the message."""

    SECONDS_BETWEEN_MESSAGES: ClassVar[float] = 0
    SECONDS_BETWEEN_REMINDERS: ClassVar[float | None] = None

    def __init__(self, keys: TargetConfig, place: str) -> None:
        self._kind = keys.kind
        url = expand(keys.url, f"{place}.url").strip()
        self._url, login_headers = parse_address(f"{place}.url", url, is_path_secret=True)
        self._headers = {"Content-Type": "application/json"} | login_headers
        for header, value in expand(keys.headers, f"{place}.headers").items():
            if not (_HEADER_NAME.fullmatch(header) and value.isascii() and value.isprintable()):
                raise ConfigError(f"{place}.headers: {shown(header)} is not fit for a header")
            self._headers[header.title()] = value  # to override ours, whatever its case

    def __str__(self) -> str:
        return f"{self._kind} at {urlsplit(self._url).netloc}"  # the path may be the secret

    def send(self, message: Message) -> None:
        self._post(message, {"Idempotency-Key": message["key"]})

    def identity(self, message: Message) -> object:
        """What the target tells alerts apart by."""
        return message["id"]

    def remind(self, firing: list[Message]) -> None:
        """Sends the firing alerts again, for a target that does not persist them."""

    def _post(self, body: object, headers: dict[str, str] | None = None) -> HttpResponse:
        return self._request(self._url, headers, post=json.dumps(body).encode())

    def _request(
        self, url: str, headers: dict[str, str] | None = None, **keys: Any
    ) -> HttpResponse:
        try:
            # No redirects: one may turn the POST into a GET, whose 200 would pass for a delivery.
            headers = self._headers | (headers or {})
            response = request(url, headers, tls=self._tls, timeout=TIMEOUT, **keys)
        except OSError as error:
            raise DeliveryError(printable(str(error))[:200]) from None
        if 200 <= response.status < 300:
            return response
        cause, code = f"HTTP status {response.status}", _ERROR_CODE.fullmatch(response.body.strip())
        if 400 <= response.status < 500 and response.status not in _PASSING:
            raise FinalRefusal(f"{cause}, {code[0].decode()}" if code else cause)
        pause = response.headers.get("Retry-After", "")
        raise DeliveryError(cause, int(pause) if re.fullmatch("[0-9]{1,6}", pause) else 0)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()


def causes_in(message: Message) -> list[str]:
    return [cause["summary"] for cause in message["causes"]]


def closing_caveat(message: Message) -> str | None:
    """For an alert that something other than the data has ended."""
    if message["closed_by"] in (None, LATE_RECORDS):
        return None
    return f"It was closed by {message['closed_by']}, which does not mean that the fault is over."
