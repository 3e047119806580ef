"""The compiled kernel: small states that take one event at a time, and merge."""
