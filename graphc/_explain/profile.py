"""Times a compiled function's kernels, wave by wave and one by one, and leaves its arrays as they were."""

from __future__ import annotations

import itertools
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from graphc._engine.compiled import Compiled
from graphc._engine.keyed import Transaction
from graphc._explain import text
from graphc._explain.describe import kernel_records
from graphc._explain.tables import Table, counted
from graphc._explain.undo import Undo
from graphc._running.report import VERSION, readable
from graphc._running.runner import Runner
from graphc.runtime.driver.machine import Machine
from graphc.runtime.ir.expr import Buffer
from graphc.runtime.memory.store import Store
from graphc.runtime.process.signals import uninterrupted

_RUNS = 5


@dataclass(frozen=True)
class Timing:
    """A kernel's median time when it runs alone, and the bytes that it read and wrote for these inputs."""

    index: int
    phase: str
    kind: str
    nodes: tuple[str, ...]
    nbytes: int
    seconds: float
    wave: int = 0


@dataclass(frozen=True)
class WaveTiming:
    """The median time of the kernels that run side by side, given by their `index`."""

    index: int
    kernels: tuple[int, ...]
    seconds: float


@dataclass(frozen=True, repr=False)
class Profile(Sequence[Timing]):
    """The kernels in the order in which they start. `seconds` adds up the waves, and `nbytes` the kernels."""

    kernels: tuple[Timing, ...]
    waves: tuple[WaveTiming, ...] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of version 1 has no waves, and timed each kernel alone."""
        alone = tuple(WaveTiming(n, (k.index,), k.seconds) for n, k in enumerate(state["kernels"]))
        vars(self).update({"waves": alone} | state)

    def __getitem__(self, index: Any) -> Any:
        return self.kernels[index]

    def __len__(self) -> int:
        return len(self.kernels)

    @property
    def seconds(self) -> float:
        """The time of all the waves together."""
        return sum(wave.seconds for wave in self.waves)

    @property
    def nbytes(self) -> int:
        """The bytes that all the kernels read and write."""
        return sum(k.nbytes for k in self.kernels)

    def _table(self) -> Table:
        total = self.seconds
        # A wave's time and share stand in the row of its first kernel.
        timed = {w.kernels[0]: (_microseconds(w.seconds), f"{w.seconds / (total or 1):.0%}") for w in self.waves}
        rows = [
            (str(k.index), str(k.wave), k.phase, k.kind, *timed.get(k.index, ("", "")), _microseconds(k.seconds),
             readable(k.nbytes), ", ".join(k.nodes))
            for k in self.kernels
        ]  # fmt: skip
        title = (
            f"{counted(len(self), 'kernel')} in {counted(len(self.waves), 'wave')}, {_microseconds(total)}, "
            f"{readable(self.nbytes)} moved"
        )
        title += ". The kernels of one wave run side by side, and share its time." * (len(self.waves) < len(self))
        return Table(title, ("#", "wave", "phase", "kind", "time", "share", "alone", "bytes moved", "nodes"), rows)

    def __str__(self) -> str:
        return text.aligned(self._table(), text.plain)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        table = self._table()
        return f"<p>{table.title}</p>{table.html()}"

    def to_json(self) -> str:
        """The profile as a JSON document, which carries its format's version."""
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1)


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us"


def _median_times(
    machine: Machine, undo: Undo, fed: Sequence[Buffer], groups: Sequence[tuple[int, ...]]
) -> dict[tuple[int, ...], float]:
    """Run the whole program several times, with one call for each group of neighbouring tasks."""
    times = defaultdict(list)
    for _ in range(_RUNS):
        undo.restore()
        machine.bind_all(fed, [machine.arrays[b] for b in fed])  # nothing that follows from a batch is kept
        for group in groups:
            start = time.perf_counter()
            machine.run(group[0], group[-1] + 1)
            times[group].append(time.perf_counter() - start)
    return {group: statistics.median(seconds) for group, seconds in times.items()}


def measure(function: Compiled, feed: Mapping[str, Store]) -> Profile:
    """The function's main program, on its stores with those of `feed` in their places."""
    with function.lock, Transaction(function.keyed, {}):
        return _measured(*function.rehearsal(feed), {*function.data, *feed})


def _measured(planned: Runner, phases: Sequence[str], data: set[str]) -> Profile:
    plan = planned.plan
    undo = Undo(plan.program, {buffer for parts in plan.inputs.values() for buffer in parts.buffers})
    runner = planned.with_program(undo.program)
    runner.load()
    machine, fed = (
        runner.machine,
        [b for name in data & plan.inputs.keys() for b in plan.inputs[name].buffers],
    )
    tasks = [k for phase in phases for k in range(*machine.spans[phase]) if machine.tasks[k] not in undo.added]
    writes = [(x, x.writes, x.saved and x.saved.writes) for x in (store.owner for store in runner.stores.values())]
    try:
        for phase in phases:  # this run checks the ids, finds the sizes, and notes what is overwritten
            runner.run(phase)
        by_task = kernel_records(plan, machine.value)
        # The machine has tasks of its own, which work out a routine's sizes. They run, and are not reported.
        records = {k: by_task[machine.tasks[k]] for k in tasks if machine.tasks[k] in by_task}
        groups = [
            tuple(wave_tasks)
            for _, wave_tasks in itertools.groupby(tasks, lambda k: records[k].wave if k in records else None)
        ]
        alone = _median_times(machine, undo, fed, [(k,) for k in tasks])
        together = _median_times(machine, undo, fed, groups) | alone
    finally:
        uninterrupted(undo.restore)
        for store, count, saved in writes:
            if store.writes != count:  # another thread may have kept a result under a count that will come again
                store.touch()
            store.writes = count
            if store.saved:
                store.saved.writes = saved
    return Profile(
        tuple(Timing(r.index, r.phase, r.kind, r.nodes, r.nbytes, alone[(k,)], r.wave) for k, r in records.items()),
        tuple(
            WaveTiming(records[group[0]].wave, tuple(records[k].index for k in group), together[group])
            for group in groups
            if group[0] in records
        ),
    )
