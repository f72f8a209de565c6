"""Joins a model's forward pass, gradients and updates into one core graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from graphc.passes.ir import core
from graphc.passes.ir.graph import Call, Entry
from graphc.passes.ir.nodes import Node, Origin, blaming, ordered, working_for
from graphc.passes.model import lag, update
from graphc.passes.model.expand import Expander, Expansion
from graphc.passes.model.gradient import gradients
from graphc.passes.model.rewrites import before_gradient, simplify
from graphc.passes.model.update import Rule, state_name
from graphc.passes.pipeline import Roots
from graphc.passes.storage.fallbacks import converted, record
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.memory.store import LAYOUT_OF_STYPE, Store


class Wanted(NamedTuple):
    """A gradient: whether it is added to the last one, and its storage type if that is not left to inference."""

    add: bool = False
    stype: str | None = None
    stored_only: bool = False  # of a csr variable's stored values


@dataclass(frozen=True)
class Request:
    """With `rules`, the program is one training step. Else it has a forward phase, and a backward one if `wanted`."""

    outputs: tuple[Entry, ...]
    training: bool = False
    wanted: Mapping[str, Wanted] = field(default_factory=dict)
    heads: tuple[str | None, ...] = ()  # the layout of each output's given gradient
    rules: Mapping[str, Rule] | None = None
    clip_norm: float | None = None
    lagging: frozenset[str] = frozenset()  # weights whose rows catch up when they are read
    exported: frozenset[str] = frozenset()  # weights that could lag, were their memory not shared
    output_stypes: tuple[str, ...] = ()  # as promised at bind, where prediction alone would give others


@dataclass
class Model:
    roots: Roots
    named: dict[str, Node]  # every value of the user's graph, by the names of `storage_types()`
    storages: Storages
    constants: dict[str, Store]
    could_lag: set[str] = field(default_factory=set)


def grad_name(name: str) -> str:
    return f"grad({name})"


def head_name(k: int) -> str:
    return f"<head {k}>"


def expanded(request: Request, variables: Mapping[str, Node]) -> Expansion:
    return Expander(request.outputs, given=variables).expand(request.training)


def probe(request: Request, variables: Mapping[str, Node]) -> None:
    """Ask every question about shapes. A loss looks at its label only when it is differentiated."""
    values = expanded(request, variables).values
    for node in ordered(values[entry] for entry in request.outputs) if request.wanted else ():
        if node.op == "custom" and node.attrs["loss"]:
            with working_for(node.origin), blaming(node.origin):
                node.attrs["gradient"](node)


def arrays_of(name: str, rule: Rule, weight: Node) -> list[Node]:
    """The weight and its states."""
    states, row_states = rule.states, rule.row_states
    shapes = {s: (weight.shape[0], 1) if s in row_states else weight.shape for s in states}
    return [
        weight,
        *(core.variable(state_name(name, s), shapes[s], weight.dtype, weight.attrs["layout"]) for s in states),
    ]


def assemble(request: Request, variables: Mapping[str, Node], states: Mapping[str, Rule]) -> Model:
    """`states` has the rule of each trained weight, which a forward pass needs too if the weight lags."""
    arrays = {name: arrays_of(name, rule, variables[name]) for name, rule in states.items()}
    now = {}
    for name in request.lagging:
        with working_for(replace(variables[name].origin, op=states[name].optimizer, phase="update")):
            now[name] = lag.current(name, arrays[name])
    inputs = {**variables, **{name: values[0] for name, values in now.items()}}
    expansion = expanded(request, inputs)
    stepping = request.rules is not None
    roots = Roots(effects=[("step" if stepping else "states", node) for node in expansion.updates])
    named = {**inputs, **{e.name: node for e, node in expansion.values.items() if isinstance(e.node, Call)}}
    outputs = [expansion.values[entry] for entry in request.outputs]
    roots.results = {("output", k): ("step" if stepping else "forward", node) for k, node in enumerate(outputs)}
    new = before_gradient([*roots.nodes(), *named.values()], inputs.values(), roots.applied)
    roots, named = roots.through(new), {name: new[node] for name, node in named.items()}

    heads = [
        (new[out], _head(k, out, layout))
        for k, (out, layout) in enumerate(zip(outputs, request.heads or [None] * len(outputs), strict=True))
    ]
    wanted = {named[name] for name in request.wanted}
    fixed = {x for name in request.wanted if isinstance((x := named[name]).shape[0], int) or request.wanted[name].stype}
    found = gradients(heads, wanted, fixed) if wanted else {}
    named |= {grad_name(name): found[node] for name, node in named.items() if node in found}
    # Storage is read off the simplified graph, in which, say, a transpose that is undone no longer costs anything.
    new = simplify(
        [*roots.nodes(), *named.values(), *(x for values in (*arrays.values(), *now.values()) for x in values)]
    )
    roots, named = roots.through(new), {name: new[node] for name, node in named.items()}
    model = Model(roots, named, Storages(), expansion.constants)
    for k, stype in enumerate(request.output_stypes):
        phase, output = roots.results["output", k]
        if model.storages[output].stype != stype:
            with working_for(output.origin):
                roots.results["output", k] = phase, converted(output, stype, None)
    grads = {name: _delivered(model, name, want, stepping) for name, want in request.wanted.items()}
    named |= {grad_name(name): grad for name, grad in grads.items()} | dict(variables)
    if request.rules is not None:
        arrays, now = ({name: [new[x] for x in xs] for name, xs in group.items()} for group in (arrays, now))
        add_updates(model, request, request.rules, grads, arrays, now)
    return model


def _head(k: int, output: Node, layout: str | None) -> Node | None:
    with working_for(replace(output.origin, phase="backward")):
        return None if layout is None else core.variable(head_name(k), output.shape, output.dtype, layout)


def _in_stype(model: Model, name: str, grad: Node, stype: str) -> Node:
    storage = model.storages[grad]
    if storage.stype == stype:
        return grad
    if stype == "default" or (stype, storage.layout) == ("csr", "rows"):
        return converted(grad, stype, None)
    cause, given = model.storages.deciding_use(grad), "dense" if storage.layout == "dense" else storage.stype
    reason = f"{name} asks for a {stype} gradient, and {cause.op} gives it a {given} one"
    stypes = [storage.stype], stype
    return converted(
        grad, stype, record(replace(cause, phase="backward"), grad, grad_name(name), stypes, reason, "dense_gradient")
    )


def _delivered(model: Model, name: str, want: Wanted, stepping: bool) -> Node:
    """A gradient as the user receives it, with the results or assignments that hand it over."""
    variable, grad = model.named[name], model.named.get(grad_name(name))
    phase = "step" if stepping else "backward"
    with working_for(replace((grad or variable).origin, phase="backward")):
        if grad is None:
            grad = core.empty(variable.shape, variable.dtype, want.stype or model.storages[variable].stype)
        if want.stored_only:
            grad = core.elementwise(lambda mask, g: expr.select(mask, g, 0), core.stored(variable), grad, pattern_of=0)
        layout = model.storages[grad].layout
        if want.add and (want.stype or model.storages[grad].stype) == "default":
            total = core.variable(grad_name(name), variable.shape, variable.dtype)
            model.roots.effects.append((phase, added(total, grad, layout)))
            return core.add(total, grad)
        grad = _in_stype(model, name, grad, want.stype) if want.stype else grad
        if want.add and stepping:  # else the executor adds it, when the sum is read
            layout = LAYOUT_OF_STYPE[model.storages[grad].stype]
            grad = core.add(core.variable(grad_name(name), variable.shape, variable.dtype, layout), grad)
        if want.add or not stepping:
            model.roots.results["grad", name] = phase, grad
        return grad


def added(target: Node, addend: Node, layout: str) -> Node:
    """The assignment `target += addend`, at the cost of what the addend stores."""
    if layout == "dense":
        return core.assign(target, core.add(target, addend))
    shape = update.stored_shape(target, layout)
    return core.assign(target, core.add(*(core.at_stored(x, addend, shape) for x in (target, addend))), addend)


def add_updates(
    model: Model,
    request: Request,
    rules: Mapping[str, Rule],
    grads: Mapping[str, Node],
    arrays: Mapping[str, Sequence[Node]],
    now: Mapping[str, Sequence[Node]],
) -> None:
    if request.clip_norm is not None and grads:
        first = next(iter(grads.values())).origin
        with working_for(Origin("global_norm", "clip_global_norm", first.location, "update")):
            norm = update.global_norm(list(grads.values()))
        grads = dict(grads)
        for name, grad in grads.items():
            with working_for(update.origin_of(name, rules[name], grad)):
                grads[name] = update.clipped(grad, norm, request.clip_norm)
    for name, grad in grads.items():
        rule, storages = rules[name], model.storages
        if rule.catches_up and storages[grad].layout == "rows" and update.sweeps(rule, arrays[name][0], grad, storages):
            model.could_lag.add(name)
        if name in request.lagging:
            effects, matrix = lag.step(name, rule, arrays[name], now[name], grad)
            model.roots.results["missed", name] = "step", matrix
        else:
            remedy = "exported" if name in request.exported else "lazy_update"
            effects = update.update(name, rule, arrays[name], grad, storages, remedy)
        model.roots.effects += [("step", effect) for effect in effects]
