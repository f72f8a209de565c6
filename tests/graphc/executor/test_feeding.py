"""Awkward inputs. The cases run in a child, since a fault in any of them could be a crash."""

import gc
import mmap

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym
from tests.support import child
from tests.support import click_model as model
from tests.support.click_model import assert_close, batch

pytestmark = pytest.mark.generated


def unaligned(values):
    moved = np.ndarray(values.shape, values.dtype, bytearray(values.nbytes + 1), offset=1)
    moved[...] = values
    return moved


FORMS = [
    lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    lambda x: x[::-1].copy()[::-1],
    np.asfortranarray,
    lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    unaligned,
    lambda x: x.astype(x.dtype.newbyteorder(">")),
    *(lambda x, dtype=dtype: x.astype(dtype) for dtype in ("uint8", "int16", "float16", "longdouble")),
    np.ma.masked_array,
    np.ndarray.tolist,
    lambda x: nd.array(np.concatenate([x, x]))[len(x) :],
]


def every_form_of_an_array():
    exe, feed = model.bound(optimizer=model.sgd()), batch()
    doubler = sym.var("x") * 2
    for form in FORMS:
        model.assert_sgd_step_is_right(exe, feed, {name: form(values) for name, values in feed.items()})
        assert_close(doubler.bind(None, [form(feed["label"])]).forward()[0], 2 * feed["label"])
        assert_close(nd.take(exe.arg_dict["table"], form(feed["ids"])), model.weights(exe)["table"][feed["ids"]])
    repeated = {name: np.broadcast_to(values[:1], values.shape) for name, values in feed.items()}
    model.assert_sgd_step_is_right(exe, repeated)
    with pytest.raises(graphc.OutOfMemoryError):
        exe.forward(ids=np.broadcast_to(feed["ids"][:1], (10**12, 3)))
    model.assert_sgd_step_is_right(exe, feed)


def changed_or_freed_after_the_check():
    exe, feed = model.bound(), batch()
    expected = model.reference(**model.weights(exe), **feed)[1]["table"]
    with mmap.mmap(-1, feed["ids"].nbytes) as memory:
        memory.write(feed["ids"].tobytes())
        exe.forward(True, ids=np.frombuffer(memory, "int64").reshape(6, 3), label=feed["label"])
    exe.arg_dict["ids"][:] = 10**12
    exe.backward()
    assert_close(exe.grad_dict["table"], expected)

    ids, grad = np.array([1, 2]), nd.sparse.zeros("row_sparse", (4, 2))
    args = {"table": nd.from_numpy(np.ones((4, 2), "float32")), "ids": nd.from_numpy(ids)}
    exe = sym.var("table")[sym.var("ids")].bind(None, args, {"table": grad})
    del args
    gc.collect()
    assert_close(exe.forward(True)[0], np.ones((2, 2)))
    ids[0] = 10**12
    exe.backward()
    assert grad.indices.asnumpy().tolist() == [1, 2]
    with pytest.raises(graphc.IdError):
        exe.forward()

    matrix = scipy.sparse.eye(3, format="csr", dtype="float32")
    x = nd.array(matrix)
    exe = sym.dot(sym.var("x"), sym.var("w")).bind(None, [x, nd.ones((3, 2))])
    for indices in (matrix.indices, x.asscipy().indices, np.asarray(x.indices), np.asarray(x.indptr)):
        if indices.flags.writeable:
            indices[:] = 10**9
    assert_close(exe.forward()[0], np.ones((3, 2)))

    out = exe.outputs[0]
    view = np.asarray(out)
    del exe, out
    gc.collect()
    assert view.tolist() == [[1, 1]] * 3


