"""The core graph of a model's prediction, as graphc would lower it."""

from __future__ import annotations

import contextvars
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from graphc.onnx import _loops
from graphc.passes.ir import dims
from graphc.passes.ir.nodes import Node, ordered
from graphc.passes.model import assembly
from graphc.passes.model.assembly import Request
from graphc.passes.model.inputs import Spec, flexible_variables
from graphc.passes.model.rewrites import simplify
from graphc.passes.operations.record import operation
from graphc.passes.operators import looping
from graphc.passes.operators.activations import log_probabilities, probabilities
from graphc.passes.pipeline import as_written, settling_passes
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr
from graphc.runtime.memory.store import Store

operation("softmax")  # which only an exported graph holds, and only of dense values


@dataclass(frozen=True)
class Prediction:
    variables: Mapping[str, Node]
    outputs: list[Node]
    finders: list[Node]  # of the lengths of selections
    constants: Mapping[str, Store]
    guards: list[Expr]  # the conditions on the inputs' sizes under which the graph is right

    def takes_larger_batches(self, name: str) -> bool:
        """Whether the guards still hold when that input, with all whose batch size was the same, has many more rows."""
        if isinstance(batch := self.variables[name].shape[0], int):
            return False
        alike = {x.shape[0] for x in self.variables.values() if expr.hint(x.shape[0]) == expr.hint(batch)}
        return all(expr.evaluate(g, lambda n: n.value.hint * (1024 if n in alike else 1)) for g in self.guards)


def prediction(request: Request, specs: Mapping[str, Spec]) -> Prediction:
    context = contextvars.copy_context()
    context.run(looping.layout.set, _loops.as_scan)
    return context.run(_prediction, request, specs)


def _prediction(request: Request, specs: Mapping[str, Spec]) -> Prediction:
    variables = flexible_variables(specs, partial(assembly.probe, request))
    with dims.recording() as guards:
        model = as_written(request, variables)
        roots = model.roots
        for rewrite in (*settling_passes(Storages()).values(), _name_softmaxes):
            roots = roots.through(rewrite(roots.nodes()))
    outputs = [roots.results["output", k][1] for k in range(len(request.outputs))]
    return Prediction(variables, outputs, roots.finders, model.constants, list(dict.fromkeys(guards)))


def _name_softmaxes(roots: Sequence[Node]) -> dict[Node, Node]:
    """ONNX has a softmax of its own. Each is found by writing one beside every maximum, and merging equal nodes."""
    storages, written = Storages(), {}
    for node in ordered(roots):
        if node.op == "reduce" and node.attrs["combine"] == "max" and node.dtype in FLOATS:
            [x], axis = node.inputs, node.attrs["axes"][0]
            for kind, write in (("Softmax", probabilities), ("LogSoftmax", log_probabilities)):
                if storages[x].layout == "dense":
                    written[write(x, axis)] = x, {"kind": kind, "axis": axis}
    merged = simplify([*roots, *written])
    named = {merged[node]: (merged[x], attrs) for node, (x, attrs) in written.items()}
    new: dict[Node, Node] = {}
    for node in ordered(merged[root] for root in roots):
        if node in named:
            new[node] = replace(node, op="softmax", inputs=(new[named[node][0]],), attrs=named[node][1])
        else:
            new[node] = node.with_inputs([new[x] for x in node.inputs])
    return {root: new[merged[root]] for root in roots}
