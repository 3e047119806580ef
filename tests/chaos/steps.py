"""Sends a monitor SIGKILL before each kind of statement that it writes, and then lets it finish.

It is a program of its own, since it forks: that spares each of the many runs its start-up.
"""

import json
import os
import re
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

from streamkpi import Monitor
from streamkpi.connectors.files import text as text_files
from streamkpi.engine import engine
from streamkpi.join import expiry
from streamkpi.store import database

# So that a small log takes many checkpoints, with every chore among them.
text_files.BLOCK_BYTES, engine.MOST_UNSAVED_RECORDS = 4000, 50
expiry.FEWEST_AGGREGATED = 5
WRITES = re.compile(r"(?:INSERT.*? INTO|DELETE FROM|UPDATE|CREATE \w+ IF NOT EXISTS) \w+|COMMIT")


def run(keys, kill_at=None):
    """In a child, which leaves the result and its count of each statement beside the state."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    counts = Counter()

    def trace(statement):
        if match := WRITES.match(statement):
            callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}
            step = match[0] + " in compaction" * ("compact" in callers)
            counts[step] += 1
            if (step, counts[step]) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    def connect(*arguments, **options):
        connection = plain_connect(*arguments, **options)
        connection.set_trace_callback(trace)
        return connection

    plain_connect, database.connect = database.connect, connect
    with Monitor(**keys) as monitor:
        monitor.run(until_end=True)
    outcome = {"result": monitor.query().to_dict(), "counts": counts}
    Path(keys["state"] + ".json").write_text(json.dumps(outcome))
    os._exit(0)


def outcome_of(keys, name, kill_at=None):
    keys = keys | {"state": f"{keys['state']}-{name}"}
    was_killed = kill_at and run(keys, kill_at) == -signal.SIGKILL
    assert run(keys) == 0
    return json.loads(Path(keys["state"] + ".json").read_text()) | {"killed": was_killed}


def outcome_after_kill(keys, number, step, at):
    """The two sources race, so a run may have fewer of a statement than the last one had."""
    for attempt, earlier in enumerate([at, *[1] * 40]):  # only one run in three has some of them
        if (outcome := outcome_of(keys, f"{number}-{attempt}", (step, earlier)))["killed"]:
            break
    return outcome


if __name__ == "__main__":
    keys = json.loads(sys.argv[1])
    undisturbed = outcome_of(keys, "undisturbed")
    steps = [
        (step, at)
        for step, count in undisturbed["counts"].items()
        for at in (range(1, count, count // 10) if step == "COMMIT" else [count // 4 + 1])
        if not step.startswith("CREATE") or step.endswith("join_rows")
    ]
    outcomes = [[step[0], outcome_after_kill(keys, n, *step)] for n, step in enumerate(steps)]
    print(json.dumps([undisturbed, outcomes]))
