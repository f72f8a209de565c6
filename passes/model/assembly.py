"""The passes that join a model's forward pass, gradients and updates into one core graph. Each changes a `Model`."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from graphc.passes.ir import core
from graphc.passes.ir.fallback import Fallback
from graphc.passes.ir.graph import Call, Entry
from graphc.passes.ir.nodes import Node, Origin, blaming, ordered, substituted, working_for
from graphc.passes.model import keyed, lag, update
from graphc.passes.model.expand import Expander, Expansion
from graphc.passes.model.gradient import gradients
from graphc.passes.model.large_softmax import softmax_by_blocks
from graphc.passes.model.probes import REPEATS, Layer
from graphc.passes.model.rewrites import before_gradient, simplify
from graphc.passes.model.roots import Roots
from graphc.passes.model.split_products import split_products
from graphc.passes.model.update import Rule, state_name
from graphc.passes.operators.all_steps import STEP
from graphc.passes.storage.fallbacks import converted, record
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import InvalidValueError
from graphc.runtime.ir import expr
from graphc.runtime.memory.store import LAYOUT_OF_STYPE, Store


class Wanted(NamedTuple):
    """A gradient: whether it is added to the last one, and its storage type if that is not left to inference."""

    add: bool = False
    stype: str | None = None
    stored_only: bool = False  # of a csr variable's stored values
    kept: bool = False  # a step stores it, beside using it


@dataclass(frozen=True)
class Request:
    """A `stepping` program is one training step. Any other has a forward phase, and a backward one if `wanted`."""

    outputs: tuple[Entry, ...] = ()
    training: bool = False
    wanted: Mapping[str, Wanted] = field(default_factory=dict)
    heads: tuple[str | None, ...] = ()  # the layout of each output's given gradient
    stepping: bool = False
    rules: Mapping[str, Rule] = field(default_factory=dict, compare=False)  # of the weights that are updated or lag
    clip_norm: float | None = None
    lagging: frozenset[str] = frozenset()  # weights whose rows catch up when they are read
    may_lag: bool = field(default=False, compare=False)  # the passes put every weight that can lag into `lagging`
    exported: frozenset[str] = frozenset()  # weights that could lag, were their memory not shared
    marked: frozenset[str] = frozenset()  # weights whose changed rows are noted, if `updated_by_rows` has them
    output_stypes: tuple[str, ...] = ()  # as promised at bind, where prediction alone would give others
    clip_epsilon: float = 0.0  # added to the norm
    losses: int | None = None  # how many of the outputs, from the first, are differentiated. None is all
    largest_norm: float | None = None  # a step whose gradients have a larger joint norm, or a NaN, is refused
    keeps_values: bool = False  # what only inputs of fixed shapes decide is kept, until one of those is written
    fact: str = ""  # it is for the batches for which that probe of the usual plan says yes


@dataclass
class Model:
    """The core graph for a request, as far as the passes have built it."""

    request: Request
    variables: Mapping[str, Node]
    roots: Roots = field(default_factory=Roots)
    named: dict[str, Node] = field(default_factory=dict)  # the user's values, by the names of `storage_types()`
    storages: Storages = field(default_factory=Storages)
    constants: dict[str, Store] = field(default_factory=dict)
    arrays: dict[str, list[Node]] = field(default_factory=dict)  # each trained weight and its states, as stored
    caught_up: dict[str, list[Node]] = field(default_factory=dict)  # the same, up to date, for those that lag
    grads: dict[str, Node] = field(default_factory=dict)  # what each weight's update takes
    replaced: dict[Node, Node] = field(default_factory=dict)  # by rewrites. A gradient's rule still names the old nodes
    written: Model | None = None  # before a rewrite bypassed some of the user's values, which the report still has
    sweeps: list[Fallback] = field(default_factory=list)  # those that are made between two steps
    undecided: list[Layer] = field(default_factory=list)  # those whose best form depends on the batch

    def nodes(self) -> list[Node]:
        weights = (x for group in (*self.arrays.values(), *self.caught_up.values()) for x in group)
        return [*self.roots.nodes(), *self.named.values(), *weights]

    def inputs(self) -> dict[str, Node]:
        """The variables as the forward pass reads them."""
        return {**self.variables, **{name: values[0] for name, values in self.caught_up.items()}}

    def substitute(self, new: Mapping[Node, Node]) -> None:
        self.roots, self.named = self.roots.through(new), {name: new[node] for name, node in self.named.items()}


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


def add_states(model: Model, weights: Mapping[str, Node]) -> None:
    """Put the optimizer's states beside each weight that has a rule. Those not among `weights` take its layout."""
    for name, rule in model.request.rules.items():
        weight = weights[name]
        model.arrays[name] = [weight]
        for state in rule.states:
            key, shape = state_name(name, state), (weight.shape[0], 1) if state in rule.row_states else weight.shape
            model.arrays[name].append(
                weights.get(key) or core.variable(key, shape, weight.dtype, weight.attrs["layout"])
            )


