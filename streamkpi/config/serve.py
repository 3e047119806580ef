"""The keys under [serve]."""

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

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}"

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
