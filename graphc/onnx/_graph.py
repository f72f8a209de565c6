"""An ONNX graph under construction, as plain records. Only what the outputs need of it is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphc.runtime.ir.expr import Expr

Operand: TypeAlias = "Tensor | int | float"
Declared: TypeAlias = "tuple[int | str | None, ...]"  # a shape in the file: lengths, names of lengths, or unknowns
_TESTS = ("Less", "LessOrEqual", "Equal", "IsNaN")


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of the graph. `//` and `%` are for integers that are not negative, and `x[ids]` gathers rows."""

    graph: Graph = field(repr=False)
    name: str
    dtype: str
    fixed: bool  # it depends on no input, so a runtime may compute it once

    def __add__(self, other: Operand) -> Tensor:
        return self.graph.op("Add", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.graph.op("Sub", self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.graph.op("Mul", self, other)

    def __floordiv__(self, other: Operand) -> Tensor:
        return self.graph.op("Div", self, other)

    def __mod__(self, other: Operand) -> Tensor:
        return self.graph.op("Mod", self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return self.graph.op("Less", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.graph.op("Less", other, self)

    def __le__(self, other: Operand) -> Tensor:
        return self.graph.op("LessOrEqual", self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return self.graph.op("LessOrEqual", other, self)

    def __and__(self, other: Tensor) -> Tensor:
        return self.graph.op("And", self, other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.graph.op("Or", self, other)

    def __invert__(self) -> Tensor:
        return self.graph.op("Not", self)

    def __getitem__(self, ids: Tensor | int) -> Tensor:
        return self.graph.op("Gather", self, ids if isinstance(ids, Tensor) else self.graph.constant(ids))

    def equals(self, other: Operand) -> Tensor:
        return self.graph.op("Equal", self, other)

    def minimum(self, other: Operand) -> Tensor:
        """Some versions of ONNX Runtime get Min and Max of int64 wrong past 2**31, and none has them for bools."""
        if self.dtype == "bool":
            return self.graph.op("And", self, other)
        return (self < other).where(self, other) if self.dtype == "int64" else self.graph.op("Min", self, other)

    def maximum(self, other: Operand) -> Tensor:
        if self.dtype == "bool":
            return self.graph.op("Or", self, other)
        return (self > other).where(self, other) if self.dtype == "int64" else self.graph.op("Max", self, other)

    def cast(self, dtype: str) -> Tensor:
        return self if dtype == self.dtype else self.graph.op("Cast", self, dtype=dtype, to=np.dtype(dtype))

    def where(self, then: Operand, otherwise: Operand) -> Tensor:
        """`then` where this is true. At least one of the two is a tensor."""
        dtype = next(x.dtype for x in (then, otherwise) if isinstance(x, Tensor))
        a, b = (x if isinstance(x, Tensor) else self.graph.constant(x, dtype) for x in (then, otherwise))
        if dtype == "bool":  # ONNX Runtime has no Where for these types
            return (self & a) | (~self & b)
        if dtype in ("uint64", "int8"):
            return self.where(a.cast("int64"), b.cast("int64")).cast(dtype)
        return self.graph.op("Where", self, a, b, dtype=dtype)


@dataclass(frozen=True)
class Rows:
    """`table[ids]`, which is gathered a block at a time as it is written."""

    table: np.ndarray
    ids: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.ids), *self.table.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.table.dtype

    @property
    def nbytes(self) -> int:
        return len(self.ids) * self.table[:1].nbytes


Array: TypeAlias = "np.ndarray | Rows"


class Operation(NamedTuple):
    kind: str  # the operator, after its domain and a dot if it has one
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: dict[str, Any]

    @property
    def reads(self) -> tuple[Tensor, ...]:
        """A loop's body may read any value of the graph around it."""
        body = self.attrs.get("body")
        return (
            self.inputs
            if body is None
            else (*self.inputs, *(x for operation in body.operations for x in operation.reads))
        )


class Body(NamedTuple):
    """The graph of one step of a loop."""

    inputs: tuple[Tensor, ...]
    operations: list[Operation]
    outputs: tuple[Tensor, ...]


class Graph:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.inputs: dict[Tensor, Declared] = {}
        self.outputs: dict[Tensor, Declared] = {}
        self.arrays: dict[Tensor, Callable[[], Array]] = {}  # each is fetched only if it is needed
        self.sizes: dict[Expr, Tensor] = {}  # the lengths of the inputs' free axes
        self.scope = ""  # the user's node, after which new values are named
        self._known: dict[tuple, Any] = {}
        self._names: set[str] = set()

    def _tensor(self, name: str, dtype: str, fixed: bool) -> Tensor:
        unique, count = name, 1
        while unique in self._names:
            unique, count = f"{name}#{count}", count + 1
        self._names.add(unique)
        return Tensor(self, unique, dtype, fixed)

    def input(self, name: str, dtype: str, shape: Declared) -> Tensor:
        tensor = self._tensor(name, dtype, False)
        self.inputs[tensor] = shape
        return tensor

    def output(self, name: str, value: Tensor, shape: Declared) -> None:
        tensor = self._tensor(name, value.dtype, value.fixed)
        self.operations.append(Operation("Identity", (value,), (tensor,), {}))
        self.outputs[tensor] = shape

    def array(self, name: str, dtype: str, fetch: Callable[[], Array]) -> Tensor:
        tensor = self._tensor(name, dtype, True)
        self.arrays[tensor] = fetch
        return tensor

    def constant(self, value: Any, dtype: str = "int64") -> Tensor:
        """A number, or a short list of them."""
        array = np.array(value, dtype)
        key = dtype, array.shape, array.tobytes()
        if key not in self._known:
            self._known[key] = self.array(f"/constant_{len(self._names)}", dtype, lambda: array)
        return self._known[key]

    def op(self, kind: str, *operands: Operand, dtype: str | None = None, **attrs: Any) -> Tensor:
        """Numbers take the dtype of the first tensor, and by default so does the result."""
        first = next(x.dtype for x in operands if isinstance(x, Tensor))
        inputs = [x if isinstance(x, Tensor) else self.constant(x, first) for x in operands]
        return self.several(kind, inputs, [dtype or ("bool" if kind in _TESTS else first)], **attrs)[0]

    def several(self, kind: str, inputs: Sequence[Tensor], dtypes: Sequence[str], **attrs: Any) -> tuple[Tensor, ...]:
        """An operation with an output for each of `dtypes`. One that is there already is used again."""
        key = kind, tuple(inputs), tuple(attrs.items())
        if key not in self._known:
            self._known[key] = self.append(kind, inputs, dtypes, attrs)
        return self._known[key]

    def append(
        self, kind: str, inputs: Sequence[Tensor], dtypes: Sequence[str], attrs: dict[str, Any]
    ) -> tuple[Tensor, ...]:
        """A new operation, whose attributes may be arrays of integers."""
        name, fixed = f"{self.scope}/{kind}_{len(self.operations)}", all(x.fixed for x in inputs)
        self.operations.append(
            Operation(kind, tuple(inputs), tuple(self._tensor(name, dtype, fixed) for dtype in dtypes), attrs)
        )
        return self.operations[-1].outputs

    def placeholder(self, dtype: str) -> Tensor:
        """A value that a loop's body defines."""
        return self._tensor(f"{self.scope}/step", dtype, False)

    def take_operations_after(self, sources: Sequence[Tensor]) -> list[Operation]:
        """Remove and return the operations that depend on those values."""
        reached, taken, kept = set(sources), list[Operation](), list[Operation]()
        for operation in self.operations:
            (kept if reached.isdisjoint(operation.reads) else taken).append(operation)
            reached.update(operation.outputs if taken and taken[-1] is operation else ())
        self.operations = kept
        return taken

    def needed(self, results: Sequence[Tensor]) -> set[Tensor]:
        found = set(results)
        for operation in reversed(self.operations):
            if not found.isdisjoint(operation.outputs):
                found.update(operation.reads)
        return found
