"""Walks the core graph, and gives each node its buffers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphc.passes.buffers import graphs
from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.patterns import Entries, RowList, RowMask
from graphc.passes.buffers.supports import Supports
from graphc.passes.buffers.values import Index, Value, merged, tabulate
from graphc.passes.ir import costs, dims
from graphc.passes.ir.keyed import KEYS
from graphc.passes.ir.nodes import Node, ordered
from graphc.passes.ir.primitives import Check, Compute, Graph, Write, axes_for
from graphc.passes.lowering.keys import Lookups
from graphc.passes.model.roots import Roots
from graphc.passes.operations import OPERATIONS
from graphc.passes.storage.heights import Heights
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.dtypes import EXACT_BELOW
from graphc.runtime.ir.expr import FLOATS, Buffer, Dim, Expr, Shape, as_index

_OTHER_LENGTH = (
    "The operations on the selection need another number: one that fits their other operands, or for a maximum or a "
    "minimum at least 1."
)


@dataclass(frozen=True)
class Parts:
    """The buffers of an input or a result, in the order of `runtime.store.Store`'s layout."""

    layout: str
    shape: Shape
    buffers: tuple[Buffer, ...]
    count: Dim = 0

    @property
    def dtype(self) -> str:
        return self.buffers[0].dtype


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    inputs: dict[str, Parts]
    results: dict[Hashable, Parts]
    checks: list[Check]  # a failed check's code is its position here, plus 1
    heights: Heights


def _lower_nodes(roots: Roots, storages: Storages) -> tuple[_Lowering, dict[Hashable, Parts]]:
    order = ordered(roots.nodes())
    lowering = _Lowering(storages, Heights(order, storages))
    for node in order:
        lowering.builder.origin = node.origin
        lowering.values[node] = lowering.value(node)
    return lowering, {key: lowering.export(node, phase) for key, (phase, node) in roots.results.items()}


def parts_of_results(roots: Roots, storages: Storages) -> dict[Hashable, Parts]:
    """It makes no program, so a result may lie inside a loop whose other nodes the roots do not reach."""
    return _lower_nodes(roots, storages)[1]


def lower(roots: Roots, storages: Storages) -> Lowered:
    lowering, exported = _lower_nodes(roots, storages)
    assigned = ((phase, node.inputs[0].attrs["name"]) for phase, node in roots.effects if node.op == "assign")
    written = {b: phase for phase, name in assigned for b in lowering.inputs[name].buffers}
    graph = Graph((), lowering.results, written, frozenset(lowering.builder.permutations))
    graph = graph.with_primitives(lowering.builder.primitives)
    return Lowered(graph, lowering.inputs, exported, lowering.checks, lowering.heights)


