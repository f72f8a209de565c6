"""Python's operators and NumPy's spellings, the same for symbols and for arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from graphc._calling import ufuncs
from graphc._calling.ufuncs import is_number as is_number
from graphc.passes.operators import Operator
from graphc.passes.operators.binary import FAMILIES

Result = TypeVar("Result")

# The functions that take an array or a number on either side, each with its family of operators.
EITHER_SIDE = {
    "add": "plus", "subtract": "minus", "multiply": "mul", "divide": "div", "true_divide": "div", "modulo": "mod",
    "floor_divide": "floor_divide", "power": "power", "pow": "power", "maximum": "maximum", "minimum": "minimum",
    "hypot": "hypot", "equal": "equal", "not_equal": "not_equal", "greater": "greater", "lesser": "lesser",
    "greater_equal": "greater_equal", "lesser_equal": "lesser_equal", "logical_and": "logical_and",
    "logical_or": "logical_or", "logical_xor": "logical_xor",
}  # fmt: skip


def choose_operator(family: str, lhs: Any, rhs: Any) -> tuple[Operator, tuple[Any, ...]]:
    """The member of a family that suits two operands, and its positional arguments."""
    members = FAMILIES[family]
    if is_number(rhs):
        return members.scalar, (lhs, rhs.item() if isinstance(rhs, np.ndarray) else rhs)
    if is_number(lhs):
        return members.reflected, (rhs, lhs.item() if isinstance(lhs, np.ndarray) else lhs)
    return members.arrays, (lhs, rhs)


def either_side(combine: Callable[..., Any], module: str) -> dict[str, Callable[..., Any]]:
    """The functions of `EITHER_SIDE`, from `combine(family, lhs, rhs, **keywords)`."""

    def make(name: str, family: str) -> Callable[..., Any]:
        def function(lhs: Any, rhs: Any, **keywords: Any) -> Any:
            return combine(family, lhs, rhs, **keywords)

        function.__name__ = function.__qualname__ = name
        function.__module__, function.__doc__ = module, f"{FAMILIES[family].arrays.doc} Either may be a number."
        return function

    return {name: make(name, family) for name, family in EITHER_SIDE.items()}


def _one_tuple(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    return values if len(values) < 2 else (values,)


def _left(family: str, **how: Any) -> Callable[[Arithmetic[Result], Any], Result]:
    """The method behind one of Python's binary operators, for the operand on its left."""
    return lambda self, other: self._combine(family, self, other, **how) if self._takes(other) else NotImplemented


def _right(family: str) -> Callable[[Arithmetic[Result], Any], Result]:
    return lambda self, other: self._combine(family, other, self) if self._takes(other) else NotImplemented


def _comparison(family: str) -> Callable[[Arithmetic[Result], Any], Result]:
    return _left(family, boolean=True)


def _bitwise(name: str) -> Callable[[Arithmetic[Result], Any], Result]:
    return lambda self, other: ufuncs.bitwise(self, name, self, other) if self._takes(other) else NotImplemented


class Arithmetic(Generic[Result]):
    """A subclass says how to run an operator and to combine two operands, which it takes, and their dtypes."""

    __slots__ = ()

    if TYPE_CHECKING:

        def _numpy_dtype(self, operand: Any) -> np.dtype:
            """The dtype that NumPy would hold an operand in."""

    def _is_mask(self, operand: Any) -> bool:
        return self._numpy_dtype(operand).kind == "b"

    def _as_mask(self, operand: Any) -> Any:
        """An operand of `&`, `|`, `^` or `~`."""
        return operand

    def _run(self, name: str, *args: Any, **keywords: Any) -> Result:
        raise NotImplementedError

    def _combine(self, family: str, lhs: Any, rhs: Any, **keywords: Any) -> Result:
        raise NotImplementedError

    def _takes(self, operand: Any) -> bool:
        raise NotImplementedError

    def reshape(self, *shape: Any, **keywords: Any) -> Result:
        """The operator `reshape`. The shape may be given as a tuple or as separate numbers."""
        return self._run("reshape", self, *_one_tuple(shape), **keywords)

    def transpose(self, *axes: Any, **keywords: Any) -> Result:
        """The operator `transpose`. The axes may be given as a tuple or as separate numbers."""
        return self._run("transpose", self, *_one_tuple(axes), **keywords)

    __add__, __radd__ = _left("plus"), _right("plus")
    __sub__, __rsub__ = _left("minus"), _right("minus")
    __mul__, __rmul__ = _left("mul"), _right("mul")
    __truediv__, __rtruediv__ = _left("div"), _right("div")
    __floordiv__, __rfloordiv__ = _left("floor_divide"), _right("floor_divide")
    __mod__, __rmod__ = _left("mod"), _right("mod")
    __pow__, __rpow__ = _left("power"), _right("power")
    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")  # type: ignore[assignment]
    __lt__, __le__ = _comparison("lesser"), _comparison("lesser_equal")
    __gt__, __ge__ = _comparison("greater"), _comparison("greater_equal")
    __and__ = __rand__ = _bitwise("bitwise_and")
    __or__ = __ror__ = _bitwise("bitwise_or")
    __xor__ = __rxor__ = _bitwise("bitwise_xor")

    def __matmul__(self, other: Any) -> Result:
        return self._run("_matmul", self, other) if self._takes(other) else NotImplemented

    def __rmatmul__(self, other: Any) -> Result:
        return self._run("_matmul", other, self) if self._takes(other) else NotImplemented

    def __invert__(self) -> Result:
        return ufuncs.bitwise(self, "invert", self)

    def __neg__(self) -> Result:
        return self._run("negative", self)

    def __pos__(self) -> Result:
        return self._run("identity", self)

    def __abs__(self) -> Result:
        return self._run("abs", self)

    @property
    def T(self) -> Result:
        """The axes reversed."""
        return self._run("transpose", self)


for _name, _method in vars(Arithmetic).items():  # pickle finds a method by its name
    if getattr(_method, "__name__", None) == "<lambda>":
        _method.__name__, _method.__qualname__ = _name, f"Arithmetic.{_name}"
