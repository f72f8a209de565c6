"""Ids that the graph computes are exact, or an error."""

import numpy as np
import pytest

import graphc
from graphc import nd, sym

A, B = np.array([54321, 999]), np.array([7, 8])
HUGE = np.array([2**24 + 1, 2**62 + 12345])
ARITHMETIC = {
    "crossed": lambda a, b, x: (a * 100_003 + b) % 1000,
    "difference": lambda a, b, x: (a - b) % 1000,
    "quotient": lambda a, b, x: a // 1000 % 1000,
    "quotient, crossed": lambda a, b, x: (a // 7 * 3 + b) % 1000,
    "negated": lambda a, b, x: -a % 1000,
    "absolute": lambda a, b, x: abs(b - a) % 1000,
    "larger": lambda a, b, x: x.maximum(a, b) % 1000,
    "chosen": lambda a, b, x: x.where(a > b, a, b) % 1000,
    "offset by a constant": lambda a, b, x: (a + np.array([3, 500])) % 1000,
    "moved": lambda a, b, x: (a * 3).reshape((-1, 1))[:, 0] % 1000,
    "remainder by hand": lambda a, b, x: a - a // 1000 * 1000,
}


def rows_read(ids, feed, **options):
    """Row r of the table holds r."""
    net = sym.Variable("table", shape=(1000, 1))[ids]
    exe = net.simple_bind(**options, **{k: v.shape for k, v in feed.items() if k in net.list_arguments()})
    exe.arg_dict["table"][:] = np.arange(1000)[:, None]
    return exe.forward(**{k: v for k, v in feed.items() if k in exe.arg_dict})[0].asnumpy().ravel().tolist()


@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.sampled(2)
def test_integer_arithmetic_reads_numpys_rows(name):
    ids = ARITHMETIC[name](sym.Variable("a"), sym.Variable("b"), sym)
    for a in (A, HUGE):
        assert rows_read(ids, {"a": a, "b": B}) == ARITHMETIC[name](a, B, np).tolist()


@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.parametrize("spelling", [lambda r: r % 1000, lambda r: sym.floor(r) % 1000, lambda r: r // 1 % 1000])
def test_a_large_id_keeps_its_last_digit(dtype, spelling):
    assert rows_read(spelling(sym.Variable("raw")), {"raw": np.array([16_777_217], dtype)}) == [217]


def test_an_input_that_only_makes_ids_is_int64_and_is_not_trained():
    raw, offsets = sym.Variable("raw"), sym.Variable("offsets", shape=(2,))
    net = sym.Variable("table", shape=(1000, 1))[raw + offsets]
    assert net.infer_type()[0] == [np.float32, np.int64, np.int64]
    exe = net.simple_bind(optimizer="sgd", raw=(1, 2))
    exe.arg_dict["table"][:], exe.arg_dict["offsets"][:] = 0, [-16_777_000, 5]
    exe.step(raw=[[16_777_217, 1]])
    assert np.flatnonzero(exe.arg_dict["table"].asnumpy()).tolist() == [6, 217]


@pytest.mark.parametrize(
    ("ids", "x", "rows"),
    [
        (lambda x: sym.floor(x * 10), [0.7, 0.25], [7, 2]),
        (lambda x: x * 10, [0.3, 2.5], [3, 25]),
        (lambda x: x // 10, [23.5, 70], [2, 7]),
        (lambda x: sym.clip(x, 0, 9), [12.5, 3], [9, 3]),
        (lambda x: (x > 1e8) * 1, [3e9, 0.5], [1, 0]),
        (lambda x: sym.floor(x / 3600) % 24, [1_700_002_799.5, 1_700_002_800.5], [22, 23]),
    ],
)
def test_floats_are_bucketed(ids, x, rows):
    assert rows_read(ids(sym.Variable("x")), {"x": np.array(x)}) == rows


def test_one_executor_trains_on_whole_numbers_and_on_fractions():
    net = sym.Variable("table", shape=(10, 1), init="zeros")[sym.Variable("x") * 2 % 10]
    exe = net.simple_bind(optimizer=graphc.optimizer.SGD(learning_rate=1), x=(1,))
    for x in ([2**60 + 1], [1.5], [2**60 + 1, 4]):
        exe.step(x=np.array(x))
    assert exe.arg_dict["table"].asnumpy().ravel().tolist() == [0, 0, 0, -1, -2, 0, 0, 0, -1, 0]
    assert exe.profile(x=np.array([0.5])).kernels


def test_arithmetic_in_a_declared_float32_is_refused_where_it_would_read_another_row():
    ids = (sym.Variable("a", dtype="float32") * 100_003 + sym.Variable("b")) % 1000
    assert rows_read(ids, {"a": np.array([5]), "b": np.array([7])}) == [22]
    with pytest.raises(graphc.InvalidValueError, match=r"too large for float32.*dtype='int64'"):
        rows_read(ids, {"a": A, "b": B})


def test_arrays_of_float32_are_refused_there_too():
    net = sym.Variable("table")[sym.Variable("a") * 100_003 % 1000]
    with pytest.raises(graphc.InvalidValueError, match="too large for float32"):
        net.eval(table=nd.zeros((1000, 1)), a=nd.array([54321.0]))


@pytest.mark.parametrize(("dtype", "power"), [("float32", 24), ("float64", 53)])
def test_a_float_that_may_be_its_neighbour_is_refused(dtype, power):
    with pytest.raises(graphc.IdError, match=rf"2\*\*{power}"):
        rows_read(sym.Variable("raw") % 1000, {"raw": np.array([2.0**power], dtype)})
