"""Runs one operation on arrays at once, as compiled code in which every dimension may vary."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphc._running import policies, seeds
from graphc._running.replay import Replay, can_replay
from graphc._running.runner import Runner
from graphc.passes.ir import core, mode
from graphc.passes.ir.fallback import Fallback
from graphc.passes.ir.graph import Call
from graphc.passes.ir.nodes import Node, Origin, working_for
from graphc.passes.model import assembly, expand
from graphc.passes.model.inputs import Spec
from graphc.passes.model.roots import Roots
from graphc.passes.operators.record import Operator
from graphc.passes.pipeline import plan
from graphc.runtime.errors import UNKNOWN, InvalidValueError, ShapeError, user_location
from graphc.runtime.memory.buffers import recycled
from graphc.runtime.memory.store import Store

_ANYWHERE = UNKNOWN  # a program serves every line that asks for the same operation


@dataclass
class _Seen:
    """What is known of an operation at exact sizes. Sizes that come only once are not worth a replay."""

    ran: bool = False
    replay: Replay | None = None
    fallbacks: Sequence[Fallback] = ()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.runners: Callable[[Hashable], list[Runner]] = functools.lru_cache(maxsize=1024)(lambda key: [])
        self.seen: Callable[[Hashable], _Seen] = functools.lru_cache(maxsize=1024)(lambda key: _Seen())


_thread = _PerThread()


def _units(inputs: Sequence[Store]) -> list[tuple[bool, ...]]:
    """Which operands are broadcast, where that decides the storage of the result."""
    if len(inputs) < 2 or all(s.layout == "dense" for s in inputs):
        return []
    rank = max(len(s.shape) for s in inputs)
    axes = zip(*((1,) * (rank - len(s.shape)) + s.shape for s in inputs), strict=True)
    return [tuple(n == 1 != max(lengths) for n in lengths) for lengths in axes]


def _compile(build: Callable[..., Node | Sequence[Node]], inputs: Mapping[str, Store], name: str) -> Runner:
    def roots(variables: dict[str, Node]) -> Roots:
        with working_for(Origin(name, name, _ANYWHERE)), mode.expanding(False) as run:
            made = build(*variables.values())
        nodes = [made] if isinstance(made, Node) else made
        results = dict(enumerate(("step", node) for node in nodes if node.op != "assign"))
        return Roots(dict(results.items()), [("step", node) for node in (*nodes, *run.updates) if node.op == "assign"])

    specs = {key: Spec(s.shape, s.dtype, s.layout, flexible=len(s.shape)) for key, s in inputs.items()}
    return Runner(plan(specs, roots), recycled)


def _serves(runner: Runner, stores: dict[str, Store], results: dict[Hashable, Store]) -> bool:
    """If it does, it is loaded with the stores, and with a fresh seed if it needs one."""
    if mode.SEED in runner.plan.inputs and mode.SEED not in stores:
        stores[mode.SEED] = Store("dense", (1,), [np.array([seeds.next_seed()], "int64")])
    runner.attach(stores, results)
    fits = False
    try:
        fits = runner.load() and not runner.misfits
    finally:
        if not fits:
            _detach(runner)
    return fits


def _detach(runner: Runner) -> None:
    runner.attach({}, {})
    runner.release()


def _sized_fallbacks(runner: Runner) -> list[Fallback]:
    return [replace(f, shape=tuple(map(runner.machine.value, f.dims))) for f in runner.plan.fallbacks]


def _enforce_policy(fallbacks: Sequence[Fallback]) -> None:
    """The planned fallbacks, with this call's line."""
    here = user_location()
    policies.enforce([replace(f, origin=replace(f.origin, location=here)) for f in fallbacks], policies.policy())


