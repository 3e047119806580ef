"""The server's own process.

It reads [serve] and the models, a line each, and answers with its port or an error.
Each later line of its input replaces the models.
"""

import os
import sys
import threading

import msgspec

from streamkpi.config.schema import Config
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError
from streamkpi.outputs.server.app import App
from streamkpi.outputs.server.listener import Listener

_NICENESS = 5
_MODELS = msgspec.json.Decoder(tuple[list[Config], dict[str, str]])


def main() -> None:
    parent = os.getppid()
    serve = msgspec.json.decode(sys.stdin.buffer.readline(), type=ServeConfig)
    app = App([], serve)
    app.update(*_MODELS.decode(sys.stdin.buffer.readline()))
    try:
        listener = Listener(app, serve)
    except ConfigError as error:
        print(error, flush=True)
        return
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    threading.Thread(target=listener.run, daemon=True).start()
    print(listener.port, flush=True)
    # The pipe ends when the monitor does, in whatever way, unless a fork of it holds the other end.
    (reading := threading.Thread(target=_follow, args=[app], daemon=True)).start()
    while reading.is_alive() and os.getppid() == parent:
        reading.join(0.5)
    os._exit(0)


def _follow(app: App) -> None:
    for line in sys.stdin.buffer:
        if line.endswith(b"\n"):  # or else the monitor was killed as it wrote
            app.update(*_MODELS.decode(line))


if __name__ == "__main__":
    main()
