"""Writes 90 days of made-up sales forecasts, each for the next 14 days, and the sales so far.

    python examples/forecasts.py
    streamkpi run examples/forecasts.toml --until-end
    streamkpi query examples/forecasts.toml

The error grows with the horizon. Returns correct some of the sales a few days later.
"""

import csv
import random
import sys
from datetime import date, timedelta
from pathlib import Path

DAYS, HORIZONS = 90, 14
USUAL_SALES = {"tea": 40, "coffee": 90, "cocoa": 25}


def day(number: int) -> date:
    return date(2026, 1, 1) + timedelta(number)


folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
chance = random.Random(0)
forecasts, sales = [], []
for sku, usual in USUAL_SALES.items():
    sold = [round(chance.gauss(usual, usual / 8)) for _ in range(DAYS + HORIZONS)]
    for today in range(DAYS):
        for horizon in range(1, HORIZONS + 1):
            forecast = round(chance.gauss(sold[today + horizon], 2 + horizon / 2), 1)
            forecasts.append((day(today), sku, day(today + horizon), horizon, forecast))
        sales.append((day(today + 1), sku, day(today), sold[today]))
        if chance.random() < 0.05:
            sales.append((day(today + 4), sku, day(today), sold[today] - 2))

with (folder / "forecasts.csv").open("w", newline="") as file:
    header = ("made_on", "sku", "day", "horizon", "forecast")
    csv.writer(file).writerows([header, *sorted(forecasts)])
with (folder / "sales.csv").open("w", newline="") as file:
    csv.writer(file).writerows([("counted_on", "sku", "day", "sold"), *sorted(sales)])
print(f"Wrote {len(forecasts):,} forecasts and {len(sales):,} sales to {folder}")
