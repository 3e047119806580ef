"""Writes 60 days of made-up payments, and the chargebacks that have come for them so far.

    python examples/chargebacks.py
    streamkpi run examples/chargebacks.toml --until-end
    streamkpi query examples/chargebacks.toml

Precision is 0.53. Without `default`, only the fraudulent payments have labels, and it reads 1.0.
"""

import csv
import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

START, END = datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 3, 2, tzinfo=UTC)
PAYMENTS = 30_000

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
chance = random.Random(0)
payments, chargebacks = [], []
for number in range(PAYMENTS):
    time = START + (END - START) * number / PAYMENTS
    score = round(chance.betavariate(0.5, 3), 4)
    payments.append((time, f"pay-{number}", score))
    reported = time + timedelta(days=chance.uniform(1, 28))
    if chance.random() < 0.78 * score and reported < END:
        chargebacks.append((reported, f"pay-{number}"))

with (folder / "payments.csv").open("w", newline="") as file:
    csv.writer(file).writerows([("time", "payment_id", "score"), *payments])
with (folder / "chargebacks.csv").open("w", newline="") as file:
    csv.writer(file).writerows([("time", "payment_id"), *sorted(chargebacks)])
print(f"Wrote {len(payments):,} payments and {len(chargebacks):,} chargebacks to {folder}")
