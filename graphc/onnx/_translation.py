"""Walks the core graph of a prediction, and gives each node its value in ONNX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from graphc.onnx import _arrays as arrays
from graphc.onnx import _dense, _sparse, _variables
from graphc.onnx._graph import Graph, Tensor
from graphc.onnx._prediction import Prediction
from graphc.onnx._scalars import evaluate
from graphc.onnx._values import Value, dense, merged, spread, whole
from graphc.passes.ir.keyed import KEYS
from graphc.passes.ir.mode import SEED
from graphc.passes.ir.nodes import Node, Origin, ordered
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store
from graphc.runtime.routines.keys import SLOTS

_MOVES = ("reshape", "transpose", "slice", "concat")  # what these make of tables can be read by position too


def translate(
    prediction: Prediction, inputs: Sequence[str], stores: Mapping[str, Store], names: Sequence[str]
) -> Graph:
    """`inputs` are the variables that are fed, `stores` hold the others, and `names` are the outputs'."""
    order = ordered(prediction.outputs)
    read = {node.attrs["name"] for node in order if node.op == "variable"}
    translation = _Translation({**stores, **prediction.constants})
    # Sizes come from the inputs that are read anyway, so that one such as a label is left out.
    translation.declare([prediction.variables[name] for name in sorted(inputs, key=lambda name: name not in read)])
    for node in order:
        translation.add(node)
    if translation.problems:
        lines = (f"\n  {o.name} ({o.op} at {o.location}): {problem}" for o, problem in translation.problems.items())
        raise UnsupportedError("the model cannot be exported to ONNX:" + "".join(lines))
    translation.finish(list(zip(names, prediction.outputs, strict=True)), prediction.guards)
    return translation.graph


class _Translation:
    def __init__(self, stores: Mapping[str, Store]) -> None:
        self.graph, self.stores, self.storages = Graph(), stores, Storages()
        self.values: dict[Node, Value] = {}
        self.fed: dict[str, Value] = {}
        self.size_names: dict[Expr, str] = {}
        self.indexes: dict[str, tuple[Tensor, Tensor, int]] = {}
        self.problems: dict[Origin, str] = {}

    def declare(self, variables: Sequence[Node]) -> None:
        for node in variables:
            name = self.graph.scope = node.attrs["name"]
            for axis, n in enumerate(node.shape):
                if isinstance(n, Expr):
                    self.size_names.setdefault(n, f"{name}.{axis}" if axis or self.size_names else "batch")
            self.fed[name] = _variables.fed(self.graph, node, self.size_names)

    def add(self, node: Node) -> None:
        self.graph.scope = node.origin.name
        try:
            self.values[node] = self._value(node, [self.values[x] for x in node.inputs])
        except UnsupportedError as error:
            self.problems.setdefault(node.origin, error.message)
            self.values[node] = self._stand_in(node)

    def _stand_in(self, node: Node) -> Value:
        """Any value of the node's kind, with which the walk goes on to the other problems."""
        nothing = self.graph.constant([])
        return Value(node.shape, nothing.cast(node.dtype), dict.fromkeys(_sparse.axes_of(self.storages[node]), nothing))

    def _value(self, node: Node, operands: Sequence[Value]) -> Value:
        g, storage = self.graph, self.storages[node]
        if node.op == "variable":
            return self._variable(node)
        if node.op == "ids" and node.attrs["mode"] == KEYS:
            return dense(node.shape, self._slots(node.attrs["table"], *map(whole, operands)))
        is_dense = storage.layout == "dense" and not any(x.axes for x in operands)
        if node.op in _dense.RULES and (is_dense or node.op not in _sparse.RULES):
            return dense(node.shape, _dense.RULES[node.op](g, node, *map(whole, operands)))
        if node.op not in _sparse.RULES:
            random = node.op == "uniform"
            raise UnsupportedError("it draws random numbers in prediction" if random else f"ONNX has no {node.op}")
        value = _sparse.RULES[node.op](g, node, storage, *operands)
        if node.op in _MOVES and value.axes and all(x.whole and not self._by_key(x) for x in operands):
            moved = _dense.RULES[node.op](g, node, *map(whole, operands))
            return replace(value, whole=moved, complete=all(x.complete for x in operands))
        return value

    @staticmethod
    def _by_key(x: Value) -> bool:
        """A keyed table's array has only the slots in use, not the height in its shape."""
        return x.shape[0] == SLOTS

    def _variable(self, node: Node) -> Value:
        name = node.attrs["name"]
        if name == SEED:
            return self._stand_in(node)
        if name not in self.fed:
            return _variables.weight(self.graph, node, self.stores[name])
        if node.attrs["layout"] not in ("dense", "csr"):
            raise UnsupportedError("an input cannot be row_sparse or keyed. Bind it as dense or csr")
        return self.fed[name]

    def _slots(self, table: str, keys: Tensor, counted: Tensor | None = None) -> Tensor:
        if table in self.fed:
            return keys
        if table not in self.indexes:
            store = self.stores[table]
            assert isinstance(store, KeyedStore)
            self.indexes[table] = _variables.key_index(self.graph, table, store)
        found = _variables.slots(*self.indexes[table], keys.cast("int64"))
        return found if counted is None else counted.equals(0).where(0, found)

    def finish(self, outputs: Sequence[tuple[str, Node]], guards: Sequence[Expr]) -> None:
        """Name the outputs, and make them fail at sizes for which the graph is wrong."""
        g, parts = self.graph, []
        g.scope = ""
        for name, node in outputs:
            x = self.values[node]
            parts += _variables.result_parts(name, merged(spread(x, (0, 1))) if x.axes == (1,) else x, self.size_names)
        used = g.needed([tensor for _, tensor, _ in parts])
        unused = g.inputs.keys() - used
        for guard in guards:
            holds = evaluate(g, guard)
            if not expr.is_const(guard, True) and unused.isdisjoint(g.needed([holds])):
                problem = f"the model was exported for sizes with {guard}"
                parts = [(name, arrays.unless(tensor, ~holds, problem), shape) for name, tensor, shape in parts]
        for part in parts:
            g.output(*part)
