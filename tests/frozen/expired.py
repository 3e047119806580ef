"""A second store, whose baselines have outlived their windows, with every kind of rule."""

from frozen import EVENTS, START
from streamkpi import Monitor

FIRST_PART = 720


def keys_for(folder):
    return {
        "state": folder / "store.sqlite",
        "instance": "",  # so that new alerts have the ids that the release gave them
        "window": "1h",
        "retention": "3h",
        "segments": ["class"],
        "features": ["other"],
        "fields": {"y_true": "truth", "y_score": "score", "weight": "weight"},
        "labels": {"wait": "1h"},
        "alerts": [
            {"name": "quality", "drift": "loss", "baseline": "6h"},
            {"name": "scores", "drift": "prediction", "baseline": "6h"},
            {"name": "input", "drift": "other", "baseline": "6h", "by": "class"},
            {"name": "labels", "metric": "coverage", "below": 0.9, "over": "2h"},
            {"name": "rejects", "metric": "rejected", "above": 0.01, "over": "2h"},
            {"name": "quiet", "silence": "30m"},
        ],
    }


def run(folder, first, stop):
    """Sixty predictions an hour. After the first part, the scores and the feature break."""
    predictions, labels = [], []
    for event in EVENTS[first:stop]:
        at = event["at"]
        record = {name: event[name] for name in ("score", "other", "class", "weight")}
        if at >= FIRST_PART:
            record |= {"score": 0.99 if event["class"] != "a" else 0.97, "other": 5.0}
        if at % 170 == 0:
            record["score"] = "none of them"
        if not 500 <= at < 540:
            predictions.append({"id": at, "timestamp": START + 60 * at, **record})
            truth = event["truth"] if at < FIRST_PART else int(event["class"] == "a")
            labels += [{"id": at, "timestamp": START + 60 * at, "truth": truth}] * bool(at % 9)
    with Monitor(**keys_for(folder)) as monitor:
        monitor.consume(predictions, labels=labels)
        return {"query": monitor.query().to_dict(), "explain": monitor.explain("2h").to_dict()}