def evaluate(
    key: Hashable,
    build: Callable[..., Node | Sequence[Node]],
    inputs: Sequence[Store],
    name: str,
    input_names: Sequence[str] | None = None,
) -> list[Store]:
    """The values of `build(*nodes)`, in fresh stores; its assignments are carried out. `key` stands for `build`."""
    seen = _thread.seen((key, *[(s.layout, s.dtype, s.shape, s.count) for s in inputs]))
    if seen.fallbacks:
        _enforce_policy(seen.fallbacks)
    if seen.replay and (replayed := seen.replay.run(inputs)) is not None:
        return replayed
    names = input_names or ["the array" if len(inputs) == 1 else f"operand {k}" for k in range(len(inputs))]
    given = dict(zip(names, inputs, strict=True))
    key = (key, *((s.layout, s.dtype, len(s.shape)) for s in inputs), *_units(inputs))
    results: dict[Hashable, Store] = {}
    runners, stores = _thread.runners(key), dict(given)
    if (runner := next((runner for runner in runners if _serves(runner, stores, results)), None)) is None:
        runners.append(runner := _compile(build, given, name))
        fits = _serves(runner, stores, results)
        assert fits, "a program does not serve the shapes that it was made for"
    try:
        if runner.plan.fallbacks and not seen.fallbacks:
            seen.fallbacks = _sized_fallbacks(runner)
            _enforce_policy(seen.fallbacks)
        runner.run("step")
        if seen.ran and can_replay(runner):
            seen.replay = Replay(runner, given)
        seen.ran = True
        return [results[k] for k in runner.plan.results]
    finally:
        _detach(runner)


def _hashable(value: Any) -> tuple[Any, ...]:
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    return type(value), repr(value) if isinstance(value, float) else value


def compact(store: Store) -> Store:
    """A copy of the stored rows of a table that is mostly empty, since a program would visit its full height.

    Any other store is returned as it is.
    """
    if store.layout != "table":
        return store
    marks = store.read()[1]
    if 2 * np.count_nonzero(marks) > len(marks):
        return store
    values, indices = store.stored_rows()
    rows = Store.made("rows", store.shape, store.dtype, len(indices), recycled)
    rows.buffers[0][...], rows.buffers[1][...], rows.count = values, indices, len(indices)
    return rows


def _works_in_place(operator: Operator, inputs: Sequence[Store]) -> bool:
    """Whether the operator updates its inputs, or reads only the rows that ids or a csr matrix name."""
    through_csr = operator.multiplies and inputs[0].layout == "csr"
    return bool(operator.ids or operator.auxiliary) or through_csr


def invoke(
    operator: Operator, inputs: Sequence[Store], input_names: Sequence[str], attrs: Mapping[str, Any]
) -> list[Store]:
    def build(*nodes: Node) -> list[Node]:
        return expand.call(Call(operator.name, user_location(), operator, (), tuple(input_names), attrs), nodes)

    if not _works_in_place(operator, inputs):
        inputs = [compact(store) for store in inputs]
    names = input_names if len(set(input_names)) == len(inputs) else None
    key = operator, tuple(input_names), *attrs, *map(_hashable, attrs.values())
    return evaluate(key, build, inputs, operator.name, names)


def add_into(target: Store, addend: Store, scale: float = 1.0) -> None:
    """`target += scale * addend` in place, at the cost of what the sparse addend stores."""
    if target.shape != addend.shape:
        raise ShapeError(f"cannot add shape {addend.shape} into shape {target.shape}")
    if target.layout == "csr":
        raise InvalidValueError("a csr array cannot gain values in place")
    if addend is target:
        addend = evaluate("copy", lambda x: x, [addend], "copy")[0]
    target.make_table()
    target.write()
    kind = "rows" if addend.layout == "table" else addend.layout

    def build(x: Node, y: Node) -> Node:
        core.broadcast(y, x.shape)  # the shapes are one
        return assembly.added(x, core.elementwise(lambda v: v * scale, y), kind)

    evaluate(("add_into", scale), build, [target, addend], "add")
    if target.layout == "table":
        target.touch()
