"""Writes four days of made-up predictions, in which one country on one app version breaks.

docs/guides/incident.md follows that incident from the page to the records.
"""

import csv
import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

START, BROKEN_FROM = datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 3, 4, 16, tzinfo=UTC)
HOURS, PER_HOUR = 96, 600

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
chance = random.Random(0)
rows = []
for number in range(HOURS * PER_HOUR):
    time = START + timedelta(hours=number / PER_HOUR)
    country, app = chance.choice(["BR", "DE", "IN", "US"]), chance.choice(["5.0", "5.1", "5.2"])
    amount, score = round(chance.lognormvariate(3, 1), 2), round(chance.betavariate(0.4, 0.4), 3)
    is_broken = time >= BROKEN_FROM and (country, app) == ("BR", "5.2")
    is_wrong = chance.random() < (0.86 if is_broken else 0.1)
    rows.append(
        (time, f"pay-{number}", country, app, amount, score, int((score >= 0.5) != is_wrong))
    )

with (folder / "incident.csv").open("w", newline="") as file:
    header = "timestamp", "payment_id", "country", "app", "amount", "y_score", "y_true"
    csv.writer(file).writerows([header, *rows])
print(f"Wrote {len(rows):,} predictions to {folder / 'incident.csv'}")