def the_executors_own_memory():
    exe = (sym.var("a") - sym.var("b")).simple_bind(a=(3,), b=(3,))
    for seen in (lambda x: x, lambda x: x[:], np.asarray, nd.from_dlpack):
        exe.forward(a=[1, 2, 3], b=[10, 20, 30])
        assert_close(exe.forward(a=seen(exe.arg_dict["b"]), b=seen(exe.arg_dict["a"]))[0], [9, 18, 27])
        assert_close(exe.forward(a=seen(exe.outputs[0]), b=seen(exe.arg_dict["a"]))[0], [-1, -2, -3])
        assert_close(exe.forward(a=seen(exe.arg_dict["b"])[1:], b=seen(exe.arg_dict["a"])[:2])[0], [11, 12])

    for stype in ("csr", "row_sparse"):
        values = np.array([[0, 1], [0, 0], [2, 3]])
        exe = (sym.var("x", stype=stype) * 2).simple_bind(x=(3, 2))
        (out,) = exe.forward(x=nd.array(values).tostype(stype))
        for _ in range(3):
            (out,) = exe.forward(x=out)
        assert_close(out, 16 * values)


@pytest.mark.parametrize("cases", [every_form_of_an_array, changed_or_freed_after_the_check, the_executors_own_memory])
@pytest.mark.slow
def test_an_input_gives_the_right_numbers_or_an_error(cases):
    child.run(cases)


def test_a_feed_with_one_bad_value_writes_no_input():
    exe = (sym.var("a") + sym.var("b")).simple_bind(a=(2,), b=(2,))
    exe.forward(a=[1, 2], b=[3, 4])
    with pytest.raises(graphc.ShapeError):
        exe.forward(a=[0, 0], b=[[0]])
    assert_close(exe.forward()[0], [4, 6])


def test_a_sparse_value_for_a_dense_input_is_a_fallback():
    exe = (sym.var("x") * 2).simple_bind(x=(2, 2))
    with pytest.warns(graphc.FallbackWarning, match="bound as a dense array"):
        assert_close(exe.forward(x=scipy.sparse.eye(2, format="csr"))[0], 2 * np.eye(2))


@pytest.mark.parametrize("rows", [1, 2])
def test_feeding_an_executor_bound_to_an_iterators_batch_leaves_the_data_set_alone(rows):
    values = np.arange(12, dtype="float32").reshape(4, 3)
    batches = graphc.io.NDArrayIter(scipy.sparse.csr_matrix(values), batch_size=2, last_batch_handle="discard")
    exe = (sym.var("x") * 2).bind(None, next(batches).data)
    assert_close(exe.forward(x=scipy.sparse.eye(rows, 3, format="csr"))[0], 2 * np.eye(rows, 3))
    batches.reset()
    np.testing.assert_equal(np.concatenate([b.data[0].asnumpy() for b in batches]), values)


def gradient_into(target, at):
    exe = (sym.var("y") * sym.var("z")).bind(None, [at, at], args_grad={"y": target})
    exe.forward(is_train=True)
    exe.backward(at)


CHANGES = {
    "assigned": lambda x, other: x.__setitem__(slice(None), other),
    "copied to": lambda x, other: other.copyto(x),
    "added to": lambda x, other: x.__iadd__(other),
    "scaled": lambda x, other: x.__imul__(3),
    "out": lambda x, other: nd.negative(other, out=x),
    "fed": lambda x, other: (sym.var("y") * 1).bind(None, [x]).forward(y=other * 1),
    "gradient": gradient_into,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("changed", ["caller's", "executor's"])
def test_a_fed_csr_array_and_the_executors_change_apart(change, changed):
    values, other = np.array([[1, 0, 2], [0, 3, 0]], "float32"), np.array([[0, 4, 0], [5, 0, 0]], "float32")
    exe, x = (sym.var("x", stype="csr") * 2).simple_bind(x=(2, 3)), nd.sparse.csr_matrix(values)
    exe.forward(x=nd.sparse.csr_matrix(values + 1))
    exe.forward(x=x)
    exe.arg_dict["x"].check_format()
    CHANGES[change](x if changed == "caller's" else exe.arg_dict["x"], nd.sparse.csr_matrix(other))
    assert_close(exe.forward()[0] / 2 if changed == "caller's" else x, values)
    assert_close(exe.forward(x=nd.sparse.csr_matrix(other) * 1)[0], 2 * other)
    assert_close(exe.forward(x=x)[0], 2 * x.asnumpy())
