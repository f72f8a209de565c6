"""What makes a symbol pass for an array: NumPy's functions, and inside `value_and_grad` a shape and a dtype."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from graphc.passes import dims, graph
from graphc.passes.expand import Expander
from graphc.passes.ir import Node
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, UnsupportedError

# NumPy's own code for these calls the method or attribute of the same name.
_BY_METHOD = {"sum", "mean", "max", "min", "amax", "amin", "shape", "ndim", "size"}
# Each of NumPy's functions, as the operator that means the same and that operator's arguments.
_AS_OPERATOR: dict[str, Any] = {
    "clip": lambda a, a_min, a_max: ("clip", [a, a_min, a_max], {}),
    "concatenate": lambda arrays, axis=0: ("concat", arrays, {"dim": axis}),
    "expand_dims": lambda a, axis: ("expand_dims", [a, axis], {}),
    "ones_like": lambda a: ("ones_like", [a], {}),
    "reshape": lambda a, shape: ("reshape", [a, shape], {}),
    "squeeze": lambda a, axis=None: ("squeeze", [a], {"axis": axis}),
    "stack": lambda arrays, axis=0: ("stack", arrays, {"axis": axis}),
    "transpose": lambda a, axes=None: ("transpose", [a], {"axes": axes}),
    "where": lambda condition, x, y: ("where", [condition, x, y], {}),
    "zeros_like": lambda a: ("zeros_like", [a], {}),
}


@dataclass
class Tracing:
    """The variables that stand for a function's arguments. `measured` are those that a size was derived from."""

    variables: Mapping[str, Node]
    measured: set[str] = field(default_factory=set)

    def require_arguments(self, entry: graph.Entry) -> list[str]:
        """The arguments that a value is computed from, which have to be all of its variables."""
        used = graph.variables(graph.nodes([entry]))
        if free := [f"{name!r} ({v.location})" for name, v in used.items() if name not in self.variables]:
            raise InvalidValueError(
                f"the function uses {', '.join(free)}, which is not among its arguments. Pass every array in, and "
                f"give each layer its weights, as in sym.FullyConnected(x, weight, bias, num_hidden=...)."
            )
        return list(used)

    def may_be_number(self, entry: graph.Entry) -> bool:
        """Whether the value has one element, and not for being made from a batch of one."""
        heights = (dims.concrete(self.variables[name].shape) for name in self.require_arguments(entry))
        return dims.concrete(self.value(entry).shape) == (1,) and all(shape[0] != 1 for shape in heights)

    def value(self, entry: graph.Entry) -> Node:
        self.require_arguments(entry)
        return Expander([entry], given=self.variables).expand(training=True).values[entry]


_tracing: ContextVar[Tracing | None] = ContextVar("tracing", default=None)


@contextmanager
def tracing(variables: Mapping[str, Node]) -> Iterator[Tracing]:
    token = _tracing.set(current := Tracing(variables))
    try:
        yield current
    finally:
        _tracing.reset(token)


class ArrayLike:
    __slots__ = ()
    _entries: tuple[graph.Entry, ...]
    _grouped: bool

    @property
    def _is_traced(self) -> bool:
        """Whether `len` and iteration address rows, as they do on the array that this stands for."""
        return not self._grouped and _tracing.get() is not None

    def _trace(self, question: str) -> Tracing:
        if self._grouped or (current := _tracing.get()) is None:
            raise AttributeError(f"a symbol has a {question} only inside value_and_grad; use infer_shape or infer_type")
        return current

    @property
    def shape(self) -> tuple[int, ...]:
        """Inside `value_and_grad`, the shape. A function that reads it is traced again for another batch size."""
        current, entry = self._trace("shape"), self._entries[0]
        current.measured.update(current.require_arguments(entry))
        return dims.concrete(current.value(entry).shape)

    @property
    def size(self) -> int:
        """Inside `value_and_grad`, the number of elements."""
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        """Inside `value_and_grad`, the number of axes."""
        return self._trace("number of axes").value(self._entries[0]).ndim

    @property
    def dtype(self) -> np.dtype:
        """Inside `value_and_grad`, the dtype."""
        return np.dtype(self._trace("dtype").value(self._entries[0]).dtype)

    def __float__(self) -> NoReturn:
        raise InvalidTypeError("a symbol has no value, so it is no Python number; compute with it, or use sym.where")

    __int__ = __float__

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        """Left to itself, NumPy takes a symbol for a scalar, and `np.dot` would multiply element by element."""
        name = function.__name__
        if function.__module__ == "numpy" and name in _BY_METHOD:
            return function._implementation(*args, **keywords)
        if function is np.dot and len(args) == 2 and not keywords and (not self._is_traced or np.ndim(args[1]) <= 2):
            return self._run("dot", *args)  # type: ignore[attr-defined]
        if function.__module__ != "numpy" or name not in _AS_OPERATOR:
            raise UnsupportedError(f"{function.__module__}.{name} does not take symbols; look for it in graphc.sym")
        try:
            operator, operands, attrs = _AS_OPERATOR[name](*args, **keywords)
        except TypeError:
            raise UnsupportedError(f"numpy.{name} does not take symbols with those arguments") from None
        if name == "stack" and self._is_traced and self._trace("shape").may_be_number(self._entries[0]):
            raise UnsupportedError(
                "a traced number has shape (1,), so np.stack would make a column; use np.concatenate"
            )
        return self._run(operator, *operands, **attrs)  # type: ignore[attr-defined]
