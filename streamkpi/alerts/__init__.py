"""Detectors and rules: values in, changes of state out. No clock, and no I/O."""
