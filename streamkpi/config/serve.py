"""The keys under [serve]."""

import re

from streamkpi.config.table import Duration, Table
from streamkpi.errors import ConfigError
from streamkpi.times import DAY, parse_duration

SPANS = ("15m", "1h", "6h", "24h", "7d", "30d", "90d", "365d")


class ServeConfig(Table, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: int = 9464
    over: Duration | None = None
    token: str | None = None
    allow_anonymous: bool = False
    allowed_hosts: list[str] = []
    public_url: str | None = None

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}"

    @property
    def link(self) -> str | None:
        """The dashboard's address for an alert's reader, if it is known."""
        if self.public_url:
            return self.public_url.rstrip("/") + "/"
        is_known = self.port and self.host not in ("0.0.0.0", "::") and "$" not in self.host
        return f"{self.url}/" if is_known else None

    def span(self, window: int) -> str:
        """The gauges' span, and the dashboard's default: at least a day and 24 windows."""
        fitting = (span for span in SPANS if parse_duration(span) >= max(DAY, 24 * window))
        return self.over or next(fitting, SPANS[-1])

    def check(self) -> None:
        """Runs again once flags and environment variables have been applied."""
        if not 0 <= self.port <= 65535:
            raise ConfigError(f"serve.port: must be from 0 to 65535, got {self.port}")
        if not self.host:
            raise ConfigError("serve.host: name an address, such as 127.0.0.1")
        if self.public_url is not None and not re.fullmatch(
            r"https?://[^\s/?#@]+[^\s?#@]*", self.public_url
        ):
            raise ConfigError("serve.public_url: expected an address such as https://kpi.example/")
