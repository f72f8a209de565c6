"""No pass mixes old values with new ones, or reads what was never given."""

import numpy as np
import pytest

import graphc
from graphc import nd, sym
from graphc._engine import forward


def assign(x, seen):
    x[:] = 5


def add(x, seen):
    x += 2


def through_a_view(x, seen):
    x[0:1][:] = 5


def through_numpy(x, seen):
    np.asarray(x)[:] = 5


def through_an_earlier_export(x, seen):
    seen[:] = 5


def after_forward(shares):
    x, grad = nd.array([3]), nd.zeros(1)
    seen = np.asarray(x) if shares else None
    exe = (sym.exp(sym.var("x") - 3) * sym.var("x")).bind(args={"x": x}, args_grad={"x": grad})
    exe.forward(True)
    return exe, x, seen


@pytest.mark.parametrize("write", [assign, add, through_a_view, through_numpy, through_an_earlier_export])
@pytest.mark.parametrize("largest_copy", [0, 100])
def test_an_argument_written_between_the_passes_is_an_error(write, largest_copy, monkeypatch):
    monkeypatch.setattr(forward, "_LARGEST_COPY", largest_copy)
    exe, x, seen = after_forward(write is through_an_earlier_export)
    write(x, seen)
    with pytest.raises(graphc.InvalidValueError, match="x was changed between"):
        exe.backward()
    assert exe.grad_dict["x"].tolist() == [0]


@pytest.mark.parametrize("shares", [False, True])
def test_an_argument_that_is_only_read_between_the_passes_is_none(shares):
    exe, x, _ = after_forward(shares)
    assert np.asarray(x).tolist() == [3]
    exe.backward()
    assert exe.grad_dict["x"].tolist() == [4]


@pytest.mark.parametrize("feed", [{}, {"x": [[1]]}])
def test_a_step_needs_every_input_to_have_been_fed_or_written(feed):
    net = sym.LinearRegressionOutput(sym.var("x") * sym.var("w", shape=(1,), init="ones"), sym.var("label"))
    exe = net.simple_bind(optimizer=graphc.optimizer.SGD(learning_rate=1), x=(1, 1))
    with pytest.raises(graphc.InvalidValueError, match="'label' .* has never been given"):
        exe.step(**feed)
    exe.arg_dict["label"][:] = 3
    exe.step(x=[[1]])
    assert exe.arg_dict["w"].tolist() == [3]
