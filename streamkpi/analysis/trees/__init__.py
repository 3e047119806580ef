"""The C4.5 decision tree, and the hotspots of a model's errors."""
