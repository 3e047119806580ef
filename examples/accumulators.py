"""Metrics without a monitor: one event at a time, whole arrays, merging and saving."""

import numpy as np

from streamkpi import BinaryMetrics, from_bytes

generator = np.random.default_rng(0)
scores = generator.beta(0.2, 20, 1_000_000)  # a fraud model: nearly every score is close to 0
labels = generator.random(len(scores)) < scores

here = BinaryMetrics(threshold=0.1)
for label, score in zip(labels[:1000], scores[:1000], strict=True):
    here.update(label, score)

elsewhere = BinaryMetrics(threshold=0.1)
elsewhere.update_many(labels[1000:], scores[1000:])
saved = elsewhere.to_bytes()

here.merge(from_bytes(saved))
low, high = here.bounds("roc_auc")
print(f"{here.get('count'):,} events in {len(saved) // 1024} KiB")
print(f"ROC AUC {here.get('roc_auc'):.5f}, and certainly from {low:.5f} to {high:.5f}")
print(f"Recall {here.get('recall'):.2f}, or {here.at_threshold(0.02)['recall']:.2f} from 0.02 up")
