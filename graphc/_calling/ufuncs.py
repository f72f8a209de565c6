"""NumPy's ufuncs in graphc's operators, for symbols and for arrays.

An operator of the same name follows MXNet, which differs from NumPy at halves, zeros and NaNs, and gives no masks.
One difference is kept: where integers or constants meet float32, the result is float32.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Front: TypeAlias = Any  # a symbol or array of the call: an `arithmetic.Arithmetic`, which says how to run an operator

COMPARISONS: dict[np.ufunc, str] = {
    np.equal: "equal", np.not_equal: "not_equal", np.less: "lesser", np.less_equal: "lesser_equal",
    np.greater: "greater", np.greater_equal: "greater_equal",
}  # fmt: skip
_FAMILIES: dict[np.ufunc, str] = {
    np.add: "plus", np.subtract: "minus", np.multiply: "mul", np.divide: "div", np.floor_divide: "floor_divide",
    np.remainder: "mod", np.power: "power", np.maximum: "maximum", np.minimum: "minimum", np.hypot: "hypot",
}  # fmt: skip
_TESTS = COMPARISONS | {np.logical_and: "logical_and", np.logical_or: "logical_or", np.logical_xor: "logical_xor"}
_SAME_NAME = (
    "arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh degrees erf exp expm1 floor gamma gammaln log "
    "isfinite isnan log10 log1p log2 negative radians sin sinh sqrt square tan tanh trunc"
)
# The operator for each ufunc of one operand. The keys are names, so that SciPy's special functions match too.
_UNARY = {name: name for name in _SAME_NAME.split()} | {
    "absolute": "abs", "positive": "identity", "deg2rad": "radians", "rad2deg": "degrees", "rint": "_round_to_even",
    "round": "_round_to_even",
}  # fmt: skip
BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_) or (
        isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind in "biuf"
    )


def _kinds(front: Front, operands: tuple[Any, ...]) -> str:
    return "".join(front._numpy_dtype(x).kind for x in operands).replace("u", "i")


def _are_masks(front: Front, x: Any, y: Any) -> bool:
    """Numbers and NumPy's arrays are asked first, since a symbol's dtype takes work to find."""
    return all(map(front._is_mask, (y, x) if x is front else (x, y)))


def cast(front: Front, x: Any, dtype: Any) -> Any:
    """An operand of any sort as an array of `dtype`."""
    if is_number(x) or isinstance(x, np.ndarray | list | tuple):
        return np.array(x, dtype, ndmin=1)
    return front._run("cast", x, np.dtype(dtype).name)


def as_float(front: Front, x: Any) -> Any:
    return x if front._numpy_dtype(x).kind == "f" else cast(front, x, "float64")


def _supported(integer: np.dtype) -> str:
    return integer.name if integer.name in ("int8", "uint8", "int32") else "int64"


def _promoted(front: Front, x: Any, y: Any) -> list[Any]:
    """The operands, cast where graphc's operator would compute in a narrower dtype than NumPy does."""
    kinds = _kinds(front, (x, y))
    if kinds in ("if", "fi", "bi", "ib"):
        narrow, wide = (x, y) if kinds in ("if", "bi") else (y, x)
        if is_number(wide) and not is_number(narrow):
            return [v if is_number(v) else cast(front, v, "float64" if "f" in kinds else "int64") for v in (x, y)]
    if kinds == "ii" and any(isinstance(v, np.integer) for v in (x, y)):  # an np.int64 widens the result
        wide = np.result_type(*(v if is_number(v) else front._numpy_dtype(v) for v in (x, y)))
        return [
            v if is_number(v) or front._numpy_dtype(v) == wide else cast(front, v, _supported(wide)) for v in (x, y)
        ]
    return [x, y]


def bitwise(front: Front, name: str, *operands: Any) -> Any:
    """`&`, `|`, `^` or `~`, by its ufunc's name. A Python integer takes the dtype of the integers that it meets."""
    if any(map(is_number, operands)) and "f" not in _kinds(front, operands):
        dtype = np.result_type(*(x if is_number(x) else front._numpy_dtype(x) for x in operands))
        operands = tuple(np.array([x], dtype) if is_number(x) else x for x in operands)
    return front._run(f"_{name}", *map(front._as_mask, operands))


def _of_arrays(front: Front, operator: str, *operands: Any) -> Any:
    return front._run(operator, *(float(x) if is_number(x) else x for x in operands))


def _binary(front: Front, ufunc: np.ufunc, x: Any, y: Any) -> Any:
    x, y = _promoted(front, x, y)
    if ufunc is np.remainder and "f" in _kinds(front, (x, y)) and not (is_number(y) and abs(y) > 0):
        return _of_arrays(front, "_remainder", x, y)
    if ufunc is np.add and _are_masks(front, x, y):
        ufunc = np.logical_or
    return (
        front._combine(_TESTS[ufunc], x, y, boolean=True) if ufunc in _TESTS else front._combine(_FAMILIES[ufunc], x, y)
    )


def _reciprocal(front: Front, x: Any) -> Any:
    exact = front._run("reciprocal", x)
    return exact if _kinds(front, (x,)) != "i" else cast(front, exact, front._numpy_dtype(x))


_COMPOSED: dict[np.ufunc, Callable[..., Any]] = {
    np.exp2: lambda front, x: 2 ** as_float(front, x),
    np.fabs: lambda front, x: abs(as_float(front, x)),
    np.isinf: lambda front, x: abs(x) == math.inf,
    np.logical_not: lambda front, x: x == 0,
    np.logaddexp: lambda front, x, y: _of_arrays(front, "_logaddexp", x, y),
    np.matmul: lambda front, x, y: matrix_product(front, "_matmul", x, y),
    np.reciprocal: _reciprocal,
    np.sign: lambda front, x: front._run("_sign_or_nan", x),
}


def matrix_product(front: Front, operator: str, x: Any, y: Any) -> Any:
    """Of two masks it is a mask."""
    result = front._run(operator, x, y)
    return result != 0 if _are_masks(front, x, y) else result


def call(front: Front, ufunc: np.ufunc, *operands: Any) -> Any:
    """`ufunc(*operands)`, or NotImplemented if no operator computes it."""
    if ufunc in BITWISE:
        return bitwise(front, ufunc.__name__, *operands)
    if ufunc in _FAMILIES or ufunc in _TESTS:
        return _binary(front, ufunc, *operands)
    if ufunc in _COMPOSED:
        return _COMPOSED[ufunc](front, *operands)
    return front._run(_UNARY[ufunc.__name__], *operands) if ufunc.__name__ in _UNARY else NotImplemented
