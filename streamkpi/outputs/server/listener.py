"""Serves the routes from this process."""

import logging
import os
import socket
from typing import Any

from waitress.server import create_server

from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError
from streamkpi.outputs.server.app import THREADS, App


class Listener:
    """Accepts connections once it is made, and answers them once it runs."""

    def __init__(self, app: App, serve: ServeConfig) -> None:
        """`serve` comes from `access.validated`."""
        family = socket.AF_INET6 if ":" in serve.host else socket.AF_INET
        try:
            bound = socket.create_server((serve.host, serve.port), family=family)
        except (OSError, TypeError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else "no such address"
            raise ConfigError(f"serve: cannot listen on {serve.url}: {cause}") from None
        self.port: int = bound.getsockname()[1]
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        # Waitress gives a thread only to a whole request, and sends the answer itself.
        self._server: Any = create_server(
            app,
            sockets=[bound],
            threads=THREADS,
            ident="streamkpi",
            connection_limit=500,
            asyncore_use_poll=True,
            channel_timeout=30,
            cleanup_interval=5,
            max_request_body_size=2**16,
            max_request_header_size=2**16,
            log_socket_errors=False,
        )

    def run(self) -> None:
        self._server.run()
