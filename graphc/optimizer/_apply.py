"""One parameter's update as a program of its own, for `Optimizer.update`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphc._running import policies
from graphc._running.cache import RunnerCache
from graphc._running.overlap import overlapping
from graphc._running.runner import Runner
from graphc.ndarray._convert import as_store
from graphc.passes.model import update
from graphc.passes.model.assembly import Request
from graphc.passes.model.inputs import Spec
from graphc.passes.pipeline import plan_update
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, user_location
from graphc.runtime.ir.expr import FLOATS
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.buffers import memory_limit, use_huge_pages
from graphc.runtime.memory.store import Store
from graphc.runtime.process.forking import new_lock

if TYPE_CHECKING:
    from graphc.optimizer._base import Optimizer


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


def _by_slot(table: KeyedStore, grad: Store, states: Sequence[Store]) -> list[Store]:
    own = [s.by_slot for s in states if isinstance(s, KeyedStore) and s.index is table.index]
    if len(own) < len(states):
        raise InvalidValueError("the state of a keyed table has to be the one that create_state made for that table")
    return [table.by_slot, table.for_update(grad), *own]


class Applier:
    """Updates one parameter. Its optimizer holds it, so it does not hold the optimizer, which would be a cycle."""

    def __init__(self, index: Hashable) -> None:
        self.index = index
        self.settings = Store.zeros("dense", (4,), "float64")
        self.words = self.settings.buffers[0].data
        self.lock = new_lock()
        self.signature: tuple = ()  # the optimizer's, when the programs in `cache` were planned
        self.cache = RunnerCache[Runner]()
        self.attached: tuple = ()

    def apply(self, optimizer: Optimizer, weight: Any, grad: Any, state: Any, step: int) -> None:
        states = () if state is None else state if isinstance(state, tuple | list) else (state,)
        stores = [
            own_store(weight, "the weight"),
            as_store(grad, "the gradient"),
            *(own_store(s, "the state") for s in states),
        ]
        if isinstance(table := stores[0], KeyedStore):
            with table.index.lock:
                self._apply(optimizer, _by_slot(table, stores[1], stores[2:]), step, lazy=True)
        else:
            self._apply(optimizer, stores, step)

    def _apply(self, optimizer: Optimizer, stores: Sequence[Store], step: int, **forced: Any) -> None:
        with self.lock:
            key = (optimizer._signature(), *stores)
            if key != self.attached or not self.runner.serves("step"):
                self.attached = ()
                self._attach(optimizer, stores, forced)
                self.attached = key
            elif self.runner.plan.fallbacks and policies.policy() == "error":
                policies.enforce(self.runner.plan.fallbacks, "error")
            optimizer._write_settings(self.words, step)
            self.runner.run("step")
        for store in (stores[0], *stores[2:]):
            store.owner.writes += 1
        optimizer._took_step(step)

    def _attach(self, optimizer: Optimizer, stores: Sequence[Store], forced: dict[str, Any]) -> None:
        name = str(optimizer.idx2name.get(self.index, f"parameter {self.index}"))
        if optimizer.clip_global_norm is not None:
            raise InvalidValueError(REFUSAL)
        inputs = named_inputs(optimizer, name, stores)

        def make() -> Runner:
            specs = {n: Spec(s.shape, s.dtype, s.layout, location=user_location()) for n, s in inputs.items()}
            plan = plan_update(Request(rules={name: replace(optimizer._rule(self.index), **forced)}), specs)
            policies.enforce(plan.fallbacks, policies.policy())
            return Runner(plan)

        if self.signature != (signature := optimizer._signature()):
            self.signature, self.cache = signature, RunnerCache[Runner]()
        key = (name, *((s.layout, s.shape, s.dtype) for s in stores))
        self.runner: Runner = self.cache.attached(key, {**inputs, update.SETTINGS: self.settings}, {}, make)


REFUSAL = (
    "clip_global_norm needs all the gradients at once, and an updater sees one at a time. Use "
    "simple_bind(optimizer=...), or call graphc.clip_global_norm(grads, max_norm) before updating."
)
