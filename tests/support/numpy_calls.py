"""Calls of NumPy's, on operands at which MXNet's operators of the same names give something else."""

import numpy as np

OPERANDS = {
    "x": np.arange(9.0).reshape(3, 3),
    "odd": np.array([[-2.5, -0.5, 0, 0.5], [1.5, 2.5, np.nan, np.inf]]),
    "by": np.array([[-np.inf, 0, np.nan, 2], [-2, np.inf, 0.1, 0]]),
    "cube": np.arange(18.0).reshape(2, 3, 3) - 5,
    "m": np.array([True, False, False]),
    "ids": np.array([[2**24 + 1, -7, 0], [1, -1, 5]]),
    "small": np.array([[100, 100, -7], [1, 0, 100]], "int8"),
}

FUNCTIONS = [
    "np.where(m, x, 0)",
    "np.where(x[0], 1.5, x.T)",
    "np.where(m, ids, m)",
    "np.sum(x, axis=())",
    "np.sum(small, axis=1)",
    "np.sum(small, 0, 'float64', None, True)",
    "np.sum(cube, axis=(0, -1), keepdims=True)",
    "np.mean(ids, axis=())",
    "np.mean(small, axis=-1)",
    "np.max(x, axis=())",
    "np.min(cube, 1, keepdims=True)",
    "np.dot(x, cube)",
    "np.dot(cube, cube)",
    "np.dot(x[1], cube)",
    "np.dot(cube, x[1])",
    "np.dot(2, x)",
    "np.dot(x > 0, x > 3)",
    "np.matmul(x, cube)",
    "np.clip(x, 5, 2)",
    "np.clip(x, min=x[1])",
    "np.clip(odd, -1, None)",
    "np.clip(small, 0.5, 3.0)",
    "np.concatenate([x, x])",
    "np.concatenate([x, cube], axis=None)",
    "np.concatenate([ids, x > 3])",
    "np.stack([x, x.T], axis=-1)",
    "np.expand_dims(x, (0, -1))",
    "np.reshape(cube, (-2, 2))",
    "np.reshape(x, 9)",
    "np.squeeze(x[None, :, None], axis=-2)",
    "np.squeeze(x[None], axis=())",
    "np.transpose(cube, (-1, 0, 1))",
    "np.ones_like(ids, dtype='float64')",
    "np.zeros_like(small)",
    "x[[-1, 0], -2]",
]
_UNARY = (
    "absolute arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh deg2rad degrees exp exp2 expm1 fabs "
    "floor isfinite isinf isnan log log10 log1p log2 logical_not negative positive rad2deg radians reciprocal rint "
    "sign sin sinh sqrt square tan tanh trunc"
)
_BINARY = (
    "add divide equal floor_divide greater greater_equal hypot less less_equal logaddexp logical_and logical_or "
    "logical_xor maximum minimum multiply not_equal power remainder subtract"
)
UNARY = [f"np.{name}(odd)" for name in _UNARY.split()]
BINARY = [f"np.{name}(odd[:, :, None], by[0])" for name in _BINARY.split()]
OTHER_UFUNCS = [
    "np.remainder(odd, 0)",
    "np.remainder(-3, by)",
    "np.remainder(odd, -2)",
    "np.remainder(ids, small)",
    "np.floor_divide(odd, by)",
    "np.floor_divide(ids, small)",
    "np.divide(ids, 2)",
    "np.multiply(small, 2.0)",
    "np.multiply(small, np.int64(2))",
    "np.multiply(ids, m)",
    "np.power(small[1], 2.0)",
    "np.equal(ids, np.float32([2**24, -7, 0]))",
    "np.reciprocal(ids[1])",
    "np.fabs(ids)",
    "np.logaddexp(0, 1000 * x)",
    "np.add(np.greater(x, 1), m)",
    "np.multiply(ids, ~np.equal(x[0], 1))",
    "~(x > 2)",
    "(x > 2) & (x < 6) | ~np.equal(x, x)",
    "(x > 2) ^ np.array([True, False, True])",
    "ids & 6 | small",
    "~small ^ 5",
]


def evaluated(call, operands):
    with np.errstate(all="ignore"):
        return eval(call, {"np": np}, operands)


def assert_same(call, result, dtype=None):
    """The shape, the values and the kind of number are NumPy's. A mask may be numbers."""
    expected = evaluated(call, OPERANDS)
    assert result.shape == expected.shape, call
    assert expected.dtype == bool or (dtype or result.dtype) == expected.dtype, call
    np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol=1e-12, err_msg=call)
