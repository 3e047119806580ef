"""Assertions on metrics and reports."""

import math

import pytest


def assert_close(actual, expected, tolerance=1e-12):
    """Compares nested dicts and lists. NaN equals NaN, and None."""
    actual, expected = dict(_leaves(actual)), dict(_leaves(expected))
    assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True)


def assert_within(bounds, exact):
    low, high = bounds
    if math.isnan(exact):
        assert math.isnan(low)
        assert math.isnan(high)
    else:
        slack = 1e-12 * max(1, abs(exact))
        assert low - slack <= exact <= high + slack


def _leaves(value, path=""):
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _leaves(child, f"{path}/{key}")
    else:
        yield path, math.nan if value is None else value
