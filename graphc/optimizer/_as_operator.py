"""An optimizer's step as one of MXNet's `*_update` operators, on arrays and in a graph."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphc._running import eager
from graphc.ndarray._convert import as_store, assign, wrap
from graphc.optimizer._apply import named_inputs, own_store, state_shapes
from graphc.optimizer._base import Optimizer, create, number
from graphc.passes.ir import core, dims, mode
from graphc.passes.ir.nodes import Node
from graphc.passes.model import update
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import InvalidTypeError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.memory.store import Store

_LATE_STEP = 2**62  # by which Adam's bias correction is 1
_EACH_CALL = ("lr", "wd", "rescale_grad")


@functools.lru_cache(maxsize=256)
def _configured(kind: str, states: tuple[str, ...], options: tuple[tuple[str, Any], ...]) -> Optimizer:
    given = dict(options)
    if "adagrad" in kind:
        given["eps"] = given.pop("epsilon")
    if kind == "rmsprop":
        given |= {"centered": len(states) > 1, "clip_weights": max(given["clip_weights"], 0)}
    optimizer = create(kind, **given)
    optimizer.states = states
    return optimizer


def _optimizer(kind: str, states: Sequence[str], stypes: Sequence[str], attrs: Mapping[str, Any]) -> Optimizer:
    """The same object for any learning rate. `stypes` are those of the weight, the gradient and the states."""
    weight, grad, *others = stypes
    default = weight == "row_sparse" if kind == "ftrl" else kind != "rmsprop"
    options = {name: value for name, value in attrs.items() if name not in _EACH_CALL}
    options["lazy_update"] = attrs.get("lazy_update", default) and grad == "row_sparse" and set(others) <= {weight}
    options["wd"] = float(bool(attrs.get("wd")))
    return _configured(kind, tuple(states), tuple(options.items()))


def _settings(kind: str, attrs: Mapping[str, Any]) -> tuple[float, ...]:
    lr = number("lr", attrs["lr"], 1e-300 if kind == "ftrl" else 0)
    return lr, number("wd", attrs.get("wd", 0)), number("rescale_grad", attrs["rescale_grad"], -1e300), _LATE_STEP


def on_arrays(called: str, kind: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], out: Any) -> Any:
    for role, value in inputs.items():
        if value is None:
            raise InvalidTypeError(f"{called} needs the input {role!r}")
    weight, grad = (as_store(inputs[role], f"{called}: {role}") for role in ("weight", "grad"))
    states = {role: own_store(value, f"{called}: {role}") for role, value in list(inputs.items())[2:]}
    target = None if out is None else own_store(out, f"{called}: out")
    if target is not None and (target.shape, target.dtype) != (weight.shape, weight.dtype):
        raise ShapeError(f"{called}: out is {target.shape} {target.dtype}, and weight {weight.shape} {weight.dtype}")
    new = weight if target is weight else own_store(wrap(weight).copy(), f"{called}: weight")
    stores = [new, grad, *states.values()]
    optimizer = _optimizer(kind, list(states), [store.stype for store in stores], attrs)
    settings = Store.zeros("dense", (4,), "float64")
    settings.buffers[0][:] = _settings(kind, attrs)
    named = {**named_inputs(optimizer, "weight", stores), update.SETTINGS: settings}

    def build(w: Node, g: Node, *others: Node) -> list[Node]:
        arrays = [w, *others[:-1]]
        _require_fit(optimizer, arrays, g)
        return update.update("weight", optimizer._rule("weight"), arrays, g, Storages())

    eager.evaluate(optimizer, build, list(named.values()), called, list(named))
    for store in (new, *states.values()):
        store.write()
    if target is not None and target is not new:
        assign(target, wrap(new), f"{called}: out")
    return wrap(new) if out is None else out


def _require_fit(optimizer: Optimizer, arrays: Sequence[Node], grad: Node) -> None:
    expected = [arrays[0].shape, *state_shapes(optimizer, arrays[0].shape)]  # type: ignore[arg-type]
    for name, x, shape in zip(("grad", *optimizer.states), (grad, *arrays[1:]), expected, strict=True):
        if not dims.same_shape(x.shape, shape):
            raise ShapeError(f"{name} has shape {dims.concrete(x.shape)}, and has to have {dims.concrete(shape)}")


def in_graph(kind: str, states: Sequence[str], inputs: Sequence[Node], attrs: Mapping[str, Any]) -> Node:
    weight, grad, *others = inputs
    storages = Storages()
    if any(x.dtype not in expr.FLOATS or storages[x].stype == "csr" for x in (weight, *others)):
        raise InvalidTypeError("the weight and its states have to be dense or row_sparse arrays of floats")
    optimizer = _optimizer(kind, states, [storages[x].stype for x in inputs], attrs)
    _require_fit(optimizer, [weight, *others], grad)
    rule = replace(optimizer._rule("weight"), fixed=_settings(kind, attrs))
    if storages[grad].stype == "csr":  # by which the update is not lazy, so that whole rows give the same result
        grad = core.cast_storage(grad, "row_sparse")
    first, *rest = update.update("weight", rule, [weight, *others], grad, storages)
    for effect in rest:
        mode.update_state(*effect.inputs)
    _, new, *pattern = first.inputs
    return core.stop_gradient(_with_rows(weight, new, *pattern) if pattern else new)


def _with_rows(weight: Node, rows: Node, pattern: Node) -> Node:
    """`weight`, with `rows` in the places that `pattern` stores."""
    ids = core.at_stored(core.iota(weight.shape[0]), pattern, rows.shape[:1])
    placed = Node("segment_sum", (rows, ids), weight.shape, rows.dtype)  # a pattern's own ids need no check
    return core.elementwise(
        lambda new, old, stored: expr.select(expr.not_equal(stored, 0), new, old), placed, weight, core.stored(placed)
    )