def catch_up(model: Model) -> None:
    for name in model.request.lagging:
        rule, arrays = model.request.rules[name], model.arrays[name]
        model.caught_up[name] = lag.current(
            name, rule, arrays, replace(arrays[0].origin, op=rule.optimizer, phase="update")
        )


def can_lag(model: Model) -> frozenset[str]:
    """The weights whose update would sweep all rows, and for which it is cheaper that the untouched ones catch up."""
    rules, storages = model.request.rules, model.storages
    edited = {effect.inputs[0] for _, effect in model.roots.effects if effect.op == "assign"}
    return frozenset(
        name
        for name, grad in model.grads.items()
        if storages[grad].layout == "rows"
        and (weight := model.arrays[name][0]) not in edited
        and update.sweeps(rules[name], weight, grad, storages)
        and lag.pays(rules[name], weight, grad)
    )


def updated_by_rows(model: Model) -> frozenset[str]:
    """The weights of which a step changes only the rows that their gradients store."""
    rules, storages = model.request.rules, model.storages
    by_rows = {name: grad for name, grad in model.grads.items() if storages[grad].layout == "rows"}
    return frozenset(n for n, g in by_rows.items() if not update.sweeps(rules[n], model.arrays[n][0], g, storages))


def from_gradients(request: Request, variables: Mapping[str, Node]) -> Model:
    """A model with no forward pass, whose gradients are among the variables."""
    model = Model(request, variables, grads={name: variables[grad_name(name)] for name in request.rules})
    add_states(model, variables)
    if request.may_lag:
        model.request = replace(request, lagging=can_lag(model))
    catch_up(model)
    return model


def expand(model: Model) -> None:
    """Write each of the user's operators as core operations."""
    add_states(model, model.variables)
    catch_up(model)
    request, inputs = model.request, model.inputs()
    expansion = expanded(request, inputs)
    if any(x.attrs.get("keyed") for x in inputs.values()):
        keyed.check((expansion.values[e] for e in request.outputs), expansion.updates)
    model.named = inputs | {e.name: node for e, node in expansion.values.items() if isinstance(e.node, Call)}
    model.constants, phase = expansion.constants, "step" if request.stepping else "forward"
    model.roots.effects = [("step" if request.stepping else "states", node) for node in expansion.updates]
    model.roots.finders = expansion.finders
    model.roots.results = {("output", k): (phase, expansion.values[e]) for k, e in enumerate(request.outputs)}
    for node in ordered(model.roots.nodes(), lambda n: () if n.op == "scan" else n.inputs):
        if node.attrs.get("name") == STEP:
            with blaming(node.origin):
                raise InvalidValueError("a value of one step is used outside its loop. Return it from the body")


def rewrite(model: Model) -> None:
    """Apply the rewrites that have to come before differentiation."""
    nodes = [*model.roots.nodes(), *model.named.values()]
    model.substitute(replaced := before_gradient(nodes, model.inputs().values(), model.roots.applied))
    written = replace(model)
    as_written = functools.cache(lambda: _all_gradients(model)[0])
    undecided = None if model.request.fact == REPEATS else model.undecided
    split = partial(split_products, gradients=as_written, undecided=undecided)
    for rule in (softmax_by_blocks, split):
        if new := rule(model.roots.nodes(), list(model.named.values()), model.storages, model.roots.applied):
            model.substitute(new)
            model.replaced = replaced = new | {old: new[node] for old, node in replaced.items() if node in new}
            model.written = written


def _all_gradients(model: Model) -> tuple[dict[Node, Node], list[Node]]:
    request, named = model.request, model.named
    outputs = [output for _, output in model.roots.results.values()][: request.losses]
    layouts = request.heads or [None] * len(outputs)
    heads = [(out, _head(k, out, layout)) for k, (out, layout) in enumerate(zip(outputs, layouts, strict=True))]
    wanted = {named[name] for name in request.wanted}
    fixed = {x for name in request.wanted if _has_fixed_height(x := named[name]) or request.wanted[name].stype}
    return gradients(heads, wanted, fixed) if wanted else ({}, [])


def _gradients(model: Model) -> tuple[dict[str, Node], list[Node]]:
    """Those of the named values, and the ties of their loops."""
    named, (found, ties) = model.named, _all_gradients(model)
    if model.replaced:
        new = substituted([*found.values(), *ties], model.replaced)
        found, ties = {node: new[g] for node, g in found.items()}, [new[tie] for tie in ties]
    return {grad_name(name): found[node] for name, node in named.items() if node in found}, ties


def differentiate(model: Model) -> None:
    grads, ties = _gradients(model)
    model.roots.effects += [("step" if model.request.stepping else "backward", tie) for tie in ties]
    model.named |= (_gradients(model.written)[0] if model.written else {}) | grads


