"""Updates from gradients that the caller has: the arrays are checked, and handed to a compiled function."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from graphc._engine.arguments import Arguments
from graphc._engine.compiled import Compiled
from graphc._engine.training import Weight, listed
from graphc._running.overlap import overlapping
from graphc.ndarray._convert import as_store
from graphc.passes.model import update
from graphc.passes.model.assembly import grad_name
from graphc.passes.model.inputs import Spec
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.ir.expr import FLOATS
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.buffers import memory_limit, use_huge_pages
from graphc.runtime.memory.store import Store

if TYPE_CHECKING:
    from graphc.optimizer._base import Optimizer

Call: TypeAlias = "tuple[Optimizer, Hashable, Any, Any, Any]"  # with a parameter's index, weight, gradient and state


def own_store(array: Any, role: str) -> Store:
    store = getattr(array, "_store", None)
    if store is None or store.layout == "csr" or store.dtype not in FLOATS or not store.shape:
        what = type(array).__name__ if store is None else f"a {store.stype} {store.dtype} array of shape {store.shape}"
        raise InvalidTypeError(
            f"{role} is {what}; it is updated in place, so has to be a dense or row_sparse float NDArray"
        )
    return store


def state_shapes(optimizer: Optimizer, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [(shape[0], 1) if name in optimizer.row_states else shape for name in optimizer.states]


def new_states(optimizer: Optimizer, weight: Any) -> list[Store]:
    store = own_store(weight, "the weight")
    if isinstance(store, KeyedStore):
        return [store.companion(shape[1]) for shape in state_shapes(optimizer, store.shape)]
    layout = "dense" if store.layout == "dense" else "table"
    states = [Store.zeros(layout, shape, store.dtype) for shape in state_shapes(optimizer, store.shape)]
    # A state comes to hold the rows that its weight does. Where those are few, small pages keep it small.
    if states and layout == "table" and store.is_full() and 4 * store.buffers[0].nbytes < memory_limit():
        for state in states:
            use_huge_pages(state.buffers[0])
    return states


def named_inputs(optimizer: Optimizer, name: str, stores: Sequence[Store]) -> dict[str, Store]:
    """The weight, the gradient and the states, checked against each other and made ready to be updated."""
    weight, grad, *states = stores
    if grad.shape != weight.shape:
        raise ShapeError(f"the gradient of {name} has shape {grad.shape}, and its weight {weight.shape}")
    expected = [(shape, weight.dtype) for shape in state_shapes(optimizer, weight.shape)]
    if (found := [(s.shape, s.dtype) for s in states]) != expected:
        raise ShapeError(f"the state of {name} is {found}, and has to be {expected}, as create_state makes it")
    for store in (weight, *states):
        store.make_table()
    names = (name, f"grad({name})", *(update.state_name(name, s) for s in optimizer.states))
    inputs = dict(zip(names, stores, strict=True))
    for first, second in overlapping(inputs):
        raise InvalidValueError(f"{first} and {second} share memory, and one of them is updated")
    return inputs


def apply(functions: dict[Hashable, Compiled], calls: Sequence[Call]) -> None:
    """Take one step for those parameters, in one program. `functions` keeps it, and its optimizers count the step."""
    grads = [as_store(grad, "the gradient") for _, _, _, grad, _ in calls]
    key = *[call[1] for call in calls], *[grad.stype for grad in grads]
    function = functions.get(key)
    if function is None or function.training is None or not all(map(_holds, function.training.weights.values(), calls)):
        function = functions[key] = _function(function, calls, grads)
    assert function.training is not None
    weights = function.training.weights
    with function.lock:
        for (name, weight), grad in zip(weights.items(), grads, strict=True):
            weight.steps = weight.optimizer._counts.get(weight.key, weight.optimizer.begin_num_update)
            if grad is not function.stores.get(grad_name(name)) or grad.shape != weight.arrays[0].shape:
                _require_apart(name, weight.arrays, grad)
        function.update(dict(zip(weights, grads, strict=True)))
        for weight in weights.values():
            weight.optimizer._counts[weight.key] = weight.steps


def _holds(weight: Weight, call: Call) -> bool:
    optimizer, _, array, _, state = call
    return weight.optimizer is optimizer and weight.arrays == tuple(
        [getattr(x, "_store", None) for x in (array, *listed(state))]
    )


def _function(before: Compiled | None, calls: Sequence[Call], grads: Sequence[Store]) -> Compiled:
    """The one from `before`, whose programs serve other arrays of the same kinds, or else a new one."""
    weights: dict[str, Weight] = {}
    for (optimizer, index, array, _, state), grad in zip(calls, grads, strict=True):
        name = str(optimizer.idx2name.get(index, index if isinstance(index, str) else f"parameter {index}"))
        store, states = own_store(array, "the weight"), [own_store(x, "the state") for x in listed(state)]
        if not isinstance(store, KeyedStore):
            named_inputs(optimizer, name, [store, grad, *states])
        elif not all(isinstance(x, KeyedStore) and x.index is store.index for x in states):
            raise InvalidValueError(
                "the state of a keyed table has to be the one that create_state made for that table"
            )
        weights[name] = Weight(optimizer, index, by_rule=True).hold(store, states)
    function = (
        before if before and before.specs == specs_of(weights) else Compiled(Arguments(()), specs_of(weights), {})
    )
    function.train(weights)
    return function


def specs_of(weights: Mapping[str, Weight]) -> dict[str, Spec]:
    stores = ((name, weight.arrays[0]) for name, weight in weights.items())
    return {name: Spec(s.shape, s.dtype, s.layout, keyed=isinstance(s, KeyedStore)) for name, s in stores}


def _require_apart(name: str, arrays: Sequence[Store], grad: Store) -> None:
    if isinstance(arrays[0], KeyedStore):
        return
    if grad.shape != arrays[0].shape:
        raise ShapeError(f"the gradient of {name} has shape {grad.shape}, and its weight {arrays[0].shape}")
    if any(store is grad or np.may_share_memory(store.buffers[0], grad.buffers[0]) for store in arrays):
        raise InvalidValueError(f"grad({name}) and {name} or its state share memory, and one of them is updated")


REFUSAL = (
    "clip_global_norm needs all the gradients at once, and this call has one. Give the updater lists, as in "
    "updater(keys, grads, weights), or call graphc.clip_global_norm(grads, max_norm) before updating."
)
