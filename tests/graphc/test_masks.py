"""Every reader of a mask: on arrays, symbols, traced values and recorded ones."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import autograd, nd, sym

LOSS, CLICK = np.float32([1, 2, 30, 50]), np.float32([0, 0, 1, 1])
CUBE = np.arange(24, dtype="float32").reshape(4, 3, 2) % 7
KEYS = np.array([2**53 + 1, 3, 2**40 + 1])


def on_arrays(f, *values):
    return f(*(nd.array(x, dtype=x.dtype) for x in values)).asnumpy()


def on_symbols(f, *values):
    arrays = {f"x{k}": nd.array(x, dtype=x.dtype) for k, x in enumerate(values)}
    symbol = sym.load_json(f(*map(sym.var, arrays)).tojson())
    return symbol.eval(**{name: arrays[name] for name in symbol.list_arguments()})[0].asnumpy()


def recorded(f, *values):
    arrays = [nd.array(x, dtype=x.dtype) for x in values]
    if arrays[0].dtype.kind == "f":
        arrays[0].attach_grad()
    with autograd.record():
        result = f(*arrays)
    assert (result.shape, result.dtype) == (result.asnumpy().shape, result.asnumpy().dtype)
    return result.asnumpy()


everywhere = pytest.mark.parametrize("run", [on_arrays, on_symbols, recorded])


def test_a_mask_selects_the_losses_and_their_gradients():
    def f(loss, click):
        return loss[click > 0].mean()

    value, traced = graphc.value_and_grad(f)(LOSS, CLICK)
    exe = f(sym.var("loss"), sym.var("click")).simple_bind(loss=(4,), click=(4,))
    [bound] = exe.forward(True, loss=LOSS, click=CLICK)
    exe.backward()
    loss = nd.array(LOSS)
    loss.attach_grad()
    with autograd.record():
        result = f(loss, nd.array(CLICK))
    result.backward()
    assert value.item() == bound.item() == result.item() == on_arrays(f, LOSS, CLICK) == 40
    assert traced.tolist() == exe.grad_dict["loss"].tolist() == loss.grad.tolist() == [0, 0, 0.5, 0.5]
    assert exe.forward(loss=[5, 7, 9], click=[1, 0, 0])[0].item() == 5


@everywhere
@pytest.mark.parametrize(
    "index",
    [
        "x[x > 2]",
        "x[x > 9]",
        "x[x[:, :, 0] > 2, 1]",
        "x[:, x[0] > 2]",
        "x[..., np.array([False, True])]",
        "x[None, 1:, [True, False, True]]",
        "x[x[:, 0, 0] > 4, [0, 2]]",
        "x[~(x > 2) & (x != 0)] * (x + 1)[~(x > 2) & (x != 0)]",
    ],
)
def test_a_mask_indexes_as_in_numpy(run, index):
    f = eval(f"lambda x: {index}")
    np.testing.assert_array_equal(run(f, CUBE), f(CUBE), strict=True)


@everywhere
def test_a_mask_of_another_shape_is_refused(run):
    with pytest.raises(graphc.IdError, match=r"mask of shape \(4,\) does not fit axis 1"):
        run(lambda x, click: x[:, click > 0], CUBE, CLICK)


@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
def test_assignment_through_a_mask(stype):
    s = nd.array([[1, 2], [3, 4]], stype=stype)
    s[s > 2] = 0
    assert s.tolist() == [[1, 2], [0, 0]] and s[s > 0].tolist() == [1, 2]


def test_the_mask_of_missing_values_selects_them():
    x = nd.array([1, 2, np.nan, 4])
    x[nd.isnan(x)] = 0
    assert x.tolist() == [1, 2, 0, 4] and x[nd.array(CLICK == 0)].tolist() == [1, 2]


@everywhere
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_arithmetic_on_masks_has_the_dtype_of_what_was_compared(run, dtype):
    a = np.array([-1, 0, 2], dtype)
    result = run(lambda x, a: (1 - (a > x).reshape(-1)) * ((a > x) + (a >= x)) - -(a > x), np.zeros(3, dtype), a)
    np.testing.assert_array_equal(result, np.array([0, 1, 1], dtype), strict=True)


@everywhere
def test_choosing_by_arithmetic_keeps_large_keys(run):
    result = run(lambda x, keys: (keys > 5) * keys + (1 - (keys > 5)) * (keys + 1), LOSS, KEYS)
    assert result.tolist() == [2**53 + 1, 4, 2**40 + 1]


@everywhere
def test_a_comparison_of_integers_with_float32_is_exact(run):
    assert run(lambda x, ids: x == ids, np.float32([2**24] * 2), np.array([2**24, 2**24 + 1])).tolist() == [True, False]


def test_named_comparisons_give_numbers_which_do_not_index_a_symbol():
    a = nd.array(CLICK)
    assert nd.broadcast_greater(a, a).dtype == nd.greater(a, 0).dtype == nd.contrib.isnan(a).dtype == np.float32
    assert (~nd.greater(a, 0)).tolist() == [True, True, False, False]
    assert on_symbols(lambda ids: ~sym.greater(ids, 5), KEYS).tolist() == [False, True, False]
    with pytest.raises(graphc.UnsupportedError, match="gives numbers"):
        sym.var("x")[sym.greater(sym.var("x"), 0)]
    with pytest.raises(graphc.GraphcError, match="Make a mask by a comparison"):
        ~nd.array(LOSS)


@pytest.mark.parametrize("run", [on_arrays, on_symbols])
def test_sums_of_masks_and_of_small_integers_are_int64(run):
    front, y = nd if run is on_arrays else sym, np.ones(1000, "uint8")
    for f in (
        lambda y: y.sum(),
        lambda y: (y == y).sum(),
        lambda y: front.cumsum(y)[-1],
        lambda y: front.segment_sum(y, y, 2)[1],
    ):
        np.testing.assert_array_equal(run(f, y), np.array([1000]), strict=True)
    assert run(lambda y: y.sum(), np.int32([2**31 - 1] * 2)) == 2**32 - 2


def test_operators_read_a_mask_as_zeros_and_ones():
    m, table = nd.array(CLICK) > 0, nd.array([[1, 2], [3, 4]])
    assert nd.take(table, m).tolist() == [[1, 2], [1, 2], [3, 4], [3, 4]]
    assert nd.where(m, nd.array(LOSS), 0).tolist() == [0, 0, 30, 50]
    assert (m.mean().item(), m.mean().dtype, m.argmax().item(), nd.dot(m, m).item()) == (0.5, np.float32, 2, 2)
    assert nd.concat(m, ~m, dim=0).dtype == m.max().dtype == nd.logical_and(m, m).dtype == (m * m).dtype == bool
    links = nd.array(scipy.sparse.csr_matrix(np.eye(2, dtype=bool)))
    assert links.dtype == bool and (links @ table).tolist() == table.tolist()


def test_a_mask_holds_only_zeros_and_ones():
    m = nd.array(CLICK) > 0
    with pytest.raises(graphc.InvalidValueError, match="mask holds only 0 and 1"):
        m += 1
    assert m.tolist() == [False, False, True, True] and nd.array([0, 0.5]).astype(bool).tolist() == [False, True]


def test_a_mask_is_fed_as_a_mask_or_as_numbers_and_never_as_an_index_of_ids():
    x, keep = sym.var("x"), sym.var("keep", dtype="bool")
    assert x[keep].simple_bind(x=(4,), keep=(4,)).forward(x=LOSS, keep=CLICK)[0].tolist() == [30, 50]
    weighted = (x * sym.var("w")).simple_bind(x=(4,), w=(4,))
    assert weighted.forward(x=LOSS, w=nd.array(CLICK) > 0)[0].tolist() == [0, 0, 30, 50]
    with pytest.raises(graphc.IdError, match="dtype='bool'"):
        x[sym.var("keep")].simple_bind(x=(4,), keep=(4,)).forward(x=LOSS, keep=CLICK > 0)


@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
def test_a_mask_is_saved_and_pickled_as_one(stype, tmp_path):
    m = nd.array([[0, 3], [0, 0]], stype=stype) > 0
    nd.save(tmp_path / "m.params", [m])
    for copy in (nd.load(tmp_path / "m.params")[0], pickle.loads(pickle.dumps(m))):
        assert (copy.dtype, copy.stype, copy.tolist()) == (bool, stype, [[False, True], [False, False]])


def test_a_mask_shares_its_memory_with_numpy_as_booleans():
    values = CLICK > 0
    m = nd.from_numpy(values)
    m[0] = True
    assert np.shares_memory(np.from_dlpack(m), values) and LOSS[m].tolist() == [1, 30, 50]
    assert nd.from_dlpack(values).dtype == bool


def test_metrics_take_masks_as_labels_and_predictions():
    labels, scores = nd.array(CLICK) > 0, nd.array([0.1, 0.7, 0.6, 0.9])
    for name, pred, expected in (("acc", scores > 0.5, 0.75), ("auc", scores, 0.75), ("mae", scores > 0.5, 0.25)):
        metric = graphc.metric.create(name)
        metric.update([labels], [pred])
        assert metric.get()[1] == pytest.approx(expected), name


def test_a_selection_has_its_length_where_only_its_shape_is_used():
    x = sym.var("x")
    assert sym.ones_like(x[x > 1]).sum().eval(x=nd.array([1, 2, 3, 0, 5]))[0].tolist() == [3]
