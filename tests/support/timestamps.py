"""Predictions whose timestamps can be written in any format."""

from datetime import datetime

from support.records import predictions

RECORDS = predictions(400, seconds_apart=3 * 3600 + 7 * 60)  # from 1 March into April
EARLY = RECORDS[:80]  # before the 13th


def reformatted(pattern, records=RECORDS):
    write = pattern if callable(pattern) else lambda time: time.strftime(pattern)
    return [r | {"timestamp": write(datetime.fromisoformat(r["timestamp"]))} for r in records]
