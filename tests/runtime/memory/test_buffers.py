import numpy as np
import pytest

from graphc.runtime.memory import buffers


@pytest.mark.parametrize("array", [np.zeros(0), np.zeros((4, 3))[1:], np.frombuffer(b"12345678", np.uint8)[3:]])
def test_an_address_is_numpys(array):
    assert buffers.address(array) == array.ctypes.data