def _has_fixed_height(x: Node) -> bool:
    return not x.shape or isinstance(x.shape[0], int)


def merge(model: Model) -> None:
    """Simplify before storage types are read off, so that, say, a transpose that is undone does not change one."""
    new = simplify(model.nodes())
    model.substitute(new)
    for group in (*model.arrays.values(), *model.caught_up.values()):
        group[:] = [new[x] for x in group]


def deliver(model: Model) -> None:
    """Give the outputs and the gradients the storage types that were asked for, and hand the gradients over."""
    request, results = model.request, model.roots.results
    for k, stype in enumerate(request.output_stypes):
        phase, output = results["output", k]
        if model.storages[output].stype != stype:
            with working_for(output.origin):
                results["output", k] = phase, converted(output, stype, None)
    grads = {name: _delivered(model, name, want, request.stepping) for name, want in request.wanted.items()}
    model.named |= {grad_name(name): grad for name, grad in grads.items()} | dict(model.variables)
    model.grads = {name: grad for name, grad in grads.items() if request.stepping and name in request.rules}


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
        if variable.attrs.get("keyed"):
            keyed.check_gradient(name, want.add, want.stype or "row_sparse", model.storages[grad].stype)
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
        if want.add or want.kept or not stepping:
            model.roots.results["grad", name] = phase, grad
        return grad


def added(target: Node, addend: Node, layout: str) -> Node:
    """The assignment `target += addend`, at the cost of what the addend stores."""
    if layout == "dense":
        return core.assign(target, core.add(target, addend))
    shape = update.stored_shape(target, layout)
    return core.assign(target, core.add(*(core.at_stored(x, addend, shape) for x in (target, addend))), addend)


def clip(model: Model, norm_of: Callable[[Sequence[Node]], Node] = update.global_norm) -> None:
    """Scale the gradients to a joint norm of at most the request's `clip_norm`, and refuse one past `largest_norm`."""
    request, grads = model.request, model.grads
    if grads and (request.clip_norm is not None or request.largest_norm is not None):
        first = next(iter(grads.values())).origin
        with working_for(Origin("global_norm", "clip_global_norm", first.location, "update")):
            by_key = {name for name in grads if model.variables[name].attrs.get("keyed")}
            norm = norm_of([keyed.without_absent(g) if name in by_key else g for name, g in grads.items()])
        if request.largest_norm is not None:
            with working_for(Origin("not_finite", "not_finite", first.location, "update")):
                _refuse_not_finite(model.roots, norm, request.largest_norm)
        for name, grad in grads.items() if request.clip_norm is not None else ():
            with working_for(update.origin_of(name, request.rules[name], grad)):
                grads[name] = update.clipped(grad, norm, request.clip_norm or 0, request.clip_epsilon)


def _refuse_not_finite(roots: Roots, norm: Node, largest: float) -> None:
    """Checks come before every write. An output may be infinite, as the logarithm of a mask is."""
    outputs = [x for key, (_, x) in roots.results.items() if isinstance(key, tuple) and key[0] == "output"]
    states = [effect.inputs[1] for _, effect in roots.effects]
    limits = [(norm, largest)]
    for values, limit in (outputs, math.inf), (states, sys.float_info.max):
        if floats := [x for x in values if x.dtype in expr.FLOATS]:
            limits.append((update.global_norm(floats), limit))
    for k, (value, limit) in enumerate(limits):
        refused = core.refusing(value, partial(lambda v, limit: ~(v <= limit), limit=limit), update.NOT_FINITE)
        roots.results["finite", k] = "step", refused


def add_updates(model: Model) -> None:
    marked = model.request.marked and model.request.marked & updated_by_rows(model)
    edits = {effect.inputs[0]: effect for _, effect in model.roots.effects if effect.op == "assign"}
    for name, grad in model.grads.items():
        rule, arrays = model.request.rules[name], model.arrays[name]
        if edit := edits.get(arrays[0]):
            model.roots.effects.remove(("step", edit))
            effects = update.after_edit(name, rule, arrays, edit, grad, model.storages)
        elif name in model.caught_up:
            effects = lag.step(name, rule, arrays, model.caught_up[name], grad)
            if rule.missed == "linear":
                model.roots.results["missed", name] = "step", lag.matrix(name, rule, grad)
            elif rule.missed is None:
                whole = update.sweep(name, rule, arrays, grad, model.storages, "lazy_update")
                model.sweeps.append(
                    replace(whole, reason=f"{whole.reason}. They catch up in every {lag.REPEATED}th step")
                )
        else:
            remedy = "exported" if name in model.request.exported and rule.missed else "lazy_update"
            effects = update.update(name, rule, arrays, grad, model.storages, remedy)
            effects += [update.marking(name, effects[0])] if name in marked else []
        model.roots.effects += [("step", effect) for effect in effects]
