"""Walks the core graph of a prediction, and gives each node its value in ONNX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from graphc.onnx import _arrays as arrays
from graphc.onnx import _keys, _lookups, _loops, _rules, _sparse, _variables
from graphc.onnx._graph import Graph, Tensor
from graphc.onnx._prediction import Prediction
from graphc.onnx._scalars import evaluate
from graphc.onnx._values import Value, dense, merged, spread, whole
from graphc.passes.ir.mode import SEED
from graphc.passes.ir.nodes import Node, Origin, ordered
from graphc.passes.operators.all_steps import STEP
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store


def translate(
    prediction: Prediction, inputs: Sequence[str], stores: Mapping[str, Store], names: Sequence[str]
) -> Graph:
    """`inputs` are the variables that are fed, `stores` hold the others, and `names` are the outputs'."""
    joined = _keys.joined_lookups([*prediction.finders, *prediction.outputs])
    roots = [*prediction.finders, *prediction.outputs]
    order = ordered(roots, lambda node: [x for lookup in joined.get(node, [node]) for x in lookup.inputs])
    read = {node.attrs["name"] for node in order if node.op == "variable"}
    translation = _Translation({**stores, **prediction.constants}, joined)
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
    def __init__(self, stores: Mapping[str, Store], joined: Mapping[Node, Sequence[Node]]) -> None:
        self.graph, self.stores, self.storages = Graph(), stores, Storages()
        self.joined, self.maps = joined, _keys.KeyMaps(self.graph)
        self.values: dict[Node, Value] = {}
        self.fed: dict[str, Value] = {}
        self.size_names: dict[Expr, str] = {}
        self.slots: dict[Node, Tensor] = {}
        self.results: dict[Node, Sequence[Tensor]] = {}  # of loops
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
        if node.op == "scan":
            self.results[node] = _loops.scan(g, node, list(map(whole, operands)))
            return self._stand_in(node)
        if node.op == "result" and node.inputs[0] in self.results:  # a loop of no steps does not know its shapes
            return dense(node.shape, arrays.reshape(self.results[node.inputs[0]][node.attrs["position"]], node.shape))
        if node in self.joined:
            return dense(node.shape, self._slots(node, *map(whole, operands)))
        if node.op == "take" and _is_gather(node.inputs[1], operands[0]):
            return dense(node.shape, whole(operands[0])[whole(self.values[node.inputs[1].inputs[0]])])
        value = _rules.apply(g, node, storage, operands)
        if storage.layout in ("dense", "rows") and _lookups.goes_by_rows(node, self.storages):
            return replace(value, rows=partial(_lookups.rows_of, node, self.values, self.storages))
        return value

    def _variable(self, node: Node) -> Value:
        name = node.attrs["name"]
        if name == SEED:
            return self._stand_in(node)
        if name == STEP:
            return dense(node.shape, self.graph.placeholder(node.dtype))
        if name not in self.fed:
            return _variables.weight(self.graph, node, self.stores[name])
        if node.attrs["layout"] not in ("dense", "csr"):
            raise UnsupportedError("an input cannot be row_sparse or keyed. Bind it as dense or csr")
        return self.fed[name]

    def _slots(self, node: Node, keys: Tensor, counted: Tensor | None = None) -> Tensor:
        if (table := node.attrs["table"]) in self.fed:
            return keys
        if node not in self.slots:
            store, group = self.stores[table], self.joined[node]
            assert isinstance(store, KeyedStore)
            wanted = [whole(self.values[lookup.inputs[0]]).cast("int64") for lookup in group]
            self.slots |= zip(
                group, self.maps.slots(table, store, wanted, [lookup.shape for lookup in group]), strict=True
            )
        return self.slots[node] if counted is None else counted.equals(0).where(0, self.slots[node])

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
            if not _always_holds(guard) and unused.isdisjoint(g.needed([holds])):
                problem = f"the model was exported for sizes with {guard}"
                parts = [(name, arrays.unless(tensor, ~holds, problem), shape) for name, tensor, shape in parts]
        for part in parts:
            g.output(*part)


def _is_gather(ids: Node, table: Value) -> bool:
    """Whether a lookup is ONNX's own, which also counts negative ids from the end and fails on any out of range."""
    as_in_python = ids.attrs.get("mode") == "python" and ids.inputs[0].dtype in ("int32", "int64")
    return as_in_python and table.rows is None and (not table.axes or (table.axes == (0,) and table.whole is not None))


def _always_holds(guard: Expr) -> bool:
    """Many guards say no more than that a size is not negative."""
    if guard.op == "le":
        terms = expr.terms(expr.as_index(guard.args[1] - guard.args[0]))
        return all(c >= 0 and all(factor.op == "size" for factor in factors) for factors, c in terms.items())
    if guard.op == "or" and [a.op for a in guard.args] == ["lt", "eq"]:
        low, high = guard.args[0].args
        return {low, high} == set(guard.args[1].args) and _always_holds(low <= high)
    return expr.is_const(guard, True)
