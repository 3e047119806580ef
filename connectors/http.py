"""The HTTP client of the schema registry and the notifiers."""

import base64
import logging
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

from streamkpi.errors import ConfigError

if TYPE_CHECKING:
    from urllib3 import PoolManager

# urllib3 logs each request's path, and a webhook's path is a secret. So its records are dropped
# during our requests, and kept for the rest of the program's.
_is_requesting = ContextVar("is_requesting", default=False)
for _module in ("connection", "connectionpool", "poolmanager", "util.retry"):
    logging.getLogger(f"urllib3.{_module}").addFilter(lambda _: not _is_requesting.get())


class Address(NamedTuple):
    url: str  # without the login
    headers: dict[str, str]  # the login, as basic authentication


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def parse_address(
    key: str,
    url: str,
    username: str | None = None,
    password: str | None = None,
    *,
    is_path_secret: bool = False,
) -> Address:
    """Validates the URL that the configuration has at `key`, and splits off its login."""
    try:
        parts = urlsplit(url)
        # An @ in the path may end a password with a / in it, which messages would then show.
        # A secret path is never shown, so it may have an @ after its first segment.
        segments = parts.path.split("/")[: 2 if is_path_secret else None]
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and re.fullmatch("[!-~]+", url) and "@" not in "".join(segments)):
        # The address may hold a password, so it is not repeated.
        raise ConfigError(f"{key}: expected http://HOST:PORT or https://HOST:PORT")
    user = username or unquote(parts.username or "")
    login = _basic_auth(f"{user}:{password or unquote(parts.password or '')}")
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
    return Address(bare, {"Authorization": login} if user else {})


def request(
    url: str,
    headers: Mapping[str, str],
    *,
    tls: ssl.SSLContext,
    timeout: float,
    post: bytes | None = None,
    max_redirects: int = 0,
    max_bytes: int = 0,
    method: str | None = None,
) -> HttpResponse:
    """One attempt on a new connection: a GET, or a POST of `post`. Any status is a response.

    The body is read only if `max_bytes` is set, but for the start of a refusal's. Failures raise
    an OSError that names no path.
    """
    from urllib3 import Retry, exceptions  # slow to import

    retries = Retry(
        connect=0,
        read=0,
        other=0,
        redirect=max_redirects,
        raise_on_redirect=False,
        respect_retry_after_header=False,
    )
    token = _is_requesting.set(True)
    try:
        with (
            _pool_for(url, tls) as pool,
            pool.request(
                method or ("GET" if post is None else "POST"),
                url,
                body=post,
                headers={"User-Agent": "streamkpi", **headers},
                timeout=timeout,
                retries=retries,
                redirect=max_redirects > 0,
                preload_content=False,
            ) as response,
        ):
            body = response.read(max_bytes, decode_content=False) if max_bytes else b""
            if max_bytes and response.length_remaining:
                raise OSError("the answer is cut short")
            if not max_bytes and 400 <= response.status < 500:
                with suppress(exceptions.HTTPError, OSError):
                    body = response.read(100, decode_content=False)
            return HttpResponse(response.status, response.headers, body)
    except (exceptions.HTTPError, ValueError) as error:
        # urllib3's own errors may quote the path. The error that they wrap does not.
        cause: object = error
        while isinstance(cause, exceptions.HTTPError):
            cause = cause.__cause__ or cause.args[-1]
        raise (cause if isinstance(cause, OSError) else OSError(str(cause))) from None
    finally:
        _is_requesting.reset(token)


def _pool_for(url: str, tls: ssl.SSLContext) -> "PoolManager":
    """Applies HTTP_PROXY, HTTPS_PROXY and NO_PROXY, which urllib3 does not read."""
    from urllib.request import getproxies, proxy_bypass

    from urllib3 import PoolManager, ProxyManager

    target = urlsplit(url)
    if not (proxy := getproxies().get(target.scheme)) or proxy_bypass(target.netloc):
        return PoolManager(ssl_context=tls)
    scheme, _, authority = proxy.partition("://") if "://" in proxy else ("http", "", proxy)
    login, _, host = authority.rpartition("@")
    headers = {"Proxy-Authorization": _basic_auth(unquote(login))} if login else {}
    return ProxyManager(f"{scheme}://{host}", proxy_headers=headers, ssl_context=tls)


def _basic_auth(login: str) -> str:
    return f"Basic {base64.b64encode(login.encode()).decode()}"
