"""Turns an optimizer's rule into nodes: on the gradient's rows where that is right, and else on the whole weight."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from graphc.passes.ir import algebra, core, dims
from graphc.passes.ir.fallback import Fallback
from graphc.passes.ir.nodes import Node, Origin, ordered, working_for
from graphc.passes.ir.templates import Template, template
from graphc.passes.storage.fallbacks import converted, record
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr

# Float64 for each optimizer of a step: lr, wd, rescale_grad, the step's number, and its rule's `more_settings`.
SETTINGS = "<settings>"
USUAL_SETTINGS = 4
NOT_FINITE = "The step would put a NaN or an infinity into the parameters. Nothing was updated."
_ELEMENTWISE = ("map", "custom", "empty")
_KEEP_ZERO = ("reduce", "reshape", "slice")
_traits: weakref.WeakKeyDictionary[Rule, Traits] = weakref.WeakKeyDictionary()
_templates: weakref.WeakKeyDictionary[Rule, dict[Hashable, Template | None]] = weakref.WeakKeyDictionary()


class AdamStep(NamedTuple):
    """`m *= keep_mean`, `v *= keep_square`, and then `w = w * keep_weight - rate * m / (sqrt(v) + epsilon)`.

    A rule's `missed` makes one from its settings: lr, wd, t and the `more_settings`.
    """

    rate: float
    epsilon: float
    keep_weight: float
    keep_mean: float
    keep_square: float


@dataclass(frozen=True, eq=False)
class Rule:
    """`expand(inputs, origin)` takes matrices named weight, grad and `states`, and scalars lr, wd, t and
    `more_settings`.

    It gives the new weight and states. `row_states` have one number for each row.
    """

    optimizer: str
    expand: Callable[[Mapping[str, Node], Origin], Sequence[Node]]
    states: tuple[str, ...]
    row_states: tuple[str, ...]
    lazy: bool | None
    lr_mult: float
    wd_mult: float
    # What a step does to a row with a zero gradient, if many such steps have a closed form. See `lag.py`.
    missed: Literal["linear"] | Callable[..., AdamStep] | None
    fixed: tuple[float, ...] | None = None  # numbers that are written into the graph in place of `SETTINGS`
    more_settings: tuple[str, ...] = ()
    start: int = 0  # where this optimizer's numbers are in `SETTINGS`
    length: int = USUAL_SETTINGS  # of `SETTINGS`


def state_name(weight: str, state: str) -> str:
    return f"{state}({weight})"


def _settings(rule: Rule) -> list[Node]:
    if rule.fixed is not None:
        return [replace(core.full((1,), value, "float64"), weak=True) for value in rule.fixed]
    packed = core.variable(SETTINGS, (rule.length,), "float64", weak=True)
    count = USUAL_SETTINGS + len(rule.more_settings)
    return [core.slice_axis(packed, 0, rule.start + k, 1, lookup=False) for k in range(count)]


def _as_matrix(x: Node) -> Node:
    return core.reshape(x, (expr.product(x.shape[:1]), expr.product(x.shape[1:])))


def applied(
    rule: Rule, origin: Origin, arrays: Sequence[Node], grad: Node, settings: Sequence[Node] = ()
) -> list[Node]:
    """The new values of `arrays`, the weight and its states, which are all dense. By default the step is this one."""
    matrices, numbers = [*map(_as_matrix, (*arrays, grad))], settings or _settings(rule)
    known = None if settings else _template(rule, origin, matrices, numbers)
    with working_for(origin):
        new = known.at([*matrices, *numbers]) if known else _expanded(rule, origin, matrices, numbers)
    return [core.reshape(value, old.shape) for value, old in zip(new, arrays, strict=True)]


def _template(rule: Rule, origin: Origin, matrices: Sequence[Node], numbers: Sequence[Node]) -> Template | None:
    """A rule that treats each element alone is expanded once, for all the weights of a dtype."""
    if rule.row_states or any(x.shape != matrices[0].shape for x in matrices):
        return None
    known, kinds = _templates.setdefault(rule, {}), tuple([(x.dtype, x.weak) for x in matrices])
    if kinds not in known:
        known[kinds] = template(partial(_expanded, rule, origin), matrices, numbers)
    return known[kinds]


def _expanded(rule: Rule, origin: Origin, matrices: Sequence[Node], settings: Sequence[Node]) -> Sequence[Node]:
    (*arrays, grad), (lr, wd, rescale, t, *more) = matrices, settings
    inputs = {
        **dict(zip(("weight", *rule.states), arrays, strict=True)),
        "grad": core.multiply(grad, rescale),
        "lr": core.elementwise(lambda x: x * rule.lr_mult, lr),
        "wd": core.elementwise(lambda x: x * rule.wd_mult, wd),
        "t": t,
        **dict(zip(rule.more_settings, more, strict=True)),
    }
    new = rule.expand(inputs, origin)
    for name, value in zip(("weight", *rule.states), new, strict=True):
        if dims.concrete(value.shape) != dims.concrete(inputs[name].shape):
            shapes = dims.concrete(value.shape), dims.concrete(inputs[name].shape)
            raise ShapeError(f"the rule of {rule.optimizer} gives {name} the shape {shapes[0]}, not {shapes[1]}")
    return new


@dataclass(frozen=True)
class Traits:
    idle: bool  # a row with a zero gradient does not change
    elementwise: bool


def traits(rule: Rule, origin: Origin) -> Traits:
    if rule not in _traits:
        _traits[rule] = _find_traits(rule, origin)
    return _traits[rule]


def _find_traits(rule: Rule, origin: Origin) -> Traits:
    """Follows a zero gradient through the rule, on stand-ins for the arrays."""
    shapes = [(2, 1 if name in rule.row_states else 3) for name in ("weight", *rule.states, "grad")]
    *arrays, grad = inputs = [core.variable(f"<{k}>", shape, "float64") for k, shape in enumerate(shapes)]
    new = _expanded(rule, origin, inputs, _settings(rule))
    value: dict[Node, Expr] = {}
    of_rows, elementwise = set(inputs), not rule.row_states
    for k, node in enumerate(ordered([*inputs, *new])):
        operands, unknown = [value[x] for x in node.inputs], expr.arg(k, node.dtype)
        if node.op == "variable" and node not in of_rows and node.attrs["name"] != SETTINGS:
            raise InvalidValueError(
                f"the rule of {rule.optimizer} uses a variable, array or random value that is not one of its arguments"
            )
        if not of_rows.isdisjoint(node.inputs):
            of_rows.add(node)
            elementwise &= node.op in _ELEMENTWISE
            across = node.attrs.get("axis") == 0 or (node.op == "reduce" and 0 in node.attrs["axes"])
            if (
                across
                or node.shape[:1] != (2,)
                or node.op not in (*_ELEMENTWISE, "reduce", "reshape", "slice", "concat")
            ):
                raise InvalidValueError(f"the rule of {rule.optimizer} mixes rows; it has to treat each row alone")
        if node.op == "map":
            function = node.attrs["function"]
            value[node] = algebra.composed(function, {a: operands[j] for j, a in algebra.arguments(function).items()})
        elif node is grad or node.op == "empty" or (node.op in _KEEP_ZERO and expr.is_const(operands[0], 0)):
            value[node] = expr.const(0, node.dtype)
        else:
            value[node] = operands[0] if node.op == "custom" else unknown
    return Traits(all(value[a] is value[b] for a, b in zip(arrays, new, strict=True)), elementwise)


def stored_shape(x: Node, layout: str, count: Expr | None = None) -> expr.Shape:
    """The shape of `core.at_stored`. Lowering replaces its first dimension by the size of the pattern."""
    return (
        expr.size("stored", 1024) if count is None else count,
        *{"rows": x.shape[1:], "cols": x.shape[:1]}.get(layout, (1,)),
    )


def on_stored(
    rule: Rule, origin: Origin, targets: Sequence[Node], current: Sequence[Node], grad: Node, layout: str
) -> list[Node]:
    """Assignments that apply the rule only where `grad` is stored."""
    count = expr.size("updated", 1024)
    *arrays, rows = (core.at_stored(x, grad, stored_shape(x, layout, count)) for x in (*current, grad))
    return [core.assign(x, new, grad) for x, new in zip(targets, applied(rule, origin, arrays, rows), strict=True)]


def origin_of(name: str, rule: Rule, grad: Node) -> Origin:
    """An update points to the forward line that made its gradient."""
    return Origin(name, rule.optimizer, grad.origin.location, "update")


def sweeps(rule: Rule, weight: Node, grad: Node, storages: Storages) -> bool:
    """Whether the dense optimizer's result changes rows that a sparse gradient does not store."""
    lazy = storages[weight].layout == "rows" if rule.lazy is None else rule.lazy
    return storages[grad].layout != "dense" and not lazy and not traits(rule, grad.origin).idle


