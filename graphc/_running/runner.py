"""Runs a planned program on stores: it checks their shapes, points the machine at them, and words its faults."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, MutableMapping
from dataclasses import replace
from itertools import chain, compress
from operator import ne

import numpy as np

from graphc.passes.ir import dims
from graphc.passes.ir.primitives import Check
from graphc.passes.lowering.lower import Parts
from graphc.passes.pipeline import Plan
from graphc.runtime.driver.machine import Machine
from graphc.runtime.errors import GraphcError, IdError, InvalidValueError
from graphc.runtime.ir import expr
from graphc.runtime.ir.dtypes import EXACT_BELOW
from graphc.runtime.ir.expr import Expr
from graphc.runtime.ir.frame import OUT_OF_ROOM
from graphc.runtime.ir.loops import Program, Routine
from graphc.runtime.keyed.index import Header, KeyIndex
from graphc.runtime.memory.buffers import Allocator, allocate
from graphc.runtime.memory.store import Deferred, Store
from graphc.runtime.routines.keys import find_slots


class Runner:
    """Use: `attach` the stores once, then `load` and `run` for each call. One thread at a time."""

    def __init__(self, plan: Plan, memory: Allocator = allocate) -> None:
        self.plan, self._memory = plan, memory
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
        self.misfits: set[str] = set()  # inputs whose shapes disagree with the newer ones
        backward = {b for wave in plan.program.phases["backward"] for task in wave for b in task.reads}
        self._read_back = [key for key, parts in self._makes["forward"] if parts.buffers[0] in backward]
        # While the last forward pass is good for a backward pass: the write counts of those results. Else None.
        self._forward: list[int] | None = None
        self._values: dict[Expr, int] | None = None
        self._shapes: list[tuple[int, ...] | None] = []
        self.attach({}, {})

    def attach(
        self, inputs: Mapping[str, Store], results: MutableMapping[Hashable, Store], own: Collection[Deferred] = ()
    ) -> None:
        """The program itself allows for the deferred updates in `own`. Any others are applied before it runs."""
        self._inputs = [(name, inputs[name], self.plan.inputs.get(name)) for name in self.plan.shapes if name in inputs]
        if self._inputs and len(self._shapes) != len(self._inputs):  # else they stand, also through a `detach`
            self._shapes = [None] * len(self._inputs)
        self._watched = [store for _, store, _ in self._inputs]
        self._watched += [store.base for store in self._watched if store.base is not None]
        self._stamps = [0] * len(self._watched)
        self._updated: dict[str, list[Store]] = {}
        for phase in self.updates:
            self._updated[phase] = [inputs[name] for name in self.updates[phase] if name in inputs]
        self._results, self._own = results, own
        self._result_stamps: dict[str, list[int]] = {}
        self._most_keys = {}
        self._planned, self._fits = False, not self._watched

    def with_program(self, program: Program) -> Runner:
        """A runner of a variation of the program, on the same inputs and with results of its own."""
        other = Runner(replace(self.plan, program=program))
        other.attach({name: store for name, store, _ in self._inputs}, {}, self._own)
        return other

    def set_count(self, count: Expr, value: int) -> None:
        """Set a size that no input's shape gives, and on which the program's memory depends."""
        if value != self.machine.value(count):  # a result's shape may hold it
            self._result_stamps = {}
        if self.machine.set_count(count, value):
            self._planned = False

    def detach(self) -> None:
        """Hold on to no memory until the next `attach`."""
        self.attach({}, {})
        self.machine.release(keep=self._sizes)

    def load(self) -> bool:
        """Point the machine at the inputs that have changed, and say whether this program serves them."""
        stamps = [store.stamp for store in self._watched]
        if stamps != self._stamps:
            self._fits = self._reload(stamps)
            self._stamps = stamps if self._fits else [0] * len(stamps)
        return self._fits

    def _reload(self, stamps: list[int]) -> bool:
        machine, inputs = self.machine, self._inputs
        count = len(inputs)
        everything = count < len(stamps) and stamps[count:] != self._stamps[count:]
        for k in range(count) if everything else compress(range(count), map(ne, stamps, self._stamps)):
            name, store, parts = inputs[k]
            if store.shape != self._shapes[k]:
                self._shapes = [None] * count
                if not self._solve():
                    return False
                self._shapes = [store.shape for _, store, _ in inputs]
            if self._forward is not None and name in self.reads["forward"]:
                self._forward = None
            if parts is None:
                continue
            if store.layout != parts.layout or store.dtype != parts.buffers[0].dtype:
                return False
            if (owner := store.base or store).missing or (owner.deferred and owner.deferred not in self._own):
                owner.read()
            machine.bind_all(parts.buffers, store.buffers)
            if type(parts.count) is Expr and machine.set_count(parts.count, store.count):
                self._planned = False
        return True

    def _solve(self) -> bool:
        """Take each size from the input that changed last, among those that the forward pass reads if any."""
        first = self.reads["forward"] | self.reads["step"]
        values: dict[Expr, int] = {}
        for name, store, _ in sorted(self._inputs, key=lambda i: (i[0] in first, i[1].stamp)):
            values.update((n, m) for n, m in zip(self.plan.shapes[name], store.shape, strict=False) if n in self._sizes)  # type: ignore[misc]
        if not all(expr.evaluate(guard, values.__getitem__) for guard in self.plan.guards):
            return False
        self.misfits = {
            name
            for name, store, _ in self._inputs
            if tuple(expr.evaluate(n, values.__getitem__) for n in self.plan.shapes[name]) != store.shape
        }
        if values != self._values:
            self._values, self._planned = values, False
            for size, value in values.items():
                self.machine.set_size(size, value, value)
        return True

    def serves(self, phase: str) -> bool:
        if not self.load() or not self.misfits:
            return self._fits
        return self.misfits.isdisjoint(self.reads[phase] | (self.reads["forward"] if phase == "backward" else set()))

    def _prepare(self, phase: str) -> None:
        """Give the phase's results their shapes and their room."""
        machine = self.machine
        for key, parts in self._makes[phase]:
            shape = tuple(machine.capacity(n) if dims.found_sizes(n) else machine.value(n) for n in parts.shape)
            capacity = machine.capacity(parts.count)
            if key not in self._results:
                self._results[key] = Store.made(parts.layout, shape, parts.dtype, capacity, self._memory)
            store = self._results[key]
            if store.dtype != parts.dtype:  # it is made from an input that has followed its feed to another dtype
                store.adopt(Store.zeros(parts.layout, shape, parts.dtype, capacity))
            store.make_room(parts.layout, shape, capacity, self._memory)
            store.write()
            machine.bind_all(parts.buffers, store.buffers)
        self._result_stamps[phase] = self._stamps_of(phase)

    def _stamps_of(self, phase: str) -> list[int]:
        return [self._results[key].stamp for key, _ in self._makes[phase]]

    def run(self, phase: str) -> None:
        """Run a phase that `serves` accepted. A backward pass first repeats a forward pass that has gone stale."""
        machine = self.machine
        if phase in self._updated:
            for store in (updated := self._updated[phase]):
                if (saved := (store.base or store).saved) is not None and saved.marks.rows not in updated:
                    saved.periods.clear()  # this program does not note which rows it changes
        while True:
            if not self._planned:
                machine.plan()
                self._planned, self._forward, self._result_stamps, self._most_keys = True, None, {}, {}
            if self._lookups:
                self._make_room_for_keys(phase)
            if phase == "backward" and not self._forward_is_valid():
                self.run("forward")
            if not self._is_prepared(phase):
                self._prepare(phase)
            fault = machine.run(*machine.spans[phase])
            if fault != OUT_OF_ROOM:
                break
            machine.grow()
            self._planned = False
        if phase == "forward":
            self._forward = None if fault else [self._results[key].writes for key in self._read_back]
        if fault:
            raise _failed(machine, self.plan.checks[fault - 1])
        for key, parts in self._selected[phase]:
            self._results[key].shrink(tuple(map(machine.value, parts.shape)))
        if (counted := self._counted[phase]) or self._selected[phase]:
            for key, count in counted:
                self._results[key].count = machine.value(count)
                self._results[key].touch()
            self._result_stamps[phase] = self._stamps_of(phase)

    def _make_room_for_keys(self, phase: str) -> None:
        """A keyed table moves when it grows, here or for another caller. The caller holds the tables' locks."""
        if phase not in self._most_keys:
            most = self._most_keys[phase] = {}
            indexes = {name: store.index() for name, store, _ in self._inputs if isinstance(store, Header)}
            for name, size in (lookup[1:] for lookup in self._lookups if lookup[0] == phase):
                most[indexes[name]] = most.get(indexes[name], 0) + self.machine.capacity(size) + 1
        for index, count in self._most_keys[phase].items():
            index.make_room(count)
        self.load()

    def forget_forward(self) -> None:
        """Have the next backward pass repeat the forward pass, since another program has run a later one."""
        self._forward = None

    def _forward_is_valid(self) -> bool:
        """It is not if the caller has changed a result that the backward pass reads, as in `out -= label`."""
        return self._is_prepared("forward") and self._forward == [self._results[key].writes for key in self._read_back]

    def _is_prepared(self, phase: str) -> bool:
        return phase in self._result_stamps and self._result_stamps[phase] == self._stamps_of(phase)


def _failed(machine: Machine, check: Check) -> GraphcError:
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
