"""A compiled function's programs: one for each way of calling it, planned when it is first needed, and their report."""

from __future__ import annotations

import copy
import itertools
import weakref
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from graphc._engine import unmasked
from graphc._engine.arguments import Arguments
from graphc._engine.lag import Lag
from graphc._engine.padding import refuse_hidden_padding, skipping_padding
from graphc._engine.training import Training, Weight
from graphc._running import policies
from graphc._running.report import FallbackReport
from graphc._running.runner import Runner
from graphc.passes.ir import dims
from graphc.passes.ir.fallback import Fallback
from graphc.passes.ir.mode import SEED
from graphc.passes.model import update
from graphc.passes.model.assembly import Request, Wanted, grad_name
from graphc.passes.model.expand import Expander
from graphc.passes.model.inputs import Spec
from graphc.passes.model.probes import ANSWER
from graphc.passes.model.update import Rule
from graphc.passes.pipeline import ModelPlan, plan_model, plan_update
from graphc.passes.schedule.scans import Scan
from graphc.runtime.errors import IdError, InvalidValueError, ShapeError, user_location
from graphc.runtime.ir.expr import Shape
from graphc.runtime.keyed.store import KeyedStore, by_slot
from graphc.runtime.memory.buffers import Allocator, allocate
from graphc.runtime.memory.changes import RowMarks
from graphc.runtime.memory.store import Store
from graphc.runtime.process.forking import new_lock

Stores: TypeAlias = Mapping[str, Store]
K = TypeVar("K")
V = TypeVar("V")

_KEPT = 64  # variants, and programs for each: the oldest makes way


class Variant(NamedTuple):
    """A way of calling the function. Its programs differ only in the shapes that they serve."""

    kind: str  # "predict", "differentiate", "step" or "update"
    training: bool = True
    heads: tuple[str | None, ...] = ()
    lagging: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()  # of those, where the program only reads them
    marked: tuple[str, ...] = ()
    finite: bool = False
    fact: str = ""  # about the batch, as a probe has found it


def remember(cache: dict[K, V], key: K, value: V, most: int = _KEPT) -> V:
    """Add to a cache, in which the oldest entry makes way."""
    if len(cache) >= most:
        cache.pop(list(cache)[0], None)  # other threads may share it
    return cache.setdefault(key, value)


def _identity(f: Fallback) -> tuple:
    """An update's fallback is the same whether it follows its backward pass in one program, or has its own."""
    return f.origin.name if f.origin.phase == "update" else f.origin, f.value, f.remedy


def _says_yes(probe: Runner) -> bool:
    if not probe.serves("forward"):
        return False
    try:
        probe.run("forward")
    except (IdError, InvalidValueError):  # the program itself refuses those ids
        return False
    return bool(probe.results[ANSWER].buffers[0].item() > 0)


