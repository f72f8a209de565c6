"""The types that an operator's parameters may have, and how each is read from a Python value or from a file's text."""

import ast
import inspect
import numbers
import operator
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np

from graphc.runtime.errors import InvalidTypeError, InvalidValueError, suggestion
from graphc.runtime.memory.store import DTYPES

REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Kind:
    """`read` returns a hashable value, or raises TypeError or ValueError. `hint` is the type that editors show."""

    read: Callable[[Any], Any]
    expected: str
    hint: str
    choices: tuple[str, ...] = ()
    takes_none: bool = False  # None is a value of its own, and does not stand for the default


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind
    default: Any = REQUIRED

    def parse(self, value: Any, owner: str) -> Any:
        try:
            return self.kind.read(value)
        except (TypeError, ValueError, OverflowError) as error:
            nearest = suggestion(value, self.kind.choices) if isinstance(value, str) else ""
            kind = InvalidTypeError if isinstance(error, TypeError) else InvalidValueError
            raise kind(f"{owner}: {self.name} is {value!r:.80}; expected {self.kind.expected}.{nearest}") from None


def literal(value: Any) -> Any:
    """The value that a text such as "(2, 3)" spells. Nothing is evaluated; other values pass through."""
    if not isinstance(value, str):
        return value
    if len(value) > 2000:
        raise ValueError(value)
    try:
        return ast.literal_eval(value.replace("L", "").strip())  # Python 2 wrote long integers as 3L
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(value) from None


def _integer(value: Any) -> int:
    value = literal(value)
    whole = int(value) if isinstance(value, float | np.floating) and value == int(value) else operator.index(value)
    if not -(2**63) <= whole < 2**63:
        raise ValueError(value)
    return whole


def _real(value: Any) -> float:
    if not isinstance(value, str | numbers.Real | np.bool_):
        raise TypeError(value)
    return float(value)


def _number(value: Any) -> int | float:
    whole = isinstance(value, numbers.Integral) or (isinstance(value, str) and value.lstrip("-").isdigit())
    return int(value) if whole and abs(int(value)) < 2**63 else _real(value)


def _boolean(value: Any) -> bool:
    value = literal(value.capitalize() if isinstance(value, str) else value)
    if not isinstance(value, numbers.Real | np.bool_) or value not in (0, 1):
        raise TypeError(value)
    return bool(value)


def _items(value: Any) -> list[Any]:
    value = literal(value)
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(value) if isinstance(value, tuple | list | range) else [value]


def _dtype(value: Any) -> str:
    if value is None:
        raise TypeError(value)
    name = value if isinstance(value, str) and not value.isalnum() else np.dtype(value).name
    if name not in DTYPES:
        raise ValueError(value)
    return name


def _choice(choices: tuple[str, ...]) -> Kind:
    def read(value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(value)
        return value

    listed = ", ".join(map(repr, choices))
    return Kind(read, f"one of {listed}", f"Literal[{listed}]", choices)


def _optional(kind: Kind) -> Kind:
    def read(value: Any) -> Any:
        return None if value is None or (isinstance(value, str) and value == "None") else kind.read(value)

    return Kind(read, f"{kind.expected}, or None", f"{kind.hint} | None", kind.choices)


def _positive(value: Any) -> int:
    if _integer(value) < 1:
        raise ValueError(value)
    return _integer(value)


_PLAIN = {
    int: Kind(_integer, "an integer", "int"),
    float: Kind(_real, "a number", "float"),
    bool: Kind(_boolean, "True or False", "bool"),
}
_INTS = Kind(lambda v: tuple(map(_integer, _items(v))), "an integer or a tuple of integers", "int | Sequence[int]")
_BOUNDS = Kind(
    lambda v: tuple(None if n is None else _integer(n) for n in _items(v)),
    "a tuple of integers and Nones",
    "int | Sequence[int | None]",
)

Number = Annotated[float, Kind(_number, "a number", "float")]  # an integer stays exact
Count = Annotated[int, Kind(_positive, "a positive integer", "int")]
Ints = Annotated[tuple[int, ...], _INTS]
AxisOrFlat = Annotated[int | None, replace(_optional(_PLAIN[int]), takes_none=True)]
Bounds = Annotated[tuple[int | None, ...], _BOUNDS]
DType = Annotated[str, Kind(_dtype, f"one of {', '.join(DTYPES)}", "DTypeLike", DTYPES)]
SType = Literal["default", "row_sparse", "csr"]


def kind_of(annotation: Any) -> Kind:
    """The kind of a parameter that is annotated with a plain type, a `Literal`, an alias above, or one `| None`."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return parts[1]
    if origin is Literal:
        return _choice(parts)
    if origin in (typing.Union, types.UnionType):
        return _optional(kind_of(parts[0]))
    return _PLAIN[annotation]
