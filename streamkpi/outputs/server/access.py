"""Access control: allowed host names and the token."""

import hmac
import ipaddress
from urllib.parse import urlsplit

import msgspec
from werkzeug import Request, Response

from streamkpi.config.loading import expand
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError, shown


def validated(config: ServeConfig) -> ServeConfig:
    """Expands variables and validates. Refuses to serve a network anonymously by accident."""
    config = msgspec.convert(expand(msgspec.to_builtins(config), "serve"), ServeConfig)
    config.check()
    if config.token is not None and not (config.token and config.token == config.token.strip()):
        raise ConfigError("serve.token: must not be empty, nor start or end with a space")
    for host in config.allowed_hosts:
        if not _host_of(host) or "*" in host:
            raise ConfigError(
                f"serve.allowed_hosts: give a name such as kpi.example or [::5], not {shown(host)}"
            )
    if not (_is_loopback(config.host) or config.token or config.allow_anonymous):
        raise ConfigError(
            f"serve.host: on {shown(config.host)} other machines could read the figures. "
            "Set serve.token, or else serve.allow_anonymous = true"
        )
    if config.public_url and (config.allowed_hosts or _is_loopback(config.host)):
        hosts = [*config.allowed_hosts, config.public_url.split("/")[2]]
        return msgspec.structs.replace(config, allowed_hosts=hosts)
    return config


def refusal(config: ServeConfig, request: Request, *, is_probe: bool) -> Response | None:
    """The error response, if any. A health probe needs no token, since it reveals no figures."""
    # Stops DNS rebinding, in which a web page points its own name at loopback and reads from it.
    if _is_loopback(config.host) or (config.allowed_hosts and not is_probe):
        host = _host_of(request.headers.get("Host", ""))
        if not (_is_loopback(host) or host in map(_host_of, config.allowed_hosts)):
            return Response("That host name is not in serve.allowed_hosts.\n", 403)
    token = None if is_probe else config.token
    if token and not hmac.compare_digest(_token(request), token.encode()):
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
    """The host without its port, which a tunnel may change."""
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
