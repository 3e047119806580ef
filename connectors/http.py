"""Web addresses from the configuration, which may hold a login."""

import base64
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from streamkpi.errors import ConfigError


class Address(NamedTuple):
    url: str  # without the login
    login: str | None  # for HTTP's basic authentication


def address_of(
    key: str,
    url: str,
    username: str | None = None,
    password: str | None = None,
    *,
    is_path_secret: bool = False,
) -> Address:
    """A path that is secret is never shown, so past its first part it may have an @."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    # An @ in the path may be the end of a password with a / in it.
    is_plain = url.isascii() and url.isprintable() and " " not in url
    checked = slice(2 if is_path_secret else None)
    if not (is_valid and is_plain and "@" not in "".join(parts.path.split("/")[checked])):
        # The address may hold a password, so it is not repeated.
        raise ConfigError(f"{key}: expected http://HOST:PORT or https://HOST:PORT")
    user = username or unquote(parts.username or "")
    secret = f"{user}:{password or unquote(parts.password or '')}"
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
    return Address(bare, base64.b64encode(secret.encode()).decode() if user else None)
