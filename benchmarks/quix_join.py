"""The join and the confusion counts in Quix Streams. Prints its seconds and the accuracy.

The time runs from its first joined record to its last, so its start and its last commit are free.
"""

import sys
import tempfile
import time
import uuid
from collections import Counter
from typing import Any

from quixstreams import Application

address, predictions_topic, labels_topic, count = sys.argv[1:]
cells: Counter[tuple[Any, ...]] = Counter()
times: list[float] = []


def add(event: dict[str, Any]) -> None:
    if not cells:
        times.append(time.perf_counter())
    hour, cell = event["timestamp"][:13], (event["y_true"], event["y_score"] >= 0.5)
    for value in (None, event["country"], event["version"]):
        cells[hour, value, *cell] += 1
    times[1:] = [time.perf_counter()]


with tempfile.TemporaryDirectory() as state:
    app = Application(
        address,
        consumer_group=uuid.uuid4().hex,
        auto_offset_reset="earliest",
        state_dir=state,
        use_changelog_topics=False,  # ours is local state too
        loglevel="ERROR",
    )
    predictions = app.dataframe(app.topic(predictions_topic))
    labels = app.dataframe(app.topic(labels_topic))
    labels.join_asof(predictions, on_merge="keep-right").update(add)
    app.run(count=int(count), timeout=30, collect=False)

overall = [(truth == guess, n) for (_, value, truth, guess), n in cells.items() if value is None]
print(times[1] - times[0], sum(n for is_right, n in overall if is_right) / int(count))