class _Lowering:
    def __init__(self, storages: Storages, heights: Heights) -> None:
        self.storages, self.heights, self.builder = storages, heights, Builder()
        self.supports = Supports(self.builder)
        self.lookups = Lookups(self.builder)
        self.values: dict[Node, Value] = {}
        self.inputs: dict[str, Parts] = {}
        self.results: dict[Buffer, str] = {}
        self.checks: list[Check] = []
        self.counts: dict[Expr, Expr] = {}  # the core graph's names for the sizes of patterns
        self.found: set[Expr] = set()  # the lengths of the selections so far
        self.fresh: set[Buffer] = set()  # computed values that no result has claimed

    def value(self, node: Node) -> Value:
        operands, storage = [self.values[x] for x in node.inputs], self.storages[node]
        shape = self.heights.shape(node)
        if self.counts and node.op != "at_stored":
            shape = tuple(map(self._dim, shape))
        node = Node(node.op, node.inputs, shape, node.dtype, node.attrs, node.weak, node.origin)
        operation = OPERATIONS[node.op]
        if operation.lower is not None:
            value = operation.lower(self.builder, node, *operands)
            return self._with_conditions(node, value) if "count" in node.attrs else value
        if (element_of := operation.element) is None:
            return getattr(self, f"_{node.op}")(node, *operands)
        if node.op == "transpose" and storage.layout != "dense" and node.ndim == 2:
            return operands[0].flipped()
        if storage.layout in ("csr", "csc"):
            _require_numbered(node)
        pattern = None
        if storage.layout != "dense":
            own = operation.pattern
            pattern = own(self.supports, node, storage, operands) if own else operands[storage.causes[0]].stored

        if node.op == "matmul" and node.ndim == 2:
            pattern = graphs.result_pattern(self.builder, operands[0], pattern)
            operands = graphs.factors(self.builder, *operands)

        def element(index: Index) -> Expr:
            return element_of(node, operands, index, pattern)

        if pattern is None:
            compact = any(x.pattern is not None or x.values.dtype == "int8" for x in operands)
            on_demand = (compact and node.op in ("convert", "map")) or (node.op == "slice" and node.dtype == "int8")
            values = self.builder.compute(node.shape, node.dtype, lambda *i: element(i), on_demand=on_demand)
            value = Value("dense", node.shape, values)
        elif (in_slot := self.supports.values.pop(pattern, None)) is not None:
            value = Value(
                storage.layout, node.shape, self.builder.compute((pattern.count,), node.dtype, in_slot), pattern
            )
        else:
            value = tabulate(self.builder, storage.layout, node.shape, node.dtype, pattern, element)
        if node.attrs.get("fallback"):
            made = self.builder.primitives.pop()
            assert isinstance(made, Compute)
            self.builder.primitives.append(replace(made, fallback=node.attrs["fallback"]))
        self.fresh.add(value.values)
        return value

    def _with_conditions(self, node: Node, results: Sequence[Any]) -> Any:
        """The results of a node that finds a size, after a check of all that the graph took that size to be."""
        count = node.attrs["count"]
        self.found.add(count)
        asked = (c for c in dims.conditions() if count in (sizes := dims.found_sizes(c)) and sizes <= self.found)
        if not (conditions := list(dict.fromkeys(asked))):
            return results
        source = self.builder.compute((), "int64", lambda: count, "length", stays_stored=True)
        marks, fine = self.builder.buffer("marks", (), "int32"), functools.reduce(operator.and_, conditions)
        self.checks.append(Check(source, marks, 0, "", "the number of selected elements", node.origin, _OTHER_LENGTH))
        marked = expr.select(expr.require(fine & (source[()] >= 0), len(self.checks)), expr.const(0, "int32"), -1)
        self.builder.primitives.append(Compute(marks, (), marked, (node.origin,), check=self.checks[-1]))

        def passed(x: Value) -> Value:
            values = self.builder.compute(x.shape, x.values.dtype, lambda *i: expr.select(marks[()] < 0, 0, x.at(i)))
            return replace(x, values=values)

        return tuple(passed(x) if isinstance(x, Value) else x for x in results)

    def _dim(self, n: Dim) -> Dim:
        return expr.as_dim(expr.substitute(n, self.counts)) if isinstance(n, Expr) else n

    def _variable(self, node: Node) -> Value:
        name, layout, shape, builder = node.attrs["name"], node.attrs["layout"], node.shape, self.builder
        if layout in ("dense", "table"):
            values = Buffer(name, shape, node.dtype)
            if layout == "dense":
                self.inputs[name] = Parts(layout, shape, (values,))
                return Value("dense", shape, values)
            bitmap = Buffer(f"{name}.bitmap", ((shape[0] + 7) // 8,), "uint8")
            self.inputs[name] = Parts(layout, shape, (values, bitmap))

            def present(row: Expr) -> Expr:
                return expr.not_equal(bitmap[row // 8] >> expr.cast(row % 8, "uint8") & 1, 0)

            return Value("rows", shape, values, RowMask(builder, shape[0], present))
        height = expr.hint(shape[0])
        typical = height // 16 if layout == "rows" else height * min(costs.ENTRIES, expr.hint(shape[1]) // 2)
        count = expr.size(f"{name}.stored", max(1, typical))
        indices = Buffer(f"{name}.indices", (count,), "int64")
        if layout == "rows":
            values = Buffer(name, (count, *shape[1:]), node.dtype)
            self.inputs[name] = Parts(layout, shape, (values, indices), count)
            return Value("rows", shape, values, RowList(indices))
        _require_numbered(node)
        values, indptr = Buffer(name, (count,), node.dtype), Buffer(f"{name}.indptr", (shape[0] + 1,), "int64")
        self.inputs[name] = Parts(layout, shape, (values, indices, indptr), count)
        return Value("csr", shape, values, Entries(builder, shape[1], indptr, indices, None))

    def _ids(self, node: Node, source: Value, *counted: Value) -> Value:
        length, mode = node.attrs["length"], node.attrs["mode"]
        if mode == KEYS:
            source, mode = self.lookups.slots(node.attrs["table"], source, *counted), "raise"
            self.inputs |= {name: Parts("dense", b.shape, (b,)) for name, b in self.lookups.headers.items()}
        target = self.builder.buffer("ids", node.shape, "int64")
        index = axes_for(node.shape)
        given, limit = source.at(index), expr.cast(as_index(length), "int64")
        i = expr.cast(given, "int64")
        whole = expr.equal(expr.cast(i, given.dtype), given) if given.dtype in FLOATS else expr.const(True, "bool")
        if exact := EXACT_BELOW.get(given.dtype):
            whole = whole & ((abs(given) < exact) | (limit <= exact if mode != "wrap" else False))
        if mode == "python":
            i = expr.select(i < 0, i + limit, i)
        elif mode != "raise":
            i = i % limit if mode == "wrap" else expr.maximum(expr.minimum(i, limit - 1), 0)
        self._check(node, source.values, target, index, whole & (i >= 0) & (i < limit), i)
        return Value("dense", node.shape, target)

    def _refuse(self, node: Node, x: Value) -> Value:
        source, marks = x.values, self.builder.buffer("marks", x.values.shape, "int32")
        index = axes_for(source.shape)
        refused = expr.substitute(node.attrs["refused"], {expr.arg(0, source.dtype): source[index]})
        self._check(node, source, marks, index, ~refused, expr.const(0, "int32"))
        passed = self.builder.compute(source.shape, source.dtype, lambda *i: expr.select(marks[i] < 0, 0, source[i]))
        return replace(x, values=passed)

    def _check(self, node: Node, source: Buffer, target: Buffer, index: Index, fine: Expr, value: Expr) -> None:
        named, attrs = node.inputs[0], node.attrs
        while named.op in ("reshape", "transpose", "slice", "convert"):
            named = named.inputs[0]
        name = named.attrs.get("name", named.origin.name)
        check = Check(
            source, target, attrs.get("length", 0), attrs.get("mode", ""), name, node.origin, attrs.get("advice", "")
        )
        self.checks.append(check)
        marked = expr.select(expr.require(fine, len(self.checks)), value, -1)
        self.builder.primitives.append(Compute(target, index, marked, (node.origin,), check=check))

    def _stored_index(self, like: Value, index: Sequence[Expr]) -> Index:
        """The element that `index` of an `at_stored` array stands for."""
        coordinates = like.stored.listed().coordinates(index[0])
        return merged(like.axes, coordinates, index[1:] if len(like.axes) == 1 else ())

    def _at_stored(self, node: Node, x: Value, like: Value) -> Value:
        if isinstance(node.shape[0], Expr):
            self.counts[node.shape[0]] = as_index(like.stored.listed().count)
        shape = tuple(map(self._dim, node.shape))
        return Value(
            "dense", shape, self.builder.compute(shape, node.dtype, lambda *i: x.at(self._stored_index(like, i)))
        )

    def _assign(self, node: Node, target: Value, value: Value, like: Value | None = None) -> Value:
        # The copy keeps a value that is itself an updated array from being read after its own update.
        new = self.builder.compute(value.shape, node.dtype, lambda *i: value.at(i))
        own = axes_for(value.shape)
        index = own if like is None else self._stored_index(like, own)
        axes = tuple(i for i in own if i.op == "var")
        bitmap = next(iter(self.inputs[node.inputs[0].attrs["name"]].buffers[1:]), None)
        self.builder.primitives.append(Write(target.values, axes, index, new[own], (node.origin,), bitmap))
        return target

    def export(self, node: Node, phase: str) -> Parts:
        """A node's value in buffers that belong to the caller alone."""
        self.builder.origin, value = node.origin, self.values[node]
        if value.layout in ("cols", "csc") or isinstance(value.pattern, RowMask):
            layout = "rows" if value.layout == "rows" else "csr"
            pattern = self.supports.as_layout(value, layout).listed()
            value = tabulate(self.builder, layout, value.shape, node.dtype, pattern, value.at)
            self.fresh.add(value.values)
        sources = [value.values]
        if isinstance(value.pattern, Entries):
            sources += [value.pattern.columns, value.pattern.indptr]
        elif isinstance(value.pattern, RowList):
            sources += [value.pattern.keys]
        buffers = []
        for source in sources:
            if source not in self.fresh:
                source = self.builder.compute(source.shape, source.dtype, lambda *i: source[i], "out")  # noqa: B023
            self.fresh.discard(source)
            self.results[source] = phase
            buffers.append(source)
        return Parts(value.layout, value.shape, tuple(buffers), 0 if value.pattern is None else value.pattern.count)


def _require_numbered(node: Node) -> None:
    """Patterns are merged by each element's position in the whole matrix, which is an int64."""
    if not dims.holds(expr.product(node.shape) <= 2**63 - 1):
        raise ShapeError("a csr matrix may have at most 2**63 - 1 elements, stored or not")
