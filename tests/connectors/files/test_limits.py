"""Input past a limit is refused with the limit named, in a process capped at 1 GB."""

import gzip
import resource
import subprocess

import pytest
import zstandard

from streamkpi import report
from support.commands import streamkpi, streamkpi_json
from support.files import written

GOOD = b'{"y_true": 1, "y_score": 0.5}\n'
HEADER = b"y_true,y_score\n"
MEBIBYTE = 2**20


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))


def capped(*arguments, **options):
    return streamkpi(*arguments, preexec_fn=cap_memory, **options)


def nested(depth):
    return b'{"y_true": 1, "y_score": 0.5, "x": %s"[[{"%s}\n' % (
        b"[" * (depth - 1),
        b"]" * (depth - 1),
    )


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress], ids=["gzip", "zstd"])
@pytest.mark.parametrize(
    "start", [b"", HEADER + b"1,0.5\n", HEADER + b'1,"', GOOD, b'[{"a": "'], ids=repr
)
@pytest.mark.slow
def test_a_compressed_line_of_twenty_gigabytes(tmp_path, compress, start):
    path = written(tmp_path, compress(start) + compress(b"x" * 8 * MEBIBYTE) * 2500)
    assert "limit of 16 MiB" in capped("report", path, status=1).stderr


@pytest.mark.slow
def test_a_pipe_that_never_ends_its_line():
    script = 'echo y_true,y_score; tr "\\0" x < /dev/zero'
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as endless:
        assert "limit of 16 MiB" in capped("report", "-", stdin=endless.stdout, status=1).stderr


@pytest.mark.slow
def test_a_monitor_can_be_told_to_skip_a_compressed_line(tmp_path):
    long = gzip.compress(b"x" * 8 * MEBIBYTE) * 40
    written(tmp_path, gzip.compress(GOOD) + long + gzip.compress(b"\n" + GOOD))
    toml = written(tmp_path, 'predictions.source = "log"', "m.toml")
    assert "--accept-gap" in capped("run", toml, "--until-end", status=1).stderr
    capped("run", toml, "--until-end", "--accept-gap")
    events = streamkpi_json("query", toml)["events"]
    assert (events["read"], events["rejected"]) == (3, 1)


@pytest.mark.parametrize(
    ("line", "flags", "limit"),
    [
        (lambda: nested(7 * MEBIBYTE), [], "the limit is 64 levels"),
        (lambda: b'{"y_score": [%s{}]}\n' % (b"{}," * 5 * MEBIBYTE), [], "must be a number"),
        (lambda: b"[%s{}]\n" % (b"{}," * 5 * MEBIBYTE), [], "limit of 1,000,000"),
        (
            lambda: b'{"p": [%s0]}\n' % (b"0," * 7 * MEBIBYTE),
            ["--y-score", "p[*]"],
            "limit of 1,000,000",
        ),
    ],
    ids=["deep", "wide", "an array of rows", "a batch"],
)
@pytest.mark.slow
def test_a_monstrous_record_costs_only_itself(tmp_path, line, flags, limit):
    good = b'{"y_true": 1, "y_score": 0.5, "p": [0.5]}\n'
    done = capped("report", written(tmp_path, good * 3 + line() + good), *flags)
    assert limit in done.stderr
    assert "4 events" in done.stdout


@pytest.mark.slow
def test_too_many_columns(tmp_path):
    path = written(tmp_path, b"y_true,y_score" + b"," * 15 * MEBIBYTE + b"\n1,0.5\n")
    assert "limit of 250,000" in capped("report", path, status=1).stderr


@pytest.mark.slow
def test_too_many_classes(tmp_path):
    path = written(tmp_path, "y_true,y_pred\n" + "".join(f"c{n},c{n}\n" for n in range(100_010)))
    done = capped("report", path)
    assert "line 100002" in done.stderr
    assert "100,000" in done.stderr


@pytest.mark.parametrize("shape", ["lines", "array"])
def test_nesting_ends_at_64_exactly(tmp_path, shape):
    lines = [nested(64), nested(65), GOOD]
    text = b"".join(lines) if shape == "lines" else b"[\n%s]" % b",".join(lines)
    events = report(written(tmp_path, text)).to_dict()["events"]
    assert (events["read"], events["rejected"]) == (3, 1)