def _fallback(
    origin: Origin, arrays: Sequence[Node], grad: Node, storages: Storages, value: str, reason: str, remedy: str
) -> Fallback:
    stypes = [storages[arrays[0]].stype, storages[grad].stype], storages[arrays[0]].stype
    return replace(record(origin, arrays[0], value, stypes, reason, remedy), arrays=len(arrays))


def sweep(name: str, rule: Rule, arrays: Sequence[Node], grad: Node, storages: Storages, remedy: str) -> Fallback:
    why = f"{rule.optimizer} changes every row on every step, also those that the batch did not touch"
    return _fallback(origin_of(name, rule, grad), arrays, grad, storages, f"grad({name})", why, remedy)


def update(
    name: str, rule: Rule, arrays: Sequence[Node], grad: Node, storages: Storages, remedy: str = "lazy_update"
) -> list[Node]:
    """The assignments to `arrays`, the weight and its states."""
    origin, weight = origin_of(name, rule, grad), arrays[0]

    def reported(value: str, reason: str, remedy: str) -> Fallback:
        return _fallback(origin, arrays, grad, storages, value, reason, remedy)

    with working_for(origin):
        layout, own = storages[grad].layout, traits(rule, origin)
        if sweeps(rule, weight, grad, storages):
            grad = converted(grad, "default", sweep(name, rule, arrays, grad, storages, remedy))
        elif layout not in ("dense", "rows") and not own.elementwise:
            why = f"{rule.optimizer} works on whole rows, and the gradient stores columns"
            grad = converted(grad, "row_sparse", reported(f"grad({name})", why, "row_rule"))
        if storages[grad].layout != "dense":
            return on_stored(rule, origin, arrays, arrays, grad, storages[grad].layout)
        whole = [converted(x, "default", None) if storages[x].layout != "dense" else x for x in arrays]
        if layout == "dense" and whole[0] is not weight:
            why = "its gradient is dense, so every row of the row_sparse weight is written"
            blamed = replace(origin, location=storages.deciding_use(grad).location)
            whole[0] = converted(weight, "default", replace(reported(name, why, "dense_weight"), origin=blamed))
        return [core.assign(x, new) for x, new in zip(arrays, applied(rule, origin, whole, grad), strict=True)]


