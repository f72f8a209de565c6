"""Arrays in each layout that a store can have."""

import numpy as np

from graphc import nd

SPARSE_LAYOUTS = ["rows", "table", "csr"]
LAYOUTS = ["dense", *SPARSE_LAYOUTS]
MATRIX = np.array([[0, 1, 2, 0], [0, 0, 0, 0], [3, 0, -4, 0], [0, 0, 0, 0], [0, 5, 0, 0]], np.float32)
MATRIX.flags.writeable = False


def in_layout(values, layout):
    stype = {"dense": "default", "csr": "csr"}.get(layout, "row_sparse")
    array = nd.array(values, dtype=np.asarray(values).dtype, stype=stype)
    if layout == "table":
        array._store.make_table()
    return array


def tall_table():
    """A table of 4 TB, of which rows 5 and 999,999,999 are stored, holding ones and twos."""
    rows = np.repeat(np.float32([[1], [2]]), 1000, axis=1)
    array = nd.sparse.row_sparse_array((rows, [5, 10**9 - 1]))
    array._store.make_table()
    return array


def assert_holds(array, expected):
    """The array has these values, and a store that generated code can trust."""
    np.testing.assert_array_equal(array.asnumpy(), expected)
    assert array.shape == np.shape(expected)
    for buffer in array._store.buffers:
        assert buffer.flags.c_contiguous and buffer.flags.aligned and buffer.dtype.isnative
        assert buffer.flags.writeable or (array.stype == "csr" and buffer is array._store.buffers[1])
    if array.stype != "default":
        array.check_format()
    if array._store.layout == "table":
        np.testing.assert_array_equal(array._store.buffers[0], expected)
