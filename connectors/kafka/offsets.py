"""Reports offsets for lag monitors."""

import logging
import threading
from collections.abc import Callable

from streamkpi.connectors.kafka.client import Client, ClientError, Offsets
from streamkpi.errors import SourceError

log = logging.getLogger("streamkpi")


class OffsetReporter:
    """Commits offsets to a consumer group. Nothing reads them back, so a failure costs nothing.

    It has its own client and thread: a consumer with a group stops fetching whenever the group's
    coordinator is unavailable or refuses it.
    """

    def __init__(self, group: str, connect: Callable[[], Client]) -> None:
        self._group, self._connect = group, connect
        self._offsets: Offsets = {}
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="streamkpi-offsets", daemon=True)
        self._thread.start()

    def report(self, offsets: Offsets) -> None:
        if offsets and offsets != self._offsets:
            self._offsets = offsets
            self._wake.set()

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(timeout=3)

    def _run(self) -> None:
        client: Client | None = None
        committed: Offsets = {}
        warned = last = False
        while not last:
            self._wake.wait(None if self._offsets == committed and not client else 10)
            self._wake.clear()
            last, offsets = self._closing, self._offsets
            if offsets == committed:
                if client:  # it would keep a thread busy for nothing
                    client.close()
                client = None
                continue
            try:
                client = client or self._connect()
                client.commit(offsets)
                committed = offsets
            except (ClientError, SourceError) as error:
                if not warned:
                    log.warning(
                        "Cannot commit offsets to the group %r, so lag monitors fall behind. "
                        "Counts are not affected. %s",
                        *(self._group, error),
                    )
                warned = True
        if client:
            client.close()
