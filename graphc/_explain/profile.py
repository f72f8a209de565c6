"""Times an executor's kernels one by one, and leaves the executor as it was."""

from __future__ import annotations

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from graphc._explain import text
from graphc._explain.describe import kernel_records
from graphc._explain.tables import Table, counted
from graphc._explain.undo import Undo
from graphc._feeding import Feeder
from graphc._programs import Programs, Variant
from graphc._report import VERSION, readable
from graphc._runner import Runner
from graphc._uninterrupted import uninterrupted
from graphc.executor import Executor
from graphc.passes.mode import SEED
from graphc.runtime.errors import InvalidValueError
from graphc.runtime.loops import Task
from graphc.runtime.store import Store

_RUNS = 5


@dataclass(frozen=True)
class Timing:
    """A kernel's median time, and the bytes that it read and wrote for these inputs."""

    index: int
    phase: str
    kind: str
    nodes: tuple[str, ...]
    nbytes: int
    seconds: float


@dataclass(frozen=True, repr=False)
class Profile(Sequence[Timing]):
    """The kernels in the order in which they run. `seconds` and `nbytes` are their sums."""

    kernels: tuple[Timing, ...]

    def __getitem__(self, index: Any) -> Any:
        return self.kernels[index]

    def __len__(self) -> int:
        return len(self.kernels)

    @property
    def seconds(self) -> float:
        return sum(k.seconds for k in self.kernels)

    @property
    def nbytes(self) -> int:
        return sum(k.nbytes for k in self.kernels)

    def _table(self) -> Table:
        total = self.seconds
        rows = [
            (str(k.index), k.phase, k.kind, f"{k.seconds * 1e6:.1f} us", f"{k.seconds / total if total else 0:.0%}",
             readable(k.nbytes), ", ".join(k.nodes))
            for k in self.kernels
        ]  # fmt: skip
        title = f"{counted(len(self), 'kernel')}, {total * 1e6:.1f} us, {readable(self.nbytes)} moved"
        return Table(title, ("#", "phase", "kind", "time", "share", "bytes moved", "nodes"), rows)

    def __str__(self) -> str:
        return text.aligned(self._table(), text.plain)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        table = self._table()
        return f"<p>{table.title}</p>{table.html()}"

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, "kernels": [asdict(k) for k in self.kernels]}, indent=1)


def _variant(exe: Executor) -> tuple[Variant, list[str]]:
    """What the executor is bound for, and its phases."""
    setup, training = exe._setup, exe._training
    if training is None and setup.wanted:
        return Variant("differentiate", True), ["forward", "states", "backward"]
    if training is None:
        return Variant("predict", False), ["forward"]
    exe._follow_optimizer(training)
    training.before_step()
    return Variant("step", True, (), exe._lagging()), ["step"]


def _planned(exe: Executor, feed: Mapping[str, Any]) -> tuple[Runner, list[str]]:
    """A runner on the executor's weights, with arrays of its own for what is fed, the seed and the results."""
    setup, inputs = exe._setup, dict(exe._inputs)
    for name in {*feed, SEED} & inputs.keys():
        inputs[name] = Store.zeros(inputs[name].layout, inputs[name].shape, inputs[name].dtype)
    Feeder(setup, inputs).copy(feed)
    exe._restore_layouts()
    variant, phases = _variant(exe)
    programs = Programs(replace(setup, policy="ignore"), exe._programs.main, inputs, {}, exe._training)
    runner = programs.runner(variant, phases[-1], feed)
    for name in sorted(exe._feeder.absent - {*feed, *setup.wanted}):
        if feed and inputs[name].blank and any(name in runner.reads[phase] for phase in phases):
            raise InvalidValueError(f"missing input: {name!r} ({setup.specs[name].location}) has never been given")
    return runner, phases


def profile_executor(exe: Executor, feed: Mapping[str, Any]) -> Profile:
    planned, phases = _planned(exe, feed)
    plan = planned.plan
    undo = Undo(plan.program, {buffer for parts in plan.inputs.values() for buffer in parts.buffers})
    runner = Runner(replace(planned.traced, plan=replace(plan, program=undo.program)))
    runner.attach({name: store for name, store, _ in planned._inputs}, {}, planned._own)
    runner.load()
    machine = runner.machine
    times: dict[Task, list[float]] = defaultdict(list)
    try:
        for phase in phases:  # this run checks the ids, finds the sizes, and notes what is overwritten
            runner.run(phase)
        for _ in range(_RUNS):
            undo.restore()
            for k in (k for phase in phases for k in range(*machine.spans[phase])):
                if machine.tasks[k] not in undo.added:
                    start = time.perf_counter()
                    machine.run(k, k + 1)
                    times[machine.tasks[k]].append(time.perf_counter() - start)
    finally:
        uninterrupted(undo.restore)
    records = ((r, times[task]) for task, r in kernel_records(plan, machine.value).items() if task in times)
    return Profile(tuple(Timing(r.index, r.phase, r.kind, r.nodes, r.nbytes, statistics.median(t)) for r, t in records))
