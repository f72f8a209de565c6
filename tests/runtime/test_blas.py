import ctypes
import itertools

import numpy as np
import pytest

from graphc import sym
from graphc.runtime.routines import blas


def assert_products_are_right(dtype, m, k, n):
    """In all four layouts. Small whole numbers add up exactly in any order."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((m, k), (k, n)))
    for turn_a, turn_b in itertools.product((False, True), repeat=2):
        feed = {"a": a.T if turn_a else a, "b": b.T if turn_b else b}
        net = sym.dot(
            sym.Variable("a", dtype=dtype), sym.Variable("b", dtype=dtype), transpose_a=turn_a, transpose_b=turn_b
        )
        exe = net.simple_bind(grad_req="null", **{name: x.shape for name, x in feed.items()})
        assert "gemm" in [kernel.kind for kernel in exe.explain().kernels]
        np.testing.assert_array_equal(exe.forward(**feed)[0].asnumpy(), a @ b)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_blas_with_64_bit_integers_gives_the_same_products(monkeypatch, dtype):
    library = ctypes.CDLL(np._core._multiarray_umath.__file__)
    name = "scipy_sgemm_64_" if dtype == "float32" else "scipy_dgemm_64_"
    if not hasattr(library, name):
        pytest.skip("needs the OpenBLAS of NumPy's wheels, which counts in 64 bits")
    monkeypatch.setattr(blas, "gemm", lambda dtype: ctypes.cast(library[name], ctypes.c_void_p).value)
    assert_products_are_right(dtype, 40, 33, 50)


@pytest.mark.parametrize("sides", [(101, 20, 24), (20, 101, 24), (24, 20, 101), (41, 42, 43)])
def test_blas_is_never_given_a_number_that_it_cannot_take(monkeypatch, sides):
    signature, numbers = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13), []
    real = signature(blas.gemm("float32"))

    @signature
    def watched(*pointers):
        numbers.extend(ctypes.c_int64.from_address(pointers[k]).value for k in (2, 3, 4, 7, 9, 12))
        real(*pointers)

    monkeypatch.setattr(blas, "gemm", lambda dtype: ctypes.cast(watched, ctypes.c_void_p).value)
    monkeypatch.setattr(blas, "LONGEST", 40)
    assert_products_are_right("float32", *sides)
    assert max(numbers) == 40
