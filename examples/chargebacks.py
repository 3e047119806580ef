"""Writes 60 days of made-up payments, and the chargebacks that have come for them so far.

    python examples/chargebacks.py
    streamkpi run examples/chargebacks.toml --until-end
    streamkpi query examples/chargebacks.toml

Precision is 0.53. Without `default`, only the fraudulent payments have labels, and it reads 1.0.
From 20 January, fraud in the app slips past the model, and the rule on `money_lost` fires.
"""

import csv
import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

START, END = datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 3, 2, tzinfo=UTC)
ATTACK = datetime(2026, 1, 20, tzinfo=UTC)
PAYMENTS = 30_000

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
chance, shop = random.Random(0), random.Random(1)
payments, chargebacks = [], []
for number in range(PAYMENTS):
    time = START + (END - START) * number / PAYMENTS
    score = round(chance.betavariate(0.5, 3), 4)
    amount, channel = round(shop.lognormvariate(3.8, 0.7), 2), shop.choice(["app", "web", "till"])
    payments.append((time, f"pay-{number}", score, amount, channel))
    slips_past = time >= ATTACK and channel == "app" and score < 0.5 and shop.random() < 0.5
    reported = time + timedelta(days=chance.uniform(1, 28))
    if (chance.random() < 0.78 * score or slips_past) and reported < END:
        chargebacks.append((reported, f"pay-{number}"))

with (folder / "payments.csv").open("w", newline="") as file:
    csv.writer(file).writerows([("time", "payment_id", "score", "amount", "channel"), *payments])
with (folder / "chargebacks.csv").open("w", newline="") as file:
    csv.writer(file).writerows([("time", "payment_id"), *sorted(chargebacks)])
print(f"Wrote {len(payments):,} payments and {len(chargebacks):,} chargebacks to {folder}")
