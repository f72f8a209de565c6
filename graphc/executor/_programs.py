"""An executor's programs, one for each way of calling it, each planned and compiled when it is first needed."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc._running import policies
from graphc._running.cache import RunnerCache
from graphc._running.report import FallbackReport
from graphc._running.runner import Runner
from graphc.executor._setup import Setup
from graphc.executor._training import Training
from graphc.passes.ir.fallback import Fallback
from graphc.passes.model.assembly import Request, grad_name
from graphc.passes.model.expand import Expander
from graphc.passes.model.inputs import Spec
from graphc.passes.pipeline import ModelPlan
from graphc.passes.schedule.scans import Scan
from graphc.runtime.errors import ShapeError
from graphc.runtime.keyed.store import by_slot
from graphc.runtime.memory.store import STYPE_OF_LAYOUT, Store


class Variant(NamedTuple):
    kind: str  # "predict", "differentiate" or "step"
    training: bool
    heads: tuple[str | None, ...] = ()
    lagging: frozenset[str] = frozenset()
    marked: frozenset[str] = frozenset()


def _identity(f: Fallback) -> tuple:
    return f.origin, f.value, f.remedy


class Programs:
    def __init__(
        self,
        setup: Setup,
        main: ModelPlan,
        inputs: dict[str, Store],
        results: dict[Hashable, Store],
        training: Training | None,
    ) -> None:
        self.setup, self.inputs, self.results, self.training = setup, inputs, results, training
        self.restart(main)

    def restart(self, main: ModelPlan) -> None:
        """`main` is planned already, and its fallbacks have been through the policy."""
        self.main, self.fallbacks = main, {_identity(f): f for f in main.fallbacks}
        self.scans = {(s.origin.location, s.table): s for s in main.scans}
        self.cache = RunnerCache[Runner]()
        self.latest: dict[Variant, Runner] = {}  # the runner that served last, which is tried before the cache

    def report(self) -> FallbackReport:
        return FallbackReport(self.fallbacks.values(), self.scans.values())

    def runner(self, variant: Variant, phase: str, fed: Collection[str] = ()) -> Runner:
        """A runner that serves the phase at the present shapes. If there can be none, the error says why."""
        runner = self.latest.get(variant)
        if runner is not None and runner.serves(phase) and (not runner.misfits or self._fits(runner, fed)):
            return runner
        return self._find(variant, phase, fed)

    def _find(self, variant: Variant, phase: str, fed: Collection[str]) -> Runner:
        def serves(runner: Runner) -> bool:
            return runner.serves(phase) and self._fits(runner, fed)

        new = (self._start(variant, plan) for plan in self._candidates(variant, phase, fed))
        if (runner := self.cache.find(variant, serves, new)) is not None:
            self.latest[variant] = runner
            return runner
        shapes = ", ".join(f"{name} {self.inputs[name].shape}" for name in self.setup.arguments.names)
        raise ShapeError(f"the shapes of the inputs do not fit together: {shapes}")

    def _fits(self, runner: Runner, fed: Collection[str]) -> bool:
        return runner.misfits.isdisjoint(self._given(runner, fed))

    def _given(self, runner: Runner, fed: Collection[str]) -> set[str]:
        """The inputs whose shapes count though the phase may not read them: those fed, and those that lend one."""
        arguments = self.setup.arguments
        return {*fed, *(set(arguments.names) - runner.plan.inputs.keys() - arguments.labels - arguments.ids)}

    def _candidates(self, variant: Variant, phase: str, fed: Collection[str]) -> Iterator[ModelPlan]:
        request = self._request(variant)
        if not self.cache.runners(variant):
            yield self.main if request == self.main.request else self.setup.plan(self._as_promised(request))
        # The batch size may be written into the graph, or an input may be of the wrong size, which tracing reports.
        first = self.cache.runners(variant)[0]
        needed = {*self._given(first, fed), *first.reads[phase], *first.reads["forward"]}
        yield self.setup.plan(self._as_promised(request), self._present_specs(needed))

    def _as_promised(self, request: Request) -> Request:
        """Prediction, a sparse head or other shapes could give other storage types than those settled at bind."""
        wanted = {name: w._replace(stype=self.inputs[grad_name(name)].stype) for name, w in request.wanted.items()}
        results = self.main.results
        outputs = tuple(STYPE_OF_LAYOUT[results["output", k].layout] for k in range(len(request.outputs)))
        return replace(request, wanted=wanted, output_stypes=outputs)

    def _present_specs(self, needed: set[str]) -> dict[str, Spec]:
        """An input that this call does not read, such as a label, gets the shape that the others imply."""
        specs = self.setup.specs
        shapes = {name: self.inputs[name].shape for name, spec in specs.items() if name in needed or not spec.flexible}
        given = Expander(self.setup.arguments.outputs, shapes=shapes, exact=False)
        implied = {name: node.shape for name, node in given.expand(False).variables.items()}
        return {
            name: spec._replace(
                shape=implied.get(name, self.inputs[name].shape),  # type: ignore[arg-type]
                dtype=self.inputs[name].dtype if spec.follows_feed else spec.dtype,
            )
            for name, spec in specs.items()
        }

    def _request(self, variant: Variant) -> Request:
        setup, (kind, training, heads, lagging, marked) = self.setup, variant
        if kind == "step":
            return setup.step_request(lagging=lagging, exported=self.main.request.lagging - lagging, marked=marked)
        wanted, rules = setup.wanted if kind == "differentiate" else {}, setup.rules() if lagging else {}
        return Request(setup.arguments.outputs, training, wanted, heads, rules=rules, lagging=lagging)

    def admit(self, fallbacks: Sequence[Fallback], scans: Sequence[Scan] = ()) -> None:
        """Apply the binding's policies to what another program adds to the report."""
        new = {key: f for f in fallbacks if (key := _identity(f)) not in self.fallbacks}
        policies.enforce(list(new.values()), self.setup.policy)
        policies.enforce_scans(scans, self.setup.table_scans)
        self.fallbacks |= new
        self.scans = {(s.origin.location, s.table): s for s in scans} | self.scans

    def _start(self, variant: Variant, plan: ModelPlan) -> Runner:
        self.admit(plan.fallbacks, plan.scans)
        runner = Runner(plan)
        training = self.training
        own = [training.lags[name] for name in variant.lagging] if training else []
        stores = self.inputs | plan.constants | (training.stores if training else {})
        runner.attach(by_slot(stores), self.results, own)
        return runner
