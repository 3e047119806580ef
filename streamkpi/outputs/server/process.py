"""Runs the server in a process of its own, where no request can take time from the monitor."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec

from streamkpi.config.schema import Config
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError, printable

_SECONDS_BEFORE_RESTART = 2

log = logging.getLogger("streamkpi")


class ServerProcess:
    def __init__(self, configs: Sequence[Config], serve: ServeConfig) -> None:
        """Serves those that have a [serve]. Returns once the server listens.

        `serve` comes from `access.validated`.
        """
        self._models, self._serve = _models_line(configs, {}), serve
        self._stopped, self._lock = threading.Event(), threading.Lock()
        self._changed = threading.Event()
        self._process = self._start()
        self.url = self._serve.url
        threading.Thread(target=self._supervise, name="streamkpi-server", daemon=True).start()
        threading.Thread(target=self._send_changes, name="streamkpi-models", daemon=True).start()

    def update(self, configs: Sequence[Config], failures: Mapping[str, str]) -> None:
        """Replaces the models. `failures` has, by name, the error of each that is not running.

        For any thread. It never waits for the server, which follows a moment later.
        """
        self._models = _models_line(configs, failures)
        self._changed.set()

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()
            self._changed.set()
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
                process.stdin.write(msgspec.json.encode(self._serve) + b"\n" + self._models)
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
                        self._changed.set()  # an update may have gone to the old one meanwhile
                except (ConfigError, OSError) as error:
                    log.error("%s", error)

    def _send_changes(self) -> None:
        while not self._stopped.is_set():
            self._changed.wait()
            self._changed.clear()
            pipe = self._process.stdin
            assert pipe
            with suppress(OSError, ValueError):  # it has ended, and the next starts with them
                pipe.write(self._models)
                pipe.flush()


def _models_line(configs: Sequence[Config], failures: Mapping[str, str]) -> bytes:
    served = [config.without_secrets() for config in configs if config.serve]
    # A path in an error may not be valid Unicode.
    errors = {x.name: printable(failures[x.name]) for x in served if x.name in failures}
    return msgspec.json.encode([served, errors]) + b"\n"


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()  # it only reads, so it has nothing to finish
