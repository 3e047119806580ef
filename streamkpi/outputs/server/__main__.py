"""The server's own process. It reads its configuration, and answers with its port or an error."""

import os
import sys
import threading

import msgspec

from streamkpi.errors import ConfigError
from streamkpi.monitor.config import Config
from streamkpi.monitor.serve_keys import ServeKeys
from streamkpi.outputs.server.listening import Listener

_NICENESS = 10


def main() -> None:
    config, keys = msgspec.json.decode(sys.stdin.buffer.readline(), type=tuple[Config, ServeKeys])
    try:
        listener = Listener(config, keys)
    except ConfigError as error:
        print(error, flush=True)
        return
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    threading.Thread(target=listener.run, daemon=True).start()
    print(listener.port, flush=True)
    sys.stdin.buffer.read()  # which ends when the monitor does, in whatever way
    os._exit(0)


if __name__ == "__main__":
    main()
