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
    def __init__(self, config: Config, serve: ServeConfig) -> None:
        """`serve` comes from `access.validated`. Returns once the server listens."""
        self._config, self._serve = config.without_secrets(), serve
        self._stopped, self._lock = threading.Event(), threading.Lock()
        self._process = self._start()
        self.url = self._serve.url
        threading.Thread(target=self._supervise, name="streamkpi-server", daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()
            _kill(self._process)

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
                process.stdin.write(msgspec.json.encode([self._config, self._serve]) + b"\n")
                process.stdin.flush()
            if not (answer := process.stdout.readline().decode().strip()).isdecimal():
                raise ConfigError(answer or "serve: the server's process ended as it started")
        except BaseException:
            _kill(process)
            raise
        self._serve = msgspec.structs.replace(self._serve, port=int(answer))
        return process

    def _supervise(self) -> None:
        while True:
            status = self._process.wait()
            if self._stopped.wait(_SECONDS_BEFORE_RESTART):
                return
            log.error("The server has ended with the status %d, so it starts again.", status)
            with self._lock:
                try:
                    if not self._stopped.is_set():
                        _kill(self._process)
                        self._process = self._start()
                except (ConfigError, OSError) as error:
                    log.error("%s", error)


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()  # it only reads, so it has nothing to finish