def after_edit(name: str, rule: Rule, arrays: Sequence[Node], edit: Node, grad: Node, storages: Storages) -> list[Node]:
    """As `update`, for a dense weight that the forward pass overwrites by `edit`, which this replaces."""
    origin, current, whole = origin_of(name, rule, grad), [edit.inputs[1], *arrays[1:]], grad
    with working_for(origin):
        if is_sparse := storages[grad].layout != "dense":
            why, stypes = "the forward pass edits the table in place", (["default", storages[grad].stype], "default")
            fallback = record(replace(origin, location=edit.origin.location), grad, name, stypes, why, "edited")
            whole = converted(grad, "default", replace(fallback, arrays=len(arrays)))
        new = applied(rule, origin, current, whole)
        if is_sparse and rule.lazy:
            stored = converted(core.stored(grad), "default", None)
            new = [core.elementwise(_where, stored, x, old) for x, old in zip(new, current, strict=True)]
        return [core.assign(x, value) for x, value in zip(arrays, new, strict=True)]


def _where(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return expr.select(expr.not_equal(condition, 0), then, otherwise)


def mark_names(weight: str) -> tuple[str, str]:
    """The inputs of `marking`: a byte for each row, and the number to write there."""
    return state_name(weight, "<marks>"), state_name(weight, "<period>")


def marking(name: str, assignment: Node) -> Node:
    """Notes as changed the rows of an assignment that `on_stored` made, for a checkpoint of the changes."""
    weight, rows, grad = assignment.inputs
    with working_for(assignment.origin):
        marks, period = mark_names(name)
        periods = core.broadcast(core.variable(period, (1,), "uint8"), rows.shape[:1])
        return core.assign(core.variable(marks, weight.shape[:1], "uint8"), periods, grad)


def global_norm(grads: Sequence[Node]) -> Node:
    """In float64, so that large float32 values do not overflow."""
    squares = (core.elementwise(lambda x: x * x, core.cast(g, "float64")) for g in grads)
    sums = [core.reshape(core.reduce("add", s, range(s.ndim)), (1,)) for s in squares]
    return core.elementwise(lambda x: expr.call("sqrt", x), core.reduce("add", core.concat(sums, 0), [0], True))


def clipped(grad: Node, norm: Node, limit: float, epsilon: float = 0) -> Node:
    """`epsilon` is added to the norm."""
    norm = core.elementwise(lambda n: n + epsilon, norm) if epsilon else norm
    scale = core.elementwise(lambda n: expr.select(n > limit, expr.select(n < math.inf, limit / n, 1), 1), norm)
    return grad if math.isinf(limit) else core.multiply(grad, core.cast(scale, grad.dtype))
