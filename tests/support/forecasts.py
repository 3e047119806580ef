"""Made-up forecasts of delivery times, at three levels."""

from datetime import timedelta

import numpy as np
import pandas as pd

from support import reference
from support.records import START

LEVELS, COLUMNS = [0.1, 0.5, 0.9], ["p10", "p50", "p90"]


def deliveries(hours=4, per_hour=100, *, seed=0):
    """The forecasts are calibrated."""
    generator, size = np.random.default_rng(seed), hours * per_hour
    usual = generator.uniform(20, 60, size).round(2)
    return pd.DataFrame(
        {
            "id": [f"order-{row}" for row in range(size)],
            "timestamp": [(START + timedelta(hours=x / per_hour)).isoformat() for x in range(size)],
            "city": generator.choice(["Oslo", "Lima", "Pune"], size),
            "price": generator.uniform(5, 50, size).round(2),
            "y_true": (usual + generator.normal(0, 5, size)).round(2),
            "p10": (usual - 6.41).round(2),
            "p50": usual,
            "p90": (usual + 6.41).round(2),
        }
    )


def exact(frame, columns=COLUMNS, weight=None):
    return reference.quantile(frame.y_true, frame[columns].to_numpy(), LEVELS, weight)
