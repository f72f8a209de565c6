"""`grad_req="add"` on sparse gradients."""

import numpy as np
import pytest

from graphc import sym
from graphc._engine import gradients


def test_a_thousand_backward_passes_do_not_each_rebuild_the_sum(monkeypatch):
    merged, add = [], gradients._sum
    monkeypatch.setattr(gradients, "_sum", lambda a, b: merged.append(a.count + b.count) or add(a, b))
    exe = sym.Variable("table", shape=(10**6, 2))[sym.Variable("ids")].simple_bind(grad_req="add", ids=(8,))
    ids = np.random.default_rng(0).integers(0, 10**5, (1000, 8))
    for batch in ids:
        exe.forward(is_train=True, ids=batch)
        exe.backward()
    rows, counts = np.unique(ids, return_counts=True)
    assert exe.grad_dict["table"].indices.asnumpy().tolist() == rows.tolist()
    assert exe.grad_dict["table"].data.asnumpy()[:, 1].tolist() == counts.tolist()
    assert sum(merged) < 20 * ids.size  # rebuilding it each time merges 500 times the ids


@pytest.mark.parametrize("axis", [0, 1])
def test_a_gradient_that_is_held_sees_every_pass_and_can_be_cleared(axis):
    net = sym.take(sym.Variable("table", shape=(4, 4)), sym.Variable("ids"), axis=axis)
    exe = net.simple_bind(grad_req="add", ids=(1,))
    grad = exe.grad_dict["table"]
    for k, expected in [(1, None), (1, None), (3, [0, 2, 0, 1]), (0, None), (2, [1, 0, 1, 0])]:
        exe.forward(is_train=True, ids=[k])
        exe.backward()
        if expected:
            assert grad.asnumpy().take(0, 1 - axis).tolist() == expected
            grad[:] = 0
