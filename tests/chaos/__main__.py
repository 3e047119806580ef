"""`make chaos`: 200 kills and 5 restarts of the broker, over a million joined events."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from broker import Broker
from chaos import run_chaos

EVENTS, KILLS, RESTARTS = 1_130_000, 200, 5  # 89% of the events get a label in time

with tempfile.TemporaryDirectory() as folder, Broker(folder) as broker:
    result = run_chaos(
        broker,
        Path(folder),
        events=EVENTS,
        kills=KILLS,
        restarts=RESTARTS,
        seed=(seed := int(sys.argv[1]) if sys.argv[1:] else 0),
        client="confluent-kafka" if seed % 2 else "kafka-python",
        say=partial(print, flush=True),
    )
print(
    f"After {KILLS} kills and {RESTARTS} restarts of the broker, {result['metrics']['count']:,} "
    f"joined events equal an undisturbed run and a pandas join: {result['events']}"
)
