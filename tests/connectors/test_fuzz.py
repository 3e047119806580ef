"""The compiled readers of untrusted bytes, under AddressSanitizer."""

import json

import pytest
from fuzz import fuzz, runtime


@pytest.mark.slow
def test_damaged_input_is_read_within_its_bounds():
    if not runtime():
        pytest.skip("the C compiler has no AddressSanitizer")
    result = fuzz(seed=0, rounds=500)
    assert result.returncode == 0, result.stderr
    counts = json.loads(result.stdout)
    assert len(counts) == 4
    assert min(counts.values()) > 500
