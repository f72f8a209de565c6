"""Runs a planned program on stores: it checks their shapes, points the machine at them, and words its faults."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Mapping, MutableMapping
from dataclasses import replace
from itertools import chain, compress
from operator import ne
from typing import Any

import numpy as np

from graphc._running.kept import Versions
from graphc.passes.ir import dims
from graphc.passes.ir.primitives import Check
from graphc.passes.lowering.lower import Parts
from graphc.passes.model.update import NOT_FINITE
from graphc.passes.pipeline import Plan
from graphc.runtime.driver.machine import Machine
from graphc.runtime.errors import GraphcError, IdError, InvalidValueError, NotFiniteError
from graphc.runtime.ir import expr
from graphc.runtime.ir.dtypes import EXACT_BELOW
from graphc.runtime.ir.expr import Expr
from graphc.runtime.ir.frame import OUT_OF_ROOM
from graphc.runtime.ir.loops import Program, Routine
from graphc.runtime.keyed.index import Header, KeyIndex
from graphc.runtime.memory.buffers import Allocator, allocate
from graphc.runtime.memory.store import Store
from graphc.runtime.routines.keys import find_slots

_numbers = itertools.count()


class Runner:
    """Use: `attach` the stores once, then `load` and `run` for each call. One thread at a time.

    The program itself allows for the deferred updates of the inputs in `behind`. Any others are applied before it runs.
    `counts_writes` is as for `Versions`.
    """

    def __init__(
        self, plan: Plan, memory: Allocator = allocate, behind: Collection[str] = (), counts_writes: bool = True
    ) -> None:
        self.plan, self._memory, self._behind, self._counts_writes = plan, memory, behind, counts_writes
        parts = [*self.plan.inputs.values(), *self.plan.results.values()]
        self._sizes = {n for shape in plan.shapes.values() for n in shape if isinstance(n, Expr) and n.op == "size"}
        counts = [p.count for p in self.plan.inputs.values() if isinstance(p.count, Expr)]
        self.machine = Machine(
            self.plan.program, [*(b for p in parts for b in p.buffers), *self._sizes, *counts], memory
        )
        names = {b: name for name, p in self.plan.inputs.items() for b in p.buffers}
        makes = {p.buffers[0]: key for key, p in self.plan.results.items()}
        self.reads: dict[str, set[str]] = {}
        self.updates: dict[str, set[str]] = {}  # the inputs that each phase writes
        self._makes: dict[str, list[tuple[Hashable, Parts]]] = {}
        for phase, waves in self.plan.program.phases.items():
            touched = [b for wave in waves for task in wave for b in (*task.reads, *task.writes)]
            self.reads[phase] = {names[b] for b in touched if b in names}
            if updates := {names[b] for wave in waves for task in wave for b in task.writes if b in names}:
                self.updates[phase] = updates
            written = (makes[b] for wave in waves for task in wave for b in task.writes if b in makes)
            self._makes[phase] = [(key, self.plan.results[key]) for key in dict.fromkeys(written)]
        self._counted = {
            phase: [(key, p.count) for key, p in made if p.layout != "dense"] for phase, made in self._makes.items()
        }
        self._lookups = [  # in keyed tables: the phase, the name of the index, and the number of keys
            (phase, names[task.reads[0]], task.sizes[0])
            for phase, waves in self.plan.program.phases.items()
            for task in chain.from_iterable(waves)
            if isinstance(task, Routine) and task.function is find_slots
        ]
        self._most_keys: dict[str, dict[KeyIndex, int]] = {}  # that a run of each phase looks up, at the planned sizes
        self._selected = {  # the results whose shapes are found while the program runs
            phase: [(key, p) for key, p in made if any(map(dims.found_sizes, p.shape))]
            for phase, made in self._makes.items()
        }
        self._versions = Versions(plan, self.machine, counts_writes) if plan.program.reused else None
        self.misfits: set[str] = set()  # inputs whose shapes disagree with the newer ones
        backward = {b for wave in plan.program.phases["backward"] for task in wave for b in task.reads}
        self._read_back = [key for key, parts in self._makes["forward"] if parts.buffers[0] in backward]
        # While the last forward pass is good for a backward pass: the write counts of those results. Else None.
        self._forward: list[int] | None = None
        self._values: dict[Expr, int] | None = None
        self._sized = {name for name, shape in plan.shapes.items() if any(isinstance(n, Expr) for n in shape)}
        self._shapes: dict[str, tuple[int, ...]] = {}  # of the inputs, when they were last looked at
        self._passes_guards = True
        self.number = next(_numbers)  # in the order in which runners are made
        self.is_resized = False  # an input's shape has changed since the caller last cleared this
        self.attach({}, {})

    def attach(self, stores: Mapping[str, Store], results: MutableMapping[Hashable, Store]) -> None:
        """Both are looked at anew in each call, so the caller may put other stores in, and take results out."""
        self.stores, self.results = stores, results
        self._names = [name for name in self.plan.shapes if name in stores]
        self._forget_stores()

    def _forget_stores(self) -> None:
        self._stamps = [0] * len(self._names)
        self._has_views, self._most_keys = False, {}
        self._updated: dict[str, list[Store]] = {}
        self._bound: dict[Hashable, tuple[np.ndarray, ...]] = {}  # the buffers of the results that have their room
        self._planned = False

    def release(self) -> None:
        """Hold on to no memory of its own until the next `load`."""
        self._forget_stores()
        self.machine.release(keep=self._sizes)

    def with_program(self, program: Program) -> Runner:
        """A runner of a variation of the program, on the same inputs and with results of its own."""
        other = Runner(replace(self.plan, program=program), allocate, self._behind, self._counts_writes)
        other.attach(self.stores, {})
        return other

    def set_count(self, count: Expr, value: int) -> None:
        """Set a size that no input's shape gives, and on which the program's memory depends."""
        if value != self.machine.value(count):  # a result's shape may hold it
            self._bound = {}
        if self.machine.set_count(count, value):
            self._planned = False

    def load(self) -> bool:
        """Point the machine at the inputs that have changed, and say whether this program serves them."""
        stores = self.stores
        stamps: list[Any] = [stores[name].stamp for name in self._names]
        if self._has_views:
            stamps = [(stores[name].stamp, stores[name].owner.stamp) for name in self._names]
        if stamps != self._stamps:
            changed, self._stamps = list(compress(self._names, map(ne, stamps, self._stamps))), [0] * len(stamps)
            if not self._reload(changed):
                return False
            self._stamps = stamps
        return self._passes_guards

    def _reload(self, changed: list[str]) -> bool:
        machine, inputs, resized = self.machine, self.plan.inputs, {}
        for name in changed:
            store = self.stores[name]
            if store.shape != self._shapes.get(name):
                resized[name] = store.shape
            if self._forward is not None and name in self.reads["forward"]:
                self._forward = None
            if (parts := inputs.get(name)) is None:
                continue
            if store.layout != parts.layout or store.dtype != parts.buffers[0].dtype:
                return False
            if (owner := store.base or store).missing or (owner.deferred and name not in self._behind):
                owner.read()
            self._has_views |= store.base is not None
            if self._updated and any(name in names for names in self.updates.values()):
                self._updated = {}
            machine.bind_all(parts.buffers, store.buffers)
            if type(parts.count) is Expr and machine.set_count(parts.count, store.count):
                self._planned = False
        if resized:
            self._shapes, self.is_resized = self._shapes | resized, True
            self.misfits = self.misfits - resized.keys()
            self.misfits |= {n for n, shape in resized.items() if n not in self._sized and shape != self.plan.shapes[n]}
            if not self._sized.isdisjoint(resized):
                self._passes_guards = self._solve()
        return True

    def _solve(self) -> bool:
        """Take each size from the input that changed last, among those that the forward pass reads if any."""
        shapes, forward, step = self.plan.shapes, self.reads["forward"], self.reads["step"]
        sized = [name for name in self._sized if name in self._shapes]
        values: dict[Expr, int] = {}
        for name in sorted(sized, key=lambda name: (name in forward or name in step, self.stores[name].stamp)):
            values.update((n, m) for n, m in zip(shapes[name], self._shapes[name], strict=False) if n in self._sizes)  # type: ignore[misc]
        if not all(expr.evaluate(guard, values.__getitem__) for guard in self.plan.guards):
            return False
        self.misfits = (self.misfits - self._sized) | {
            name
            for name in sized
            if tuple(expr.evaluate(n, values.__getitem__) for n in shapes[name]) != self._shapes[name]
        }
        if values != self._values:
            self._values, self._planned = values, False
            for size, value in values.items():
                self.machine.set_size(size, value, value)
        return True

    def serves(self, phase: str) -> bool:
        if not (fits := self.load()) or not self.misfits:
            return fits
        return self.misfits.isdisjoint(self.reads[phase] | (self.reads["forward"] if phase == "backward" else set()))

    def _prepare(self, key: Hashable, parts: Parts) -> None:
        """Give a result its shape and its room."""
        machine = self.machine
        shape = tuple(machine.capacity(n) if dims.found_sizes(n) else machine.value(n) for n in parts.shape)
        capacity = machine.capacity(parts.count)
        if (store := self.results.get(key)) is None:
            store = self.results[key] = Store.made(parts.layout, shape, parts.dtype, capacity, self._memory)
        else:
            if store.dtype != parts.dtype:  # it is made from an input that has followed its feed to another dtype
                store.adopt(Store.zeros(parts.layout, shape, parts.dtype, capacity))
            store.make_room(parts.layout, shape, capacity, self._memory)
            store.write()
        machine.bind_all(parts.buffers, store.buffers)
        self._bound[key] = store.buffers

    def _count_writes(self, phase: str, count: int) -> None:
        """A checkpoint of changes can go on from an earlier one only if the program notes which rows it changes."""
        if (updated := self._updated.get(phase)) is None:
            updated = self._updated[phase] = [self.stores[n].owner for n in self.updates[phase] if n in self.stores]
        for store in updated:
            store.writes += count
            if store.saved is not None and store.saved.marks.rows in updated:
                store.saved.writes += count

    def run(self, phase: str) -> None:
        """Run a phase that `serves` accepted. A backward pass first repeats a forward pass that has gone stale."""
        machine, results, versions = self.machine, self.results, self._versions
        while True:
            if not self._planned:
                machine.plan()
                self._planned, self._forward, self._bound, self._most_keys = True, None, {}, {}
            if self._lookups:
                self._make_room_for_keys(phase)
            if phase == "backward" and not self.has_forward():
                self.run("forward")
            for key, parts in self._makes[phase]:
                store = results.get(key)
                if store is None or store.buffers is not self._bound.get(key) or store.deferred or store.base:
                    self._prepare(key, parts)
                else:
                    store.writes += 1
            if phase in self.updates:
                self._count_writes(phase, 1)
            span = machine.spans[phase]
            if not (fault := versions.run(self.stores, *span) if versions else machine.run(*span)):
                break
            if phase in self.updates:
                self._count_writes(phase, -1)
            if fault != OUT_OF_ROOM:
                self._forward = None if phase == "forward" else self._forward
                raise _failed(machine, self.plan.checks[fault - 1])
            machine.grow()
            self._planned = False
        if phase in self.updates:  # again, as `Store.end_write` does
            self._count_writes(phase, 1)
        for key, parts in self._selected[phase]:
            results[key].shrink(tuple(map(machine.value, parts.shape)))
        if phase == "forward":
            self._forward = [results[key].writes for key in self._read_back]
        for key, count in self._counted[phase]:
            results[key].count = machine.value(count)
            results[key].touch()

    def _make_room_for_keys(self, phase: str) -> None:
        """A keyed table moves when it grows, here or for another caller. The caller holds the tables' locks."""
        if phase not in self._most_keys:
            most = self._most_keys[phase] = {}
            indexes = {name: store.index() for name, store in self.stores.items() if isinstance(store, Header)}
            for name, size in (lookup[1:] for lookup in self._lookups if lookup[0] == phase):
                most[indexes[name]] = most.get(indexes[name], 0) + self.machine.capacity(size) + 1
        for index, count in self._most_keys[phase].items():
            index.make_room(count)
        self.load()

    def forget_forward(self) -> None:
        """Have the next backward pass repeat the forward pass, since another program has run a later one."""
        self._forward = None

    def has_forward(self) -> bool:
        """It has not if the caller has changed a result that the backward pass reads, as in `out -= label`."""
        return self._planned and self._forward == [
            self.results[key].writes for key in self._read_back if key in self.results
        ]


