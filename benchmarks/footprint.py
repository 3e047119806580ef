"""What streamkpi costs to import, over a long run, with ten times the panes, and with features."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from memory import peak_megabytes

SOAK_HOURS, EVENTS_AN_HOUR = 500, 100_000
MOST_MEGABYTES, MOST_DRIFT = 400, 1.1
GROWN_EVENTS = 200_000
WIDE_EVENTS, WIDE_HOURS, WIDE_FEATURES, MOST_WIDE_MEGABYTES = 72_000, 720, 60, 80


def report() -> bool:
    print("| Cost | Measured | Beside | Ratio (range) | Target |\n" + "|---" * 5 + "|")
    met = _ratio("`import streamkpi`, beside `import numpy`", "s", _imports(), 1.5)
    for what, sizes in (("windows", [(3000, 1), (300, 1)]), ("values", [(24, 1000), (24, 100)])):
        rounds = [[_child(*size) for size in sizes] for _ in range(3)]
        name = f"{max(sizes[0]):,} {what}, beside {max(sizes[1]):,}"
        for at, unit in enumerate(("s", "MB")):
            met &= _ratio(name, unit, [[each[at] for each in pair] for pair in rounds], 10)
    rounds = [[_wide(features) for features in (WIDE_FEATURES, 6)] for _ in range(3)]
    seconds = [[each[0] for each in pair] for pair in rounds]
    met &= _ratio(f"{WIDE_FEATURES} features and their rules, beside 6", "s", seconds, 10)
    met &= _wide_store(*rounds[-1][0][1:])
    return _soak() and met


def _ratio(name: str, unit: str, pairs: list[list[float]], most: float) -> bool:
    ratios = [ours / beside for ours, beside in pairs]
    ours, beside, ratio = map(statistics.median, (*zip(*pairs, strict=True), ratios))
    print(
        f"| {name} | {ours:.3g} {unit} | {beside:.3g} {unit} "
        f"| {ratio:.2f}× ({min(ratios):.2f}–{max(ratios):.2f}) "
        f"| At most {most}×{' MISSED' * (ratio > most)} |",
        flush=True,
    )
    return ratio <= most


def _imports() -> list[list[float]]:
    script = "import time; at = time.perf_counter(); import {}; print(time.perf_counter() - at)"
    with tempfile.TemporaryDirectory() as cache:  # as once installed, both have their bytecode
        python = [sys.executable, "-E", "-X", f"pycache_prefix={cache}", "-c"]
        commands = [[*python, script.format(name)] for name in ("streamkpi", "numpy")]
        return [[float(subprocess.check_output(x)) for x in commands] for _ in range(16)][1:]


def _child(hours: int, values: int) -> list[float]:
    command = [sys.executable, __file__, str(hours), str(values)]
    return json.loads(subprocess.check_output(command))


def _grown(hours: int, values: int) -> list[float]:
    """The seconds and the peak memory of a monitor that takes the events and is queried."""
    from logs import binary_log

    from streamkpi import Monitor

    log, start = binary_log(GROWN_EVENTS, hours, countries=values), time.perf_counter()
    with Monitor(segments=["country"]) as monitor:
        monitor.consume(log)
        result = monitor.query().to_dict()
    assert (len(result["windows"]), len(result["segments"])) == (hours, values)
    return [time.perf_counter() - start, peak_megabytes()]


def _wide(features: int) -> tuple[float, float, float]:
    """The CPU seconds of a monitor with a rule for each, and the MB of its log and of its store."""
    import pyarrow.parquet as pq
    from logs import SEGMENTS, binary_log

    from streamkpi import Monitor

    log, names = binary_log(WIDE_EVENTS, WIDE_HOURS, 10), [f"f{at}" for at in range(features)]
    generator = np.random.default_rng(2)
    for name in names:
        log = log.append_column(name, [generator.normal(size=WIDE_EVENTS).round(3)])
    rules = [{"name": name, "drift": name} for name in ("loss", *names)]
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(log, source := Path(folder) / "log.parquet")
        state, start = Path(folder) / "state.db", time.process_time()
        with Monitor(state=str(state), segments=SEGMENTS, features=names, alerts=rules) as monitor:
            monitor.consume(source)
            result = monitor.query().to_dict()
        assert (result["metrics"]["count"], len(result["drift"])) == (WIDE_EVENTS, features + 1)
        return time.process_time() - start, source.stat().st_size / 1e6, state.stat().st_size / 1e6


def _wide_store(log: float, store: float) -> bool:
    met = store <= MOST_WIDE_MEGABYTES
    print(
        f"| The store for {WIDE_FEATURES} features, beside their Parquet file | {store:.3g} MB "
        f"| {log:.3g} MB | {store / log:.2f}× "
        f"| At most {MOST_WIDE_MEGABYTES} MB{'' if met else ' MISSED'} |"
    )
    return met


def _soak() -> bool:
    import psutil
    from logs import START, binary_log

    frame = binary_log(EVENTS_AN_HOUR, hours=1, countries=50).to_pandas()
    lines, sizes = frame.to_json(orient="records", lines=True).encode(), []
    hours = np.datetime_as_string(np.datetime64(START, "s").astype("M8[h]") + np.arange(SOAK_HOURS))
    with tempfile.TemporaryDirectory() as folder:
        (toml := Path(folder) / "soak.toml").write_text(
            'segments = ["country", "version"]\npredictions.source = "-"\n'
            'alerts = [{ name = "quality", drift = "loss", baseline = "2d", by = "country" }]\n'
        )
        command = [sys.executable, "-m", "streamkpi", "run", toml, "--until-end"]
        with psutil.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as monitor:
            for hour in hours:
                monitor.stdin.write(lines.replace(hours[0].encode(), hour.encode()))
                sizes.append(monitor.memory_info().rss / 2**20)
            peak = peak_megabytes(monitor.pid)
        query = [*command[:3], "query", toml, "--format", "json"]
        count = json.loads(subprocess.check_output(query))["metrics"]["count"]
    if count != SOAK_HOURS * EVENTS_AN_HOUR:
        raise SystemExit(f"the soak has counted {count:,} events")
    fifths = np.median(np.reshape(sizes, (5, -1)), axis=1)
    met = peak < MOST_MEGABYTES and fifths[-1] < MOST_DRIFT * fifths[1]
    print(f"\n| Soak of {count:,} events | Median MB in each fifth | Peak MB | Target |")
    print("|---" * 4 + "|")
    target = f"Flat, and under {MOST_MEGABYTES}{'' if met else ' MISSED'}"
    print(f"| `run` | {', '.join(f'{each:.0f}' for each in fifths)} | {peak:.0f} | {target} |")
    return bool(met)


if __name__ == "__main__":
    print(json.dumps(_grown(*map(int, sys.argv[1:]))))
