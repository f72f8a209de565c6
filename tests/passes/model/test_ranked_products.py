import numpy as np
import pytest
import scipy.sparse

from graphc import nd, sym
from graphc.runtime.memory import buffers


def best(scores, k, is_ascend=False):
    """NaN is the largest, and ties keep their order."""
    ranks = np.unique(scores, return_inverse=True)[1].reshape(scores.shape)
    ids = np.argsort(ranks if is_ascend else -ranks, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, ids, 1), ids


@pytest.mark.parametrize(("dtype", "is_ascend"), [("float32", False), ("float64", True)])
def test_the_best_of_a_product_are_those_of_its_stored_scores(dtype, is_ascend):
    rng = np.random.default_rng(0)
    items, bias = rng.integers(-9, 9, (1301, 19)).astype(dtype), rng.integers(-9, 9, 1301).astype(dtype)
    items[700, 0] = np.nan
    scores = sym.FullyConnected(sym.var("users"), sym.var("items"), sym.var("bias"), num_hidden=1301)
    net = sym.topk(scores, k=5, ret_typ="both", is_ascend=is_ascend, exclude=sym.var("seen", stype="csr"))
    types = dict.fromkeys(net.list_arguments(), dtype)
    exe = net.simple_bind(users=(7, 19), seen=(7, 1301), type_dict=types, grad_req="null", fallback="error")
    for count in (7, 565, 1, 0):
        users, seen = rng.integers(-9, 9, (count, 19)).astype(dtype), rng.random((count, 1301)) < 0.3
        seen[:1, 2:] = True  # fewer than k are left
        csr = scipy.sparse.csr_matrix(seen.astype(dtype))
        csr.data[-50:-10] = 0  # stored, and not excluded
        values, ids = exe.forward(users=users, items=items, bias=bias, seen=csr)
        expected = best(np.where(csr.toarray(), np.inf if is_ascend else -np.inf, users @ items.T + bias), 5, is_ascend)
        np.testing.assert_array_equal(values.asnumpy(), expected[0])
        np.testing.assert_array_equal(ids.asnumpy(), expected[1])


def test_neither_pass_stores_the_scores(monkeypatch):
    sizes, allocate = [], buffers.allocate

    def counted(shape, dtype, *args, **keywords):
        sizes.append(np.prod(shape) * np.dtype(dtype).itemsize)
        return allocate(shape, dtype, *args, **keywords)

    monkeypatch.setattr(buffers, "allocate", counted)
    rng = np.random.default_rng(1)
    users, items = rng.standard_normal((200, 4), "float32"), rng.standard_normal((20_000, 4), "float32")
    seen = scipy.sparse.random(200, 20_000, 0.001, "csr", "float32", np.random.default_rng(2))
    scores = sym.dot(sym.var("users"), sym.var("items", stype="row_sparse"), transpose_b=True)
    net = sym.topk(scores, k=3, ret_typ="value", exclude=sym.var("seen", stype="csr"))
    wanted = {"users": "write", "items": "write"}
    exe = net.simple_bind(users=users.shape, items=items.shape, grad_req=wanted, fallback="error")
    [values] = exe.forward(is_train=True, users=users, items=nd.array(items).tostype("row_sparse"), seen=seen)
    exe.backward(nd.ones((200, 3)))
    assert 0 < max(sizes) < 200 * 20_000 // 4

    ids = np.argsort(-np.where(seen.toarray(), -np.inf, users @ items.T), axis=1)[:, :3]
    np.testing.assert_allclose(values.asnumpy(), (users[:, None] * items[ids]).sum(2), rtol=1e-5)
    np.testing.assert_allclose(exe.grad_dict["users"].asnumpy(), items[ids].sum(1), atol=1e-5)
    np.testing.assert_array_equal(exe.grad_dict["items"].indices.asnumpy(), np.unique(ids))


def test_a_product_with_no_mask_and_one_that_is_also_an_output():
    rng = np.random.default_rng(2)
    arrays = {"a": rng.integers(-9, 9, (3, 5)).astype("float32"), "b": rng.integers(-9, 9, (5, 70)).astype("float32")}
    scores = sym.dot(sym.var("a"), sym.var("b"))
    for net in (sym.argsort(scores, is_ascend=False), sym.Group([sym.argsort(scores, is_ascend=False), scores])):
        outputs = net.simple_bind(a=(3, 5), b=(5, 70), grad_req="null").forward(**arrays)
        np.testing.assert_array_equal(outputs[0].asnumpy(), best(arrays["a"] @ arrays["b"], 70)[1])
