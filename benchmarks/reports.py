"""`report` on two million records, beside the scripts that it replaces."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

ROWS = 2_000_000
SEGMENTS = ["country", "version"]
MOST_MEMORY = 0.25

# Each side imports what it needs when it runs, so that its peak memory is its own.


def report() -> bool:
    import speed
    from logs import binary_log
    from races import Race

    with tempfile.TemporaryDirectory() as folder:
        log, frame = Path(folder) / "log", binary_log(ROWS, hours=7 * 24).to_pandas()
        frame.to_json(log.with_suffix(".jsonl"), orient="records", lines=True)
        frame.to_csv(log.with_suffix(".csv"), index=False)
        frame.astype({"timestamp": "M8[us]"}).to_parquet(log.with_suffix(".parquet"))
        grouped = "pandas and scikit-learn, grouped likewise"
        met = speed.run(
            Race(f"`report`, {name}", who, partial(ours, path), partial(peer, path), ROWS, target)
            for name, path, who, peer, target in (
                ("JSON Lines", f"{log}.jsonl", "json.loads and River, ungrouped", river, 8),
                ("CSV", f"{log}.csv", grouped, pandas, 5),
                ("Parquet", f"{log}.parquet", grouped, pandas, 5),
            )
        )
        print("\n| File | Ours, peak MB | pandas and scikit-learn, peak MB | Ratio | Target |")
        print("|---" * 5 + "|")
        for name in ("CSV", "Parquet"):
            own, theirs = (_peak(side, f"{log}.{name.lower()}") for side in (ours, pandas))
            met &= (is_small := own <= MOST_MEMORY * theirs)
            target = f"At most {MOST_MEMORY}×{'' if is_small else ' MISSED'}"
            print(f"| {name} | {own:,.0f} | {theirs:,.0f} | {own / theirs:.2f}× | {target} |")
    return met


def ours(path: str) -> float:
    import streamkpi

    result = streamkpi.report(path, window="1h", segments=SEGMENTS)
    return result.to_dict()["metrics"]["log_loss"]


def river(path: str) -> float:
    from races import river_binary

    with Path(path).open() as lines:
        return river_binary((row["y_true"], row["y_score"]) for row in map(json.loads, lines))


def pandas(path: str) -> float:
    import pandas as pd
    from sklearn import metrics

    def scored(rows: pd.DataFrame) -> float:
        metrics.confusion_matrix(rows.y_true, rows.y_score >= 0.5)
        metrics.roc_auc_score(rows.y_true, rows.y_score)
        return metrics.log_loss(rows.y_true, rows.y_score)

    table = pd.read_csv(path, engine="pyarrow") if path.endswith(".csv") else pd.read_parquet(path)
    for grouping in (table.timestamp.dt.floor("h"), *SEGMENTS):
        for _, rows in table.groupby(grouping):
            scored(rows)
    return scored(table)


def _peak(side: Callable[[str], Any], path: str) -> float:
    command = [sys.executable, __file__, side.__name__, path]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


if __name__ == "__main__":
    from memory import peak_megabytes

    {"ours": ours, "pandas": pandas}[sys.argv[1]](sys.argv[2])
    print(peak_megabytes())
