"""Runs `streamkpi` commands: in the test's own process if possible, which saves a second each."""

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from contextlib import ExitStack, chdir, contextmanager
from unittest.mock import patch

from streamkpi.cli.main import main

COMMAND = [sys.executable, "-m", "streamkpi"]
TIMEOUT_SECONDS = 120


def streamkpi(*arguments, status=0, cwd=".", subprocess_only=False, **options):
    """Runs a command to its end, checks its exit status, and returns a `CompletedProcess`.

    The command gets a process of its own with `subprocess_only`, or with any option of
    `subprocess.run`, such as `input`, `env` or `preexec_fn`. Otherwise it runs in this process,
    where it also sees whatever the test has monkeypatched.
    """
    arguments = list(map(str, arguments))
    # Spark's JVM would outlive the command, and only the main thread may set signal handlers.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if subprocess_only or options or "--spark" in arguments or not is_main_thread:
        options |= {"capture_output": True, "text": True, "timeout": TIMEOUT_SECONDS}
        done = subprocess.run([*COMMAND, *arguments], cwd=cwd, **options)
    else:
        done = _run_in_process(arguments, cwd)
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


def _run_in_process(arguments, cwd):
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with (
            chdir(cwd),
            patch.dict(os.environ),
            patch.object(sys, "argv", ["streamkpi", *arguments]),
            _redirected("stdout", 1, stdout),
            _redirected("stderr", 2, stderr),
            _default_diagnostics(),
            _signals_restored(),
        ):
            signal.signal(signal.SIGALRM, _time_out)
            signal.alarm(TIMEOUT_SECONDS)
            try:
                main()
                status = 0
            except SystemExit as ending:
                status = ending.code or 0
            finally:
                signal.alarm(0)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


def _time_out(*_):
    # A BaseException, so that the command's own handlers do not take it for a source's failure.
    raise _TimedOut(f"the command took more than {TIMEOUT_SECONDS} seconds")


class _TimedOut(BaseException):
    pass


@contextmanager
def _redirected(name, descriptor, file):
    """Redirects the descriptor too, to catch what C libraries and child processes write."""
    original = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    errors = "backslashreplace" if name == "stderr" else "strict"
    try:
        with (
            open(descriptor, "w", buffering=1, errors=errors, closefd=False) as stream,
            patch.object(sys, name, stream),
        ):
            yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)


@contextmanager
def _default_diagnostics():
    """Sends logs, warnings and uncaught errors to standard error, as they go without pytest."""
    logger = logging.getLogger("streamkpi")
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.enter_context(patch.object(logger, "handlers", []))
        stack.enter_context(patch.object(logging.getLogger(), "handlers", []))
        stack.enter_context(patch.object(threading, "excepthook", threading.__excepthook__))
        stack.enter_context(patch.object(sys, "unraisablehook", sys.__unraisablehook__))
        stack.enter_context(warnings.catch_warnings(action="default"))
        for hidden in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
            warnings.simplefilter("ignore", hidden)
        warnings.showwarning = lambda *what: sys.stderr.write(warnings.formatwarning(*what[:4]))
        yield


@contextmanager
def _signals_restored():
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
            stack.callback(signal.signal, number, signal.getsignal(number))
        yield
