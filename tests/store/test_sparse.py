import numpy as np
import pytest

from streamkpi.accumulators.sparse import with_zeros, without_zeros


@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, 100])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_zero_bytes_take_a_bit_each_and_come_back(size, share):
    draw = np.random.default_rng(size)
    data = bytes((draw.integers(1, 256, size) * (draw.random(size) < share)).tolist())
    packed = without_zeros(data)
    assert len(packed) == 4 + -(-size // 8) + size - data.count(0)
    assert with_zeros(packed + b"rest") == (data, b"rest")
    for length in range(len(packed)):
        with pytest.raises(ValueError, match="cut short"):
            with_zeros(packed[:length])
