"""Runs the server in a process of its own, where no request can take time from the monitor."""

import logging
import os
import subprocess
import sys
import threading
from contextlib import suppress

import msgspec

from streamkpi.config.schema import Config
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError

_SECONDS_BEFORE_RESTART = 2

log = logging.getLogger("streamkpi")


class ServerProcess:
    def __init__(self, config: Config, keys: ServeConfig) -> None:
        """The keys are settled. It returns once the server listens."""
        self._config, self._keys = config.without_secrets(), keys
        self._stopped, self._changing = threading.Event(), threading.Lock()
        self._process = self._start()
        self.url = self._keys.url
        threading.Thread(target=self._watch, name="streamkpi-server", daemon=True).start()

    def stop(self) -> None:
        with self._changing:
            self._stopped.set()
            _end(self._process)

    def _start(self) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "streamkpi.outputs.server"],
            stdin=subprocess.PIPE,  # which also keeps the token off the command line
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is for the monitor, which then ends it
        )
        try:
            assert process.stdin
            assert process.stdout
            with suppress(BrokenPipeError):
                process.stdin.write(msgspec.json.encode([self._config, self._keys]) + b"\n")
                process.stdin.flush()
            if not (answer := process.stdout.readline().decode().strip()).isdecimal():
                raise ConfigError(answer or "serve: the server's process ended as it started")
        except BaseException:
            _end(process)
            raise
        self._keys = msgspec.structs.replace(self._keys, port=int(answer))
        return process

    def _watch(self) -> None:
        while True:
            status = self._process.wait()
            if self._stopped.wait(_SECONDS_BEFORE_RESTART):
                return
            log.error("The server has ended with the status %d, so it starts again.", status)
            with self._changing:
                try:
                    if not self._stopped.is_set():
                        _end(self._process)
                        self._process = self._start()
                except (ConfigError, OSError) as error:
                    log.error("%s", error)


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()  # it only reads, so it has nothing to finish
