"""Who may ask."""

import hmac
import ipaddress
from urllib.parse import urlsplit

import msgspec
from werkzeug import Request, Response

from streamkpi.config.loading import expand
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError, shown


def settled(keys: ServeConfig) -> ServeConfig:
    """With variables filled in. Refuses to open the figures to a network by accident."""
    keys = msgspec.convert(expand(msgspec.to_builtins(keys), "serve"), ServeConfig)
    keys.check()
    if keys.token is not None and not (keys.token and keys.token == keys.token.strip()):
        raise ConfigError("serve.token: must not be empty, nor start or end with a space")
    for host in keys.allowed_hosts:
        if not _host_of(host) or "*" in host:
            raise ConfigError(
                f"serve.allowed_hosts: give a name such as kpi.example or [::5], not {shown(host)}"
            )
    if not (_is_loopback(keys.host) or keys.token or keys.allow_anonymous):
        raise ConfigError(
            f"serve.host: on {shown(keys.host)} other machines could read the figures. "
            "Set serve.token, or else serve.allow_anonymous = true"
        )
    return keys


def refusal(keys: ServeConfig, request: Request, *, is_probe: bool) -> Response | None:
    """A probe needs no token, since its answer tells nothing of the model."""
    # Any web page can point a name of its own at loopback, and then read what answers there.
    if _is_loopback(keys.host) or (keys.allowed_hosts and not is_probe):
        host = _host_of(request.headers.get("Host", ""))
        if not (_is_loopback(host) or host in map(_host_of, keys.allowed_hosts)):
            return Response("That host name is not in serve.allowed_hosts.\n", 403)
    if (
        keys.token
        and not is_probe
        and not hmac.compare_digest(_token(request), keys.token.encode())
    ):
        return Response(
            "Give serve.token as a bearer token, or as the password with any user name.\n",
            401,
            {"WWW-Authenticate": 'Basic realm="streamkpi", charset="UTF-8"'},
        )
    return None


def _token(request: Request) -> bytes:
    scheme, _, text = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":  # werkzeug would take one with an = in it for parameters
        return text.strip().encode("latin-1")
    login = request.authorization if text.isascii() else None
    return ((login and login.password) or "").encode()


def _host_of(header: str) -> str:
    """Without the port, which a tunnel may change."""
    try:
        address = urlsplit(f"//{header}")
    except ValueError:
        return ""
    return (address.hostname or "") if address.netloc == header and "@" not in header else ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
