"""Runs the real `streamkpi` command."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

COMMAND = [sys.executable, "-m", "streamkpi"]


def streamkpi(*arguments, status=0, **options):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def streamkpi_json(*arguments, **options):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    output = streamkpi(*arguments, "--format", "json", **options).stdout
    return json.loads(output, parse_constant=refuse)


@contextmanager
def running(toml, *flags, **options):
    """`streamkpi run` in the background. Its log is beside the configuration."""
    with toml.with_suffix(".log").open("ab") as log:
        process = subprocess.Popen([*COMMAND, "run", toml, *flags], stderr=log, **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return outcome
