"""Expands the user's graph into core nodes, which infers every shape and dtype, backwards into parameters too."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphc.passes.ir import core, dims, graph, mode
from graphc.passes.ir.graph import Call, Constant, Entry, Source, Variable
from graphc.passes.ir.nodes import Node, Origin, blaming, working_for
from graphc.passes.model.exact_ids import IdInputs, id_inputs
from graphc.passes.operators.record import same_shapes
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import GraphcError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Shape
from graphc.runtime.memory.store import ARGUMENT_LAYOUT, Store


@dataclass
class Expansion:
    variables: dict[str, Node] = field(default_factory=dict)
    values: dict[Entry, Node] = field(default_factory=dict)
    constants: dict[str, Store] = field(default_factory=dict)
    updates: list[Node] = field(default_factory=list)  # assignments to auxiliary states
    finders: list[Node] = field(default_factory=list)  # the nodes that find the lengths of selections


def used_only_as(order: Sequence[Source], outputs: Iterable[Entry], roles: Sequence[str], every_use: bool) -> set[str]:
    """The variables that reach inputs of those roles (ids, labels), perhaps moved about, in some or every use."""
    special: set[Source] = set()
    plain = {e.node for e in outputs} if every_use else set()
    for node in reversed(order):
        if isinstance(node, Call):
            named = {name for role in roles for name in getattr(node.operator, role)}
            passed_on = node.operator.moves and node in special and node not in plain
            passed_on &= every_use or not node.operator.selects  # the part that is not selected need not be ids
            for name, entry in zip(node.input_names, node.inputs, strict=True):
                if name in named or passed_on:
                    special.add(entry.node)
                elif every_use:
                    plain.add(entry.node)
    names = [{n.name for n in group if isinstance(n, Variable)} for group in (special, plain)]
    return names[0] - names[1]


def call(node: Call, inputs: Sequence[Node]) -> list[Node]:
    """One operator's outputs. An error in it gets the node's name and line."""

    def described() -> str:
        given = ", ".join(f"{role} {dims.concrete(x.shape)}" for role, x in zip(node.input_names, inputs, strict=True))
        return f" Its inputs are {given or 'none'}."

    place = mode.in_body() if graph.IN_BODY in node.extra else contextlib.nullcontext()
    with blaming(Origin(node.name, node.operator.name, node.location), described), place:
        made = node.operator.expand(*inputs, **node.attrs)
    return [made] if isinstance(made, Node) else list(made)


def with_exact_ids(expander: Expander, expand: Callable[[Expander], Expansion]) -> tuple[Expansion, IdInputs]:
    """The expansion in which an input of no stated dtype is int64 if it serves only the arithmetic of ids."""
    expansion = expand(expander)
    found = id_inputs(expansion.values[entry] for entry in expander.outputs if entry in expansion.values)
    typed = {name for name, v in expander.declared.items() if v.dtype or name in expander.dtypes}
    found = IdInputs(*((names & expander.declared.keys()) - typed for names in found))
    if found.whole:
        expansion = expand(replace(expander, dtypes={**dict.fromkeys(found.whole, "int64"), **expander.dtypes}))
    return expansion, found


@dataclass
class Expander:
    """`given` holds nodes for some variables. The others are made from `shapes`, `dtypes` and `layouts`."""

    outputs: Sequence[Entry]
    given: Mapping[str, Node] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    dtypes: Mapping[str, str] = field(default_factory=dict)
    layouts: Mapping[str, str] = field(default_factory=dict)
    origin: Origin | None = None  # for every node, in place of its own
    exact: bool = True  # whether shapes have to agree with those that the variables declare

    def __post_init__(self) -> None:
        self.order = graph.nodes(self.outputs)
        self.declared = graph.variables(self.order)
        self.ids = used_only_as(self.order, self.outputs, ["ids"], every_use=False)
        self.ids |= used_only_as(self.order, self.outputs, ["ids"], every_use=True)
        typed = {self.dtypes.get(name, v.dtype) for name, v in self.declared.items()}
        self.usual_float = "float64" if "float64" in typed and "float32" not in typed else "float32"
        self.result = Expansion(dict(self.given))

    def expand(self, training: bool) -> Expansion:
        """As much as the known shapes allow."""
        with mode.expanding(training) as run:
            self._expand_known(self.order)
        self.result.updates = run.updates
        self.result.finders = [selection.positions.inputs[0] for _, selection in run.selections]
        return self.result

    def guess(self) -> Expansion:
        """All of it, with a matrix for each variable of unknown shape: enough for dtypes and storage types."""
        side, storages = expr.size("any", 720), Storages()
        with mode.expanding(False):
            waiting = self._expand_known(self.order)
            for node in waiting:
                with dims.guessing(), contextlib.suppress(GraphcError):
                    while isinstance(node, Call) and not self._expand_call(node):
                        role, entry = next(
                            p for p in zip(node.input_names, node.inputs, strict=True) if self._node(p[1]) is None
                        )
                        beside = [storages[x].stype for x in map(self._node, node.inputs) if x is not None]
                        shape = (side,) if role in node.operator.ids and "csr" in beside else (side, side)
                        self._stand_in(entry, shape, self._dtype(node, role, entry.node.name))
        for entry in (*self.outputs, *map(Entry, self.declared.values())):
            if self._node(entry) is None:
                self._stand_in(entry, (side, side), self._dtype(None, "", entry.node.name))
        return self.result

    def _stand_in(self, entry: Entry, shape: Shape, dtype: str) -> None:
        if isinstance(entry.node, Variable):
            self._define(entry.node.name, shape, dtype, checked=False)
        else:
            self.result.values[entry] = core.variable(entry.name, shape, self.usual_float)

    def _expand_known(self, waiting: list[Source]) -> list[Source]:
        """A use may reveal a shape that an earlier one lacked, so go round until nothing more is learnt."""
        while True:
            known = len(self.result.variables)
            waiting = [node for node in waiting if isinstance(node, Call) and not self._expand_call(node)]
            if not waiting or len(self.result.variables) == known:
                break
        for entry in (*self.outputs, *map(Entry, self.declared.values())):
            if self._resolve(entry, None, "") is not None:
                self.result.values[entry] = self._known(entry)
        return waiting

    def _node(self, entry: Entry) -> Node | None:
        if isinstance(entry.node, Variable):
            return self.result.variables.get(entry.node.name)
        return self.result.values.get(entry)

    def _known(self, entry: Entry) -> Node:
        node = self._node(entry)
        assert node is not None
        return node

    def _dtype(self, user: Call | None, role: str, name: str) -> str:
        variable = self.declared.get(name)
        if dtype := self.dtypes.get(name) or (variable and variable.dtype):
            return dtype
        if name in self.ids:
            return "int64"
        if user is not None and role in user.operator.typed_by_dtype and user.attrs.get("dtype"):
            return str(user.attrs["dtype"])
        beside = [x.dtype for x in map(self._node, user.inputs if user else ()) if x and x.dtype in expr.FLOATS]
        return expr.widest(beside) if beside else self.usual_float

    def _define(self, name: str, shape: Shape, dtype: str, checked: bool = True) -> None:
        variable = self.declared[name]
        declared, found = variable.shape, dims.concrete(shape)
        if (
            checked
            and self.exact
            and declared
            and (len(declared) != len(found) or any(m not in (0, n) for m, n in zip(declared, found, strict=True)))
        ):
            raise ShapeError(
                f"variable {name!r} at {variable.location} has shape {declared}, which does not fit {found}"
            )
        layout = self.layouts.get(name) or ARGUMENT_LAYOUT.get(variable.stype or "", "dense")
        if (layout == "csr" and len(shape) != 2) or not (shape or variable.shape == ()):
            raise ShapeError(f"variable {name!r} at {variable.location} cannot be {layout} with shape {found}")
        with working_for(Origin(name, "Variable", variable.location)):
            self.result.variables[name] = core.variable(name, shape, dtype, layout, by_key=variable.keyed)

    def _resolve(self, entry: Entry, user: Call | None, role: str) -> Node | None:
        source = entry.node
        if self._node(entry) is None and isinstance(source, Constant):
            name, value = f"<constant {len(self.result.constants)}>", source.value
            self.result.constants[name] = value
            with working_for(Origin(source.name, "Constant", source.location)):
                self.result.values[entry] = core.variable(name, value.shape, value.dtype, value.layout, weak=True)
        elif self._node(entry) is None and isinstance(source, Variable):
            declared = self.declared[source.name].shape
            shape = self.shapes.get(source.name, declared if self.exact and declared and all(declared) else None)
            if shape is not None:
                self._define(source.name, shape, self._dtype(user, role, source.name))
        return self._node(entry)

    def _jointly_declared(self, pairs: Sequence[tuple[str, Entry]]) -> dict[str, Shape]:
        """The shape that variables of one shape declare between them, as (0, 10) and (12, 0) do, under one role."""
        shapes = [self.declared[e.node.name].shape or () if isinstance(e.node, Variable) else () for _, e in pairs]
        joint = tuple(map(max, zip(*shapes, strict=False)))
        whole = self.exact and joint and all(joint) and all(len(shape) == len(joint) for shape in shapes)
        fits = all(m in (0, n) for shape in shapes for m, n in zip(shape, joint, strict=False))
        return {pairs[0][0]: joint} if whole and fits else {}

    def _expand_call(self, node: Call) -> bool:
        pairs = list(zip(node.input_names, node.inputs, strict=True))
        known = {role: x.shape for role, entry in pairs if (x := self._resolve(entry, node, role)) is not None}
        if node.operator.infer is same_shapes and not known:
            known = self._jointly_declared(pairs)
            for _, entry in pairs if known else ():
                self._define(entry.node.name, known[pairs[0][0]], self._dtype(node, "", entry.node.name))
        if node.operator.infer and any(self._node(entry) is None for entry in node.inputs):
            implied = node.operator.infer(known, node.input_names, node.attrs)
            for role, entry in pairs:
                if role in implied and isinstance(entry.node, Variable) and self._node(entry) is None:
                    self._define(entry.node.name, tuple(implied[role]), self._dtype(node, role, entry.node.name))
        if any(self._node(entry) is None for entry in node.inputs):
            return False
        with working_for(self.origin or Origin(node.name, node.operator.name, node.location)):
            outputs = call(node, [self._known(entry) for entry in node.inputs])
        self.result.values.update((Entry(node, k), output) for k, output in enumerate(outputs))
        return True
