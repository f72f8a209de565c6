"""What makes a symbol pass for an array: NumPy's functions, and inside `value_and_grad` a shape and a dtype."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from graphc._calling import numpy_functions, ufuncs
from graphc.ndarray._values import dtype_of
from graphc.passes.ir import core, dims, graph, mode
from graphc.passes.ir.nodes import Node
from graphc.passes.model import expand
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from graphc.symbol._indexing import gives_test_numbers
from graphc.symbol._inference import infer_type


@dataclass
class Tracing:
    """The variables that stand for a function's arguments. `measured` are those that a size was derived from."""

    variables: Mapping[str, Node]
    measured: set[str] = field(default_factory=set)
    _values: dict[graph.Source, list[Node]] = field(default_factory=dict)

    def require_arguments(self, entry: graph.Entry) -> list[str]:
        """The arguments that a value is computed from, which have to be all of its variables."""
        used = graph.variables(graph.nodes([entry]))
        if free := [f"{name!r} ({v.location})" for name, v in used.items() if name not in self.variables]:
            raise InvalidValueError(
                f"the function uses {', '.join(free)}, which is not among its arguments. Pass every array in, and "
                f"give each layer its weights, as in sym.FullyConnected(x, weight, bias, num_hidden=...)."
            )
        return list(used)

    def knows(self, entry: graph.Entry) -> bool:
        """Whether the value is computed from the arguments alone."""
        return entry.node in self._values or graph.variables(graph.nodes([entry])).keys() <= self.variables.keys()

    def may_be_number(self, entry: graph.Entry) -> bool:
        """Whether the value has one element, and not for being made from a batch of one."""
        heights = (dims.concrete(self.variables[name].shape) for name in self.require_arguments(entry))
        return dims.concrete(self.value(entry).shape) == (1,) and all(shape[0] != 1 for shape in heights)

    def value(self, entry: graph.Entry) -> Node:
        """The value in the core graph. Each operator is expanded once, however often it is asked about."""
        if entry.node not in self._values:
            self.require_arguments(entry)
            with mode.expanding(True):
                for node in graph.nodes([entry]):
                    if node not in self._values:
                        self._values[node] = self._expanded(node)
        return self._values[entry.node][entry.position]

    def _expanded(self, node: graph.Source) -> list[Node]:
        if isinstance(node, graph.Call):
            return expand.call(node, [self.value(entry) for entry in node.inputs])
        if isinstance(node, graph.Variable):
            return [self.variables[node.name]]
        return [core.variable(node.name, node.value.shape, node.value.dtype, node.value.layout, weak=True)]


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

    def _is_mask(self, operand: Any) -> bool:
        if not isinstance(operand, ArrayLike) or operand._is_traced:
            return self._numpy_dtype(operand).kind == "b"
        node = operand._entries[0].node
        if isinstance(node, graph.Call) and not (node.operator.moves or node.operator.takes_masks):
            return False
        return infer_type(operand._entries, {})[1] == [np.bool_]

    def _as_mask(self, operand: Any) -> Any:
        """The zeros and ones of a named comparison are no bits, though they be integers."""
        return operand != 0 if gives_test_numbers(operand) else operand

    def _numpy_dtype(self, operand: Any) -> np.dtype:
        """Where a symbol's dtype is not known yet, it counts as float64, which calls for no cast."""
        if not isinstance(operand, ArrayLike):
            return dtype_of(operand)
        known = operand._is_traced and operand._trace("dtype").knows(operand._entries[0])
        return operand.dtype if known else np.dtype("float64")

    def __array_ufunc__(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if not all(map(self._takes, inputs)):
            return NotImplemented
        result = ufuncs.call(self, ufunc, *inputs) if method == "__call__" and not keywords else NotImplemented
        if result is NotImplemented:
            called = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
            how = f" with {', '.join(keywords)}=" if keywords else ""
            raise InvalidTypeError(f"the ufunc {called} does not take symbols{how}; look for it in graphc.sym")
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        """Left to itself, NumPy takes a symbol for a scalar, and `np.dot` would multiply element by element."""
        if function in numpy_functions.BY_ATTRIBUTE:
            return function._implementation(*args, **keywords)
        if function is np.stack and self._is_traced and self._trace("shape").may_be_number(self._entries[0]):
            raise UnsupportedError(
                "a traced number has shape (1,), so np.stack would make a column; use np.concatenate"
            )
        name = numpy_functions.name_of(function)
        return numpy_functions.call(self, name, args, keywords, " For symbols, look in graphc.sym.")
