import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym
from graphc.passes.model import ranked_products
from graphc.runtime.process import counters
from tests.support.onnx_runs import exported, run


def best(scores, k, is_ascend=False, excluded=False):
    """NaN is the largest, and ties keep their order."""
    ranks, excluded = (
        np.unique(scores, return_inverse=True)[1].reshape(scores.shape),
        np.broadcast_to(excluded, scores.shape),
    )
    ids = np.lexsort((ranks if is_ascend else -ranks, excluded))[:, :k]
    absent, worst = np.take_along_axis(excluded, ids, 1), np.inf if is_ascend else -np.inf
    return np.where(absent, worst, np.take_along_axis(scores, ids, 1)), np.where(absent, -1, ids)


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
        expected = best(users @ items.T + bias, 5, is_ascend, csr.toarray() != 0)
        np.testing.assert_array_equal(values.asnumpy(), expected[0])
        np.testing.assert_array_equal(ids.asnumpy(), expected[1])


def test_neither_pass_stores_the_scores():
    before = counters.totals["allocated_bytes"]
    rng = np.random.default_rng(1)
    users, items = rng.standard_normal((200, 4), "float32"), rng.standard_normal((20_000, 4), "float32")
    seen = scipy.sparse.random(200, 20_000, 0.001, "csr", "float32", np.random.default_rng(2))
    scores = sym.dot(sym.var("users"), sym.var("items", stype="row_sparse"), transpose_b=True)
    net = sym.topk(scores / 0.5, k=3, ret_typ="value", exclude=sym.var("seen", stype="csr"))
    wanted = {"users": "write", "items": "write"}
    exe = net.simple_bind(users=users.shape, items=items.shape, grad_req=wanted, fallback="error")
    [values] = exe.forward(is_train=True, users=users, items=nd.array(items).tostype("row_sparse"), seen=seen)
    exe.backward(nd.full((200, 3), 0.5))
    assert counters.totals["allocated_bytes"] - before < 4 * 200 * 20_000 // 4

    ids = np.argsort(-np.where(seen.toarray(), -np.inf, users @ items.T), axis=1)[:, :3]
    np.testing.assert_allclose(values.asnumpy(), 2 * (users[:, None] * items[ids]).sum(2), rtol=1e-5)
    np.testing.assert_allclose(exe.grad_dict["users"].asnumpy(), items[ids].sum(1), atol=1e-5)
    np.testing.assert_array_equal(exe.grad_dict["items"].indices.asnumpy(), np.unique(ids))


def test_a_product_with_no_mask_and_one_that_is_also_an_output():
    rng = np.random.default_rng(2)
    arrays = {"a": rng.integers(-9, 9, (3, 5)).astype("float32"), "b": rng.integers(-9, 9, (5, 70)).astype("float32")}
    scores = sym.dot(sym.var("a"), sym.var("b"))
    for net in (sym.argsort(scores, is_ascend=False), sym.Group([sym.argsort(scores, is_ascend=False), scores])):
        outputs = net.simple_bind(a=(3, 5), b=(5, 70), grad_req="null").forward(**arrays)
        np.testing.assert_array_equal(outputs[0].asnumpy(), best(arrays["a"] @ arrays["b"], 70)[1])


