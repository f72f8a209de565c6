"""One backward pass, and what its row-sparse gradients hold."""

import numpy as np


def backward(net, grad_req="write", **feed):
    """An executor without fallbacks, after one pass forward and backward."""
    exe = net.simple_bind(grad_req=grad_req, **{name: value.shape for name, value in feed.items()})
    again(exe, **feed)
    assert not exe.fallback_report()
    return exe


def again(exe, **feed):
    exe.forward(is_train=True, **feed)
    exe.backward()


def assert_rows(array, rows):
    """The array stores exactly these rows, each given as one number or in full."""
    assert array.stype == "row_sparse"
    assert array.indices.asnumpy().tolist() == list(rows)
    for stored, expected in zip(array.data.asnumpy(), rows.values(), strict=True):
        np.testing.assert_allclose(stored, np.broadcast_to(expected, stored.shape), rtol=1e-6)