def _failed(machine: Machine, check: Check) -> GraphcError:
    if check.advice == NOT_FINITE:
        return NotFiniteError(NOT_FINITE)
    marks = machine.view(check.target)
    position = tuple(int(k) for k in np.unravel_index(np.argmin(marks), marks.shape))
    value, length = machine.view(check.source)[position].item(), machine.value(check.length)
    if check.advice:
        problem = f"is {value:.17g}"
    elif isinstance(value, float) and not value.is_integer():
        problem = f"is {value}, which is not a whole number"
    elif (
        (exact := EXACT_BELOW.get(check.source.dtype))
        and abs(value) >= exact
        and (check.mode == "wrap" or length > exact)
    ):
        problem = f"is {int(value)}, where {check.source.dtype} cannot tell an id from its neighbour (use int64)"
    else:
        problem = f"is {int(value)}, outside the range [{-length if check.mode == 'python' else 0}, {length})"
    origin, at = check.origin, ", ".join(map(str, position))
    name = "the index" if check.name.startswith("<") else check.name
    where = f" at {origin.location}" if origin.location.line else ""
    message = f"{name}{f'[{at}]' if at else ''} {problem}, in {origin.name} ({origin.op}{where}). Nothing was updated."
    return InvalidValueError(f"{message} {check.advice}") if check.advice else IdError(message)
