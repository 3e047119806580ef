"""`make chaos`: 200 kills and 5 restarts of the broker, over a million events, twice."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from broker import Broker
from chaos import run_chaos

EVENTS, KILLS, RESTARTS = 1_130_000, 200, 5  # 89% of the events get a label in time

seed = int(sys.argv[1]) if sys.argv[1:] else 0
for has_labels, kind in ((True, "with late labels"), (False, "with repeats and their own labels")):
    with tempfile.TemporaryDirectory() as folder, Broker(folder) as broker:
        result = run_chaos(
            broker,
            Path(folder),
            events=EVENTS,
            kills=KILLS,
            restarts=RESTARTS,
            has_labels=has_labels,
            seed=seed,
            client="confluent-kafka" if seed % 2 else "kafka-python",
            say=partial(print, flush=True),
        )
    print(
        f"After {KILLS} kills and {RESTARTS} restarts of the broker, "
        f"{result['metrics']['count']:,} events {kind} equal pandas' figures, and they and "
        f"{len(result['alerts'])} alerts equal an undisturbed run's: {result['events']}"
    )