class Programs:
    """With a `policy` of None, each call follows the fallback policy that is then in force.

    `data` names the variables that change from call to call, and `unset` those that are an error to read until they
    have been written. `tables` are those that are read through ids: by default, those with a row_sparse gradient.
    """

    wording = FallbackReport  # a front end may give the remedies in its own words
    counts_writes = True  # each store's `writes` or `exports` shows any change to its memory

    def __init__(
        self,
        arguments: Arguments,
        specs: Mapping[str, Spec],
        wanted: Mapping[str, Wanted],
        *,
        losses: int | None = None,
        policy: str | None = None,
        table_scans: str = "report",
        data: Collection[str] = (),
        tables: Collection[str] | None = None,
        memory: Allocator = allocate,
    ) -> None:
        self.arguments, self.specs, self.wanted, self.losses = arguments, dict(specs), dict(wanted), losses
        self.whole = self.specs  # those of one process, where this is one of several ranks
        self.policy, self.table_scans, self.data = policy, table_scans, frozenset(data)
        self._tables, self._memory, self.lock = tables, memory, new_lock()
        self.added = [name for name, want in wanted.items() if want.add]
        self._has_keyed = any(spec.keyed for spec in specs.values())
        self._constants = {SEED: Store("dense", (1,), [np.zeros(1, "int64")])}
        self.stores = dict(self._constants)  # as programs take them
        self.keyed: dict[str, KeyedStore] = {}
        self.results: dict[Hashable, Store] = {}
        self.grads: dict[str, Store] = {}
        self.unset: set[str] = set()
        self._was_fed = False
        self._padded: dict[str, bool] = {}  # the inputs with padding, and whether a table is read by each
        self._written, self._may_hide_padding = arguments.outputs, set[str]()
        self.training: Training | None = None
        self._followed: dict[str, Lag | RowMarks] = {}
        self._forget_programs()

    def _forget_programs(self) -> None:
        self._main: ModelPlan | None = None
        self._runners: dict[Variant, list[Runner]] = {}
        self._probes = weakref.WeakKeyDictionary[Runner, Runner]()
        self._admitted: dict[Hashable, Fallback] = {}
        self._scans: dict[Hashable, Scan] = {}

    def use(self, stores: Stores) -> None:
        if self._has_keyed:
            self.keyed.update(
                (name, store) for name, store in stores.items() if isinstance(store, KeyedStore) and name in self.specs
            )
            stores = by_slot(stores)
        self.stores.update(stores)

    def arrays(self) -> dict[str, Store]:
        """Each variable's store, as it was given."""
        return {name: self.keyed.get(name) or self.stores[name] for name in self.specs if name in self.stores}

    def release_scratch(self) -> None:
        """The next call takes new scratch memory."""
        for runner in itertools.chain(*self._runners.values(), self._probes.values()):
            runner.release()

    def release(self) -> None:
        """Hold on to no store but the trained ones, and to no scratch memory."""
        self.release_scratch()
        self.keyed, self.grads, self._followed = {}, {}, {}
        self.results.clear()
        self.stores.clear()
        self.stores.update(self._constants)
        if self.training:
            self.use(self.training.stores())

    def twin(self, feed: Stores) -> Self:
        """The same function, for one call with that feed: it has inputs, results and a report of its own."""
        twin = copy.copy(self)
        twin._forget_programs()
        twin.stores, twin.results, twin._followed = dict(self.stores), {}, dict(self._followed)
        twin.unset, twin.keyed = self.unset & self.data if feed else set(), dict(self.keyed)
        twin.policy, twin._main = "ignore", self.main
        return twin

    def train(self, weights: Mapping[str, Weight]) -> None:
        """From now on `step` and `update` train these. One that holds no store yet can only be planned for."""
        before, self.training = self.training, Training(weights, self.specs)
        if before is None or before.key != self.training.key:
            self._forget_programs()
            for weight in weights.values() if before else ():
                weight.forget_lag()
        self._followed = {}
        self.use(self.training.stores())
        stored = {name for name, want in self.wanted.items() if want.kept or want.add or name not in weights}
        self.kept, self.fused_away = stored.difference(self.added), self.wanted.keys() - stored

    def allow_hidden_padding(self, name: str) -> None:
        """Raise an error unless that input can do without saying where its padding is."""
        if name not in self._may_hide_padding:
            refuse_hidden_padding(self._written, name)
            self._may_hide_padding.add(name)

    def skip_padding(self, name: str) -> bool:
        """From now on a 0 in that input is padding, at which lookups read zeros. Returns whether there are any."""
        if name in self._padded:
            return self._padded[name]
        entries, looked_up = skipping_padding(self.arguments.outputs, [name])
        outputs = tuple(entries)
        unmasked.warn(outputs, [name], self.whole)
        self._padded[name] = bool(looked_up)
        if outputs != self.arguments.outputs:
            self.arguments.outputs = outputs
            self._forget_programs()
            for weight in self.training.weights.values() if self.training else ():
                weight.forget_lag()
        return self._padded[name]

    def _follow(self, helpers: Mapping[str, Lag | RowMarks]) -> None:
        """Take in the stores that say how far each weight's rows are behind, or which of them have changed."""
        for name, helper in helpers.items():
            if self._followed.get(name) is not helper:
                self._followed[name] = helper
                if isinstance(helper, Lag):
                    self.stores.update(helper.inputs(name))
                else:
                    self.stores.update(zip(update.mark_names(name), (helper.rows, helper.period), strict=True))

    @property
    def purpose(self) -> Variant:
        """What the function is mainly for."""
        if self.training and self.training.fuses:
            return Variant("step" if self.arguments.outputs else "update")
        return Variant("differentiate") if self.wanted else Variant("predict", False)

    @property
    def main(self) -> ModelPlan:
        """The plan for that purpose, at the shapes in `specs`."""
        if self._main is None:
            self._main = self._plan(replace(self._request(self.purpose), may_lag=True))
        return self._main

    @property
    def tables(self) -> Collection[str]:
        if self._tables is None:
            stypes = {name: want.stype or self.main.stypes.get(grad_name(name)) for name, want in self.wanted.items()}
            self._tables = [name for name, stype in stypes.items() if stype == "row_sparse"]
        return self._tables

    def storage_types(self) -> dict[str, str]:
        return dict(self.main.stypes)

    def report(self) -> FallbackReport:
        """The fallbacks and table scans of the main program, and of any other that has run."""
        fallbacks = self._admitted | {_identity(f): f for f in self.main.fallbacks}
        scans = self._scans | {(s.origin.location, s.table): s for s in self.main.scans}
        return self.wording(fallbacks.values(), scans.values(), self.main.skipped)

    def accept(self, plan: ModelPlan | None = None) -> None:
        """Apply the policies to what a plan, by default the main one, adds to the report."""
        plan = plan or self.main
        new = {key: f for f in plan.fallbacks if (key := _identity(f)) not in self._admitted}
        policies.enforce(list(new.values()), self.policy or policies.policy(), self.wording)
        policies.enforce_scans(plan.scans, self.table_scans)
        self._admitted |= new
        self._scans = {(s.origin.location, s.table): s for s in plan.scans} | self._scans

    def require_stores(self, feed: Stores) -> None:
        if not self.specs.keys() <= self.stores.keys() | feed.keys():
            raise InvalidValueError("the arrays of the last call were not kept; pass the call's arguments here")

    def require_values(self, read: Collection[str]) -> None:
        """Refuse a call that reads an input which has never been written."""
        self.unset -= {name for name in self.unset if self.stores[name].writes}
        if missing := sorted(self.unset.intersection(read)):
            where = self.specs[missing[0]].location
            raise InvalidValueError(f"missing input: {missing[0]!r} ({where}) has never been given") from None

    # What differs for one of several ranks.

    def rows_held(self, name: str) -> tuple[int, int, tuple[int, ...]]:
        """Of an array: the first row that this process holds, the step to the next, and the whole shape."""
        return 0, 1, self.specs[name].shape

    def require_feedable(self, names: Collection[str]) -> None:
        """Refuse the variables that cannot be given anew in each call."""

    def bound_shape(self, shape: Shape) -> tuple[int, ...]:
        """A shape in the main plan, for the inputs in `specs`."""
        return dims.concrete(shape)

    def shards(self) -> Sequence[tuple[str, str, int, int]]:
        """For each parameter: its name, where it lives, its bytes here, and the bytes that it sends in a step."""
        return ()

    def _plan(self, request: Request, specs: Mapping[str, Spec] | None = None) -> ModelPlan:
        if request.outputs:
            return plan_model(request, specs or self.specs)
        assert self.training is not None
        stores = self.training.arrays() | {name: self.stores[name] for name in map(grad_name, request.rules)}
        here, made = user_location(), self.main.gradient_lines if self.arguments.outputs else {}
        lines = {grad_name(name): line for name, line in made.items()}  # an update cites the line of its gradient
        return plan_update(
            request, {n: Spec(s.shape, s.dtype, s.layout, location=lines.get(n, here)) for n, s in stores.items()}
        )

    def _runner(self, variant: Variant, phase: str, fed: Collection[str]) -> Runner:
        """The oldest runner that serves the phase at the present shapes, so that equal inputs keep their program.

        If there can be none, the error says why.
        """
        runners = self._runners.get(variant)
        fits = runners and (runner := runners[0]).serves(phase) and not runner.misfits
        if not (runners and fits) or (runner.is_resized and len(runners) > 1):
            runner = self._find(variant, phase, fed)
        runner.is_resized = False
        if runner.plan.fallbacks and self.policy is None and policies.policy() == "error":
            policies.enforce(runner.plan.fallbacks, "error", self.wording)
        if self.unset:
            self._require_read(variant, runner.reads[phase], fed)
        return runner

    def _for_batch(self, variant: Variant, phase: str, fed: Collection[str], fact: str | None = None) -> Runner:
        """As `_runner`, for the batch at hand. Without a `fact`, the probe is asked: no earlier batch has a say."""
        runner = self._runner(variant, phase, fed)
        if fact is None and (probe := runner.plan.probe) and _says_yes(self._probes[runner]):
            fact = probe.fact
        return self._runner(variant._replace(fact=fact), phase, fed) if fact else runner

    def _require_read(self, variant: Variant, read: Collection[str], fed: Collection[str]) -> None:
        """Until some of the data has been fed, a pass that trains nothing reads all of it as zeros."""
        self._was_fed = self._was_fed or not self.data.isdisjoint(fed)
        if variant.kind == "step":
            self.require_values(read)
        elif self._was_fed and not self.unset.isdisjoint(read):
            self.require_values(self.data.intersection(read) - self.wanted.keys())

    def _find(self, variant: Variant, phase: str, fed: Collection[str]) -> Runner:
        for weight in self.training.weights.values() if self.training and variant.kind in ("step", "update") else ():
            weight.make_tables()
        runners = self._runners[variant] if variant in self._runners else remember(self._runners, variant, [])
        new = (self._start(variant, plan) for plan in self._candidates(variant, phase, fed))
        try:
            for runner in itertools.chain(sorted(runners, key=attrgetter("number")), new):
                runners[:] = [runner, *(other for other in runners if other is not runner)][:_KEPT]
                if runner.serves(phase) and runner.misfits.isdisjoint(self._needed(runner, fed)):
                    return runner
            shapes = ", ".join(f"{name} {self.stores[name].shape}" for name in self.arguments.names)
            raise ShapeError(f"the shapes of the inputs do not fit together: {shapes}")
        except ShapeError:  # an input that was never given still has the shape that it was bound with
            if phase != "forward":
                self._require_read(variant, self.data, fed)
            raise

    def _needed(self, runner: Runner, fed: Collection[str]) -> set[str]:
        """The inputs whose shapes count though the phase may not read them: those fed, and those that lend one."""
        arguments = self.arguments
        return {*fed, *(set(arguments.names) - runner.plan.inputs.keys() - arguments.labels - arguments.ids)}

    def _candidates(self, variant: Variant, phase: str, fed: Collection[str]) -> Iterator[ModelPlan]:
        request = self._request(variant)
        if not (runners := self._runners[variant]):
            is_main = variant.kind == self.purpose.kind and request == self.main.request
            yield self.main if is_main else self._plan(self._as_promised(request))
        # The batch size may be written into the graph, or an input may be of the wrong size, which planning reports.
        needed = {*self._needed(runners[0], fed), *runners[0].reads[phase], *runners[0].reads["forward"]}
        yield self._plan(self._as_promised(request), self._present_specs(needed) if request.outputs else None)

    def _as_promised(self, request: Request) -> Request:
        """Prediction, a sparse head or other shapes could give other storage types than the caller's stores have."""
        grads, outputs = self.grads, [self.results.get(("output", k)) for k in range(len(request.outputs))]
        wanted = {n: want._replace(stype=grads[n].stype) if n in grads else want for n, want in request.wanted.items()}
        return replace(request, wanted=wanted, output_stypes=tuple(store.stype for store in outputs if store))

    def _present_specs(self, needed: set[str]) -> dict[str, Spec]:
        """An input that this call does not read, such as a label, gets the shape that the others imply."""
        shapes: dict[str, Any] = {
            n: self.stores[n].shape for n, s in self.specs.items() if n in needed or not s.flexible
        }
        if len(shapes) < len(self.specs):
            found = Expander(self.arguments.outputs, shapes=shapes, exact=False).expand(False).variables
            shapes = {name: node.shape for name, node in found.items()}
        specs = {}
        for name, spec in self.specs.items():
            store = self.stores[name]
            shape = shapes.get(name, store.shape)
            if spec.flexible and store.layout == "dense" and len(shape) == len(spec.shape):
                changed = {k for k in range(1, len(shape)) if shape[k] != spec.shape[k]}
                spec = spec._replace(free=tuple(sorted(changed.union(spec.free))))
            specs[name] = spec._replace(shape=shape, dtype=store.dtype, layout=store.layout)
        return specs

    def _request(self, variant: Variant) -> Request:
        outputs, lagging, training = self.arguments.outputs, frozenset(variant.lagging), self.training
        if variant.kind in ("predict", "differentiate"):
            wanted = self.wanted if variant.kind == "differentiate" else {}
            rules = dict(zip(variant.lagging, variant.rules, strict=True))
            request = Request(outputs, variant.training, wanted, variant.heads, False, rules, None, lagging)
            keeps = not wanted and not variant.training
            return replace(request, losses=self.losses, keeps_values=keeps, fact=variant.fact)
        assert training is not None
        request = Request(
            stepping=True,
            rules=training.rules(),
            clip_norm=training.clip_norm,
            clip_epsilon=training.clip_epsilon,
            lagging=lagging,
            exported=frozenset() if self._main is None else self._main.request.lagging - lagging,
            marked=frozenset(variant.marked),
            largest_norm=training.largest_norm if variant.finite else None,
        )
        if variant.kind == "update":
            return request
        wanted = {name: want._replace(kept=name in self.kept) for name, want in self.wanted.items()}
        return replace(request, outputs=outputs, training=True, wanted=wanted, losses=self.losses, fact=variant.fact)

    def _start(self, variant: Variant, plan: ModelPlan) -> Runner:
        self.require_stores({})
        self.accept(plan)
        self._constants |= plan.constants
        self.stores.update(plan.constants)
        rules = plan.request.rules
        behind = {key for n in variant.lagging for key in (n, *(update.state_name(n, s) for s in rules[n].states))}
        runner = Runner(plan, self._memory, behind, self.counts_writes)
        runner.attach(self.stores, self.results)
        if plan.probe:
            self._probes[runner] = probe = Runner(plan.probe.plan, self._memory, behind)
            probe.attach(self.stores, {})
        return runner
