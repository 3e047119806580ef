"""Validates the values and columns that metrics are computed from."""
