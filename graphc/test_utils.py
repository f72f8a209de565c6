"""Helpers for tests of models. As in MXNet, `import *` also brings `mx`, `np`, `os`, `sys` and `time`."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ndarray as nd
from graphc.context import current_context as default_context
from graphc.runtime.errors import InvalidValueError

mx = sys.modules["graphc"]

__all__ = [
    "almost_equal", "assert_almost_equal", "check_numeric_gradient", "check_symbolic_backward",
    "check_symbolic_forward", "default_context", "default_dtype", "mx", "np", "os", "rand_ndarray", "rand_shape_2d",
    "rand_shape_3d", "rand_shape_nd", "same", "sys", "time",
]  # fmt: skip


def default_dtype() -> type:
    """The dtype of new arrays, which is float32."""
    return np.float32


def _values(x: Any) -> np.ndarray:
    return x.asnumpy() if isinstance(x, nd.NDArray) else x.toarray() if hasattr(x, "toarray") else np.asarray(x)


def same(a: Any, b: Any) -> bool:
    """Whether the shapes and all the elements are equal."""
    return np.array_equal(_values(a), _values(b))


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
) -> None:
    """Raise an `AssertionError` unless `|a - b| <= atol + rtol * |b|`. The defaults suit the coarser dtype."""
    a, b = _values(a), _values(b)
    usual = (1e-4, 1e-5) if np.float32 in (a.dtype, b.dtype) else (1e-5, 1e-20)
    rtol, atol = usual[0] if rtol is None else rtol, usual[1] if atol is None else atol
    np.testing.assert_allclose(a, b, rtol, atol, equal_nan, f"{names[0]} and {names[1]} differ")


def almost_equal(a: Any, b: Any, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False) -> bool:
    """Whether `assert_almost_equal` passes."""
    try:
        assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)
    except AssertionError:
        return False
    return True


def rand_shape_nd(num_dim: int, dim: int = 10) -> tuple[int, ...]:
    """A random shape of `num_dim` axes, each from 1 up to `dim`."""
    return tuple(np.random.randint(1, dim + 1, num_dim).tolist())


def rand_shape_2d(dim0: int = 10, dim1: int = 10) -> tuple[int, ...]:
    """A random shape of two axes, each from 1 up to the given length."""
    return tuple(np.random.randint(1, n + 1) for n in (dim0, dim1))


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10) -> tuple[int, ...]:
    """A random shape of three axes, each from 1 up to the given length."""
    return tuple(np.random.randint(1, n + 1) for n in (dim0, dim1, dim2))


def rand_ndarray(shape: Sequence[int], stype: str = "default", density: float | None = None, dtype: Any = None) -> Any:
    """Values in [-1, 1) from `numpy.random`. A sparse array stores about `density` of its rows or elements."""
    density = np.random.rand() if density is None else density
    if not 0 <= density <= 1:
        raise InvalidValueError(f"density is {density!r}; expected a number from 0 to 1")
    if stype == "default":
        return nd.array(np.random.uniform(-1, 1, shape), dtype=dtype)
    places = shape[0] * shape[1] if stype == "csr" else shape[0]
    rng = np.random.default_rng(np.random.randint(2**31))
    stored = np.sort(rng.choice(places, rng.binomial(places, density), replace=False))
    if stype == "csr":
        parts = rng.uniform(-1, 1, len(stored)), np.divmod(stored, shape[1])
        return nd.sparse.csr_matrix(parts, shape=tuple(shape), dtype=dtype or "float32")
    values = rng.uniform(-1, 1, (len(stored), *shape[1:]))
    return nd.sparse.row_sparse_array((values, stored), shape=tuple(shape), dtype=dtype or "float32").tostype(stype)


def _named(names: Sequence[str], given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else dict(zip(names, given or (), strict=given is not None))


def _bound(sym: Any, location: Any, aux_states: Any, dtype: Any, wanted: Sequence[str] = ()) -> Any:
    def copies(names: Sequence[str], given: Any) -> dict[str, Any]:
        return {name: nd.array(x, dtype=dtype) for name, x in _named(names, given).items()}

    args = copies(sym.list_arguments(), location)
    grads = {name: nd.zeros(args[name].shape, dtype=dtype) for name in wanted}
    return sym.bind(None, args, grads, "write", copies(sym.list_auxiliary_states(), aux_states), "ignore")


def check_symbolic_forward(
    sym: Any,
    location: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    ctx: Any = None,
    dtype: Any = np.float32,
) -> list[Any]:
    """Assert that the outputs at `location`, a list or dict of the arguments, are `expected`, and return them."""
    exe = _bound(sym, location, aux_states, dtype)
    outputs = exe.forward()
    for name, value in _named(sym.list_outputs(), expected).items():
        assert_almost_equal(exe.output_dict[name], value, rtol, atol, (name, "what was expected"))
    return outputs


def check_symbolic_backward(
    sym: Any,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    ctx: Any = None,
    dtype: Any = np.float32,
) -> dict[str, Any]:
    """Assert that the arguments' gradients are `expected`, and return them."""
    expected = _named(sym.list_arguments(), expected)
    exe = _bound(sym, location, aux_states, dtype, list(expected))
    exe.forward(is_train=True)
    exe.backward(out_grads)
    for name, value in expected.items():
        assert_almost_equal(exe.grad_dict[name], value, rtol, atol, (f"grad({name})", "what was expected"))
    return {name: exe.grad_dict[name] for name in expected}


def check_numeric_gradient(
    sym: Any,
    location: Any,
    aux_states: Any = None,
    numeric_eps: float = 1e-4,
    rtol: float = 1e-2,
    atol: float = 1e-4,
    grad_nodes: Sequence[str] | None = None,
    ctx: Any = None,
) -> None:
    """Assert that the gradients of a random weighting of the outputs equal central differences, in float64."""
    exe = _bound(sym, location, aux_states, np.float64, sym.list_arguments() if grad_nodes is None else grad_nodes)
    heads = [np.random.uniform(0.5, 1.5, out.shape) for out in exe.forward(is_train=True)]
    exe.backward(heads)
    found = {name: grad.asnumpy() for name, grad in exe.grad_dict.items() if grad is not None}

    def total(name: str, values: np.ndarray) -> float:
        exe.arg_dict[name][:] = values
        return sum((out.asnumpy() * head).sum() for out, head in zip(exe.forward(is_train=True), heads, strict=True))

    for name, grad in found.items():
        values, slopes = exe.arg_dict[name].asnumpy(), np.zeros(grad.shape)
        for place in np.ndindex(grad.shape):
            step = np.zeros(grad.shape)
            step[place] = numeric_eps
            slopes[place] = (total(name, values + step) - total(name, values - step)) / (2 * numeric_eps)
        exe.arg_dict[name][:] = values
        assert_almost_equal(grad, slopes, rtol, atol, (f"grad({name})", "its central differences"))
