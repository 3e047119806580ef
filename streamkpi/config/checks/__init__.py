"""Says what is wrong with a configuration. `validation.py` runs these checks."""
