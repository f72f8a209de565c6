"""NumPy's ufuncs in graphc's operators, for symbols and for arrays.

An operator of the same name follows MXNet, which differs from NumPy at halves, zeros and NaNs, and has no booleans.
One difference is kept: where integers or constants meet float32, the result is float32.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from graphc.runtime.errors import InvalidTypeError

Front: TypeAlias = Any  # a symbol or array of the call: an `arithmetic.Arithmetic`, which says how to run an operator

COMPARISONS: dict[np.ufunc, str] = {
    np.equal: "equal", np.not_equal: "not_equal", np.less: "lesser", np.less_equal: "lesser_equal",
    np.greater: "greater", np.greater_equal: "greater_equal",
}  # fmt: skip
_FAMILIES: dict[np.ufunc, str] = {
    np.add: "plus", np.subtract: "minus", np.multiply: "mul", np.divide: "div", np.floor_divide: "floor_divide",
    np.remainder: "mod", np.power: "power", np.maximum: "maximum", np.minimum: "minimum", np.hypot: "hypot",
    np.logical_and: "logical_and", np.logical_or: "logical_or", np.logical_xor: "logical_xor",
}  # fmt: skip
_SAME_NAME = (
    "arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh degrees erf exp expm1 floor gamma gammaln log "
    "log10 log1p log2 logical_not negative radians sin sinh sqrt square tan tanh trunc"
)
# The operator for each ufunc of one operand. The keys are names, so that SciPy's special functions match too.
_UNARY = {name: name for name in _SAME_NAME.split()} | {
    "absolute": "abs", "positive": "identity", "deg2rad": "radians", "rad2deg": "degrees", "rint": "_round_to_even",
    "round": "_round_to_even",
}  # fmt: skip
_ON_MASKS = {
    np.add: "logical_or", np.bitwise_and: "logical_and", np.bitwise_or: "logical_or", np.bitwise_xor: "logical_xor",
}  # fmt: skip
BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_) or (
        isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind in "biuf"
    )


def _kinds(front: Front, operands: tuple[Any, ...]) -> str:
    return "".join(front._numpy_dtype(x).kind for x in operands).replace("u", "i")


def cast(front: Front, x: Any, dtype: Any) -> Any:
    """An operand of any sort as an array of `dtype`."""
    if is_number(x) or isinstance(x, np.ndarray | list | tuple):
        return np.array(x, dtype, ndmin=1)
    return front._run("cast", x, np.dtype(dtype).name)


def as_float(front: Front, x: Any) -> Any:
    return x if front._numpy_dtype(x).kind == "f" else cast(front, x, "float64")


def masks_as_integers(front: Front, *operands: Any) -> list[Any]:
    """Masks are held as floats, which would round the integers that they meet. So they take the integers' dtype."""
    dtypes = [front._numpy_dtype(x) for x in operands]
    integers = [t for x, t in zip(operands, dtypes, strict=True) if t.kind in "iu" and not is_number(x)]
    if not integers or any(t.kind == "f" for t in dtypes):
        return list(operands)
    return [
        cast(front, x, _supported(np.result_type(*integers))) if t.kind == "b" and not is_number(x) else x
        for x, t in zip(operands, dtypes, strict=True)
    ]


def _supported(integer: np.dtype) -> str:
    return integer.name if integer.name in ("int8", "uint8", "int32") else "int64"


def _promoted(front: Front, ufunc: np.ufunc, x: Any, y: Any) -> list[Any]:
    """The operands, cast where graphc's operator would compute in a narrower dtype than NumPy does."""
    kinds = _kinds(front, (x, y))
    if kinds in ("if", "fi"):
        whole, floating = (x, y) if kinds == "if" else (y, x)
        rounds = ufunc in COMPARISONS and front._numpy_dtype(floating) != np.float64
        if not is_number(whole) and (is_number(floating) or rounds):
            return [v if is_number(v) else cast(front, v, "float64") for v in (x, y)]
    if kinds == "ii" and any(isinstance(v, np.integer) for v in (x, y)):  # an np.int64 widens the result
        wide = np.result_type(*(v if is_number(v) else front._numpy_dtype(v) for v in (x, y)))
        return [
            v if is_number(v) or front._numpy_dtype(v) == wide else cast(front, v, _supported(wide)) for v in (x, y)
        ]
    return masks_as_integers(front, x, y)


def _bitwise(front: Front, ufunc: np.ufunc, *operands: Any) -> Any:
    kinds = _kinds(front, operands)
    if "f" in kinds:
        raise InvalidTypeError(
            f"{ufunc.__name__} takes masks or integers, and got floats or a symbol of unknown dtype. "
            "Make a mask by a comparison, such as x != 0."
        )
    if kinds == "b":
        return front._run("logical_not", *operands)
    dtype = _supported(np.result_type(*(x if is_number(x) else front._numpy_dtype(x) for x in operands)))
    if ufunc is np.invert:
        ufunc, operands = np.bitwise_xor, (*operands, ~np.dtype(dtype).type(0))
    return front._run(f"_{ufunc.__name__}", *(cast(front, x, dtype) for x in operands))


def _of_arrays(front: Front, operator: str, *operands: Any) -> Any:
    return front._run(operator, *(float(x) if is_number(x) else x for x in operands))


def _binary(front: Front, ufunc: np.ufunc, x: Any, y: Any) -> Any:
    x, y = _promoted(front, ufunc, x, y)
    if ufunc is np.remainder and "f" in _kinds(front, (x, y)) and not (is_number(y) and abs(y) > 0):
        return _of_arrays(front, "_remainder", x, y)
    return front._combine(COMPARISONS.get(ufunc) or _FAMILIES[ufunc], x, y)


def _reciprocal(front: Front, x: Any) -> Any:
    exact = front._run("reciprocal", x)
    return exact if _kinds(front, (x,)) != "i" else cast(front, exact, front._numpy_dtype(x))


_COMPOSED: dict[np.ufunc, Callable[..., Any]] = {
    np.exp2: lambda front, x: 2 ** as_float(front, x),
    np.fabs: lambda front, x: abs(as_float(front, x)),
    np.isfinite: lambda front, x: abs(x) < math.inf,
    np.isinf: lambda front, x: abs(x) == math.inf,
    np.isnan: lambda front, x: x != x,
    np.logaddexp: lambda front, x, y: _of_arrays(front, "_logaddexp", x, y),
    np.matmul: lambda front, x, y: matrix_product(front, "_matmul", x, y),
    np.reciprocal: _reciprocal,
    np.sign: lambda front, x: front._run("_sign_or_nan", x),
}


def matrix_product(front: Front, operator: str, x: Any, y: Any) -> Any:
    """Of two masks it is a mask."""
    result = front._run(operator, *masks_as_integers(front, x, y))
    return result != 0 if _kinds(front, (x, y)) == "bb" else result


def call(front: Front, ufunc: np.ufunc, *operands: Any) -> Any:
    """`ufunc(*operands)`, or NotImplemented if no operator computes it."""
    if ufunc in _ON_MASKS and _kinds(front, operands) == "bb":
        return front._combine(_ON_MASKS[ufunc], *operands)
    if ufunc in BITWISE:
        return _bitwise(front, ufunc, *operands)
    if ufunc in _FAMILIES or ufunc in COMPARISONS:
        return _binary(front, ufunc, *operands)
    if ufunc in _COMPOSED:
        return _COMPOSED[ufunc](front, *operands)
    return front._run(_UNARY[ufunc.__name__], *operands) if ufunc.__name__ in _UNARY else NotImplemented
