"""The server's own process. It reads its configuration, and answers with its port or an error."""

import os
import sys
import threading

import msgspec

from streamkpi.config.schema import Config
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError
from streamkpi.outputs.server.listener import Listener

_NICENESS = 5


def main() -> None:
    parent = os.getppid()
    config, serve = msgspec.json.decode(
        sys.stdin.buffer.readline(), type=tuple[Config, ServeConfig]
    )
    try:
        listener = Listener(config, serve)
    except ConfigError as error:
        print(error, flush=True)
        return
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    threading.Thread(target=listener.run, daemon=True).start()
    print(listener.port, flush=True)
    # The pipe ends when the monitor does, in whatever way, unless a fork of it holds the other end.
    (reading := threading.Thread(target=os.read, args=[sys.stdin.fileno(), 1], daemon=True)).start()
    while reading.is_alive() and os.getppid() == parent:
        reading.join(0.5)
    os._exit(0)


if __name__ == "__main__":
    main()