STEPS = {  # of the product, a number, a column and a row, with whether the product can stay unstored
    "a temperature": (lambda s, t, c, b: s / 0.1, True),
    "a distance": (lambda s, t, c, b: 2 - 2 * s, True),
    "a learned temperature": (lambda s, t, c, b: t * (s + b) + c, True),
    "a factor for each row": (lambda s, t, c, b: s * c / t, True),
    "a bias after factors": (lambda s, t, c, b: (s * c / 0.5 - b) * -3, True),
    "a bias before a factor for each row": (lambda s, t, c, b: (b + s) * c, False),
    "a shift before a bias": (lambda s, t, c, b: (s + 1) * 2 + b, False),
    "a factor for each column": (lambda s, t, c, b: s * b, False),
    "a reciprocal": (lambda s, t, c, b: 1 / (s + 0.5), False),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.sampled(2)
def test_a_scaled_or_shifted_product_is_ranked_without_being_stored(name, monkeypatch, tmp_path):
    (steps, is_fused), rng, fused, ranked = STEPS[name], np.random.default_rng(3), [], ranked_products._ranked
    monkeypatch.setattr(ranked_products, "_ranked", lambda *args: fused.append(args) or ranked(*args))
    u, v, b = (rng.integers(-4, 5, shape).astype("float32") for shape in ((4, 3), (70, 3), (1, 70)))
    arrays = {"u": u, "v": v, "t": np.float32([-2]), "c": np.float32([[2], [-1], [0], [0.5]]), "b": b}
    arrays["seen"] = scipy.sparse.csr_array(np.float32(rng.random((4, 70)) < [[0.3], [0.97], [0.3], [1]]))
    scores, is_ascend = steps(sym.var("u") @ sym.var("v").T, *map(sym.var, "tcb")), len(name) % 2 == 0
    net = sym.topk(scores, k=5, ret_typ="both", is_ascend=is_ascend, exclude=sym.var("seen", stype="csr"))
    feed = {key: arrays[key] for key in net.list_arguments()}
    exe = net.simple_bind(grad_req="null", fallback="error", **{key: x.shape for key, x in feed.items()})
    expected = best(steps(u @ v.T, *map(arrays.get, "tcb")), 5, is_ascend, arrays["seen"].toarray() != 0)
    np.testing.assert_array_equal([x.asnumpy() for x in exe.forward(**feed)], expected)
    assert bool(fused) == is_fused
    session = exported(exe, tmp_path, inputs=[key for key in feed if key in ("u", "c", "seen")])
    np.testing.assert_allclose(list(run(session, **feed).values()), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("values", "dtype", "is_ascend", "expected"),
    [
        ([0.9, 0.2, 0.5, 0.4], "float32", False, [0.2, -np.inf, -np.inf]),
        ([1, -np.inf, 1, 1], "float32", False, [-np.inf] * 3),
        ([1, np.nan, 1, 1], "float64", True, [np.nan, np.inf, np.inf]),
        ([1, 0, 1, 1], "uint8", False, [0, 0, 0]),
        ([1, 2**63 - 1, 1, 1], "int64", True, [2**63 - 1] * 3),
    ],
)
def test_an_excluded_element_is_never_chosen_even_over_the_worst_value(values, dtype, is_ascend, expected, tmp_path):
    feed = {"x": np.array([values], dtype), "seen": np.float32([[1, 0, 1, 1]])}
    options = {"k": 3, "is_ascend": is_ascend, "exclude": sym.var("seen", dtype="float32")}
    net = sym.Group([sym.topk(sym.var("x", dtype=dtype), ret_typ=kind, **options) for kind in ("both", "mask")])
    exe = net.simple_bind(x=(1, 4), seen=(1, 4), grad_req="null")
    for found in ([x.asnumpy() for x in exe.forward(**feed)], run(exported(exe, tmp_path), **feed).values()):
        np.testing.assert_equal(list(found), [np.array([expected], dtype), [[1, -1, -1]], [[0, 1, 0, 0]]])


def test_a_missing_element_has_no_gradient_and_needs_a_signed_position():
    exe = sym.topk(sym.var("x"), k=3, ret_typ="value", exclude=sym.var("seen")).simple_bind(x=(1, 4))
    exe.forward(True, x=np.float32([[0.9, 0.2, 0.5, 0.4]]), seen=np.float32([[1, 0, 1, 1]]))
    exe.backward(nd.array([[2, 3, 4]]))
    assert exe.grad_dict["x"].asnumpy().tolist() == [[0, 2, 0, 0]]
    with pytest.raises(graphc.InvalidTypeError, match="uint8 cannot hold the -1"):
        nd.topk(nd.ones(3), exclude=nd.ones(3), dtype="uint8")
