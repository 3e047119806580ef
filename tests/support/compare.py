"""Assertions on metrics and reports."""

import math
import re

import pytest

from streamkpi import InvalidEvent


def assert_close(actual, expected, tolerance=1e-12):
    """Compares nested dicts and lists. NaN equals NaN, and None."""
    actual, expected = dict(_leaves(actual)), dict(_leaves(expected))
    assert actual.keys() == expected.keys()
    differences = {
        path: (actual[path], value)
        for path, value in expected.items()
        if not _agree(actual[path], value, tolerance)
    }
    assert not differences


def shaped_like(found, wanted):
    """Without the keys that later releases have added."""
    if isinstance(wanted, dict):
        return {key: shaped_like(found[key], child) for key, child in wanted.items()}
    if isinstance(wanted, list):
        return [shaped_like(*pair) for pair in zip(found, wanted, strict=True)]
    return found


def without(value, *keys):
    """At any depth."""
    if isinstance(value, dict):
        return {key: without(child, *keys) for key, child in value.items() if key not in keys}
    return [without(child, *keys) for child in value] if isinstance(value, list | tuple) else value


def assert_within(bounds, exact):
    low, high = bounds
    if math.isnan(exact):
        assert math.isnan(low)
        assert math.isnan(high)
    else:
        slack = 1e-12 * max(1, abs(exact))
        assert low - slack <= exact <= high + slack


def assert_refused(metrics, good, event, message):
    """`update` and `update_many` both name the fault, and leave the state as it was."""
    metrics.update(**good)
    before = metrics.to_bytes()
    with pytest.raises(InvalidEvent, match=re.escape(message)):
        metrics.update(**event)
    with pytest.raises(InvalidEvent, match="row 1: .*" + re.escape(message)):
        metrics.update_many(**{field: [good[field], value] for field, value in event.items()})
    assert metrics.to_bytes() == before


def _agree(actual, expected, tolerance):
    if isinstance(actual, str) or isinstance(expected, str):
        return actual == expected
    both_nan = math.isnan(actual) and math.isnan(expected)
    return both_nan or math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance)


def _leaves(value, path=""):
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _leaves(child, f"{path}/{key}")
    else:
        yield path, math.nan if value is None else value
