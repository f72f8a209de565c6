"""The compiled function of one rank. Every call that computes is made by all ranks together."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from graphc._distributed import splitting
from graphc._distributed.keyed import SplitTable, numbering
from graphc._distributed.team import Team, tag
from graphc._distributed.transport import Transport
from graphc._engine.compiled import NOTHING, Compiled
from graphc._engine.programs import Stores, Variant
from graphc._engine.training import Weight
from graphc._running.runner import Runner
from graphc.passes.ir.mode import SEED
from graphc.passes.model.assembly import Request
from graphc.passes.model.inputs import Spec
from graphc.passes.pipeline import ModelPlan, RankPlan, plan_rank
from graphc.passes.shard.exchanges import Rows
from graphc.passes.shard.placement import RANK
from graphc.runtime.errors import InvalidValueError, NotFiniteError, ShapeError, UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.keyed.store import KeyedStore, index_name
from graphc.runtime.rounding import ceil_div

_Lengths = Mapping[tuple[str, int], list[int]]  # by input and axis, one for each rank


def sharded(single: Compiled, team: Team) -> Sharded:
    """This rank's share of a function for one process with this rank's batch. All ranks call it."""
    return (Sharded if team.size == 1 else _OneOfSeveral)(single, team)


class Sharded(Compiled):
    """What `comm=` changes with any number of ranks. One that is alone runs the programs of one process.

    `specs` describe this rank's arrays, and `whole` those of one process with the joined batch.
    """

    def __init__(self, single: Compiled, team: Team) -> None:
        self.team, self.split_tables = team, dict[str, SplitTable]()
        self.sharding, specs, whole = splitting.split(single, team)
        options: dict[str, Any] = {key: getattr(single, key) for key in ("losses", "policy", "table_scans", "data")}
        super().__init__(single.arguments, specs, single.wanted, tables=self.sharding.tables, **options)
        self.whole = whole

    def train(self, weights: Mapping[str, Weight]) -> None:
        for weight in weights.values():
            if not weight.optimizer._has_rule():
                kind = type(weight.optimizer).__name__
                raise UnsupportedError(f"{kind} overrides update(), which does not work with comm=; write a rule()")
        splitting.require_alike(self.team.gather("train", splitting.optimizer_facts(weights)))
        super().train(weights)

    @property
    def purpose(self) -> Variant:
        return super().purpose if self.training else Variant("predict", False)

    def forward(self, feed: Stores = NOTHING) -> None:
        self.predict(feed, True)

    def backward(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(
            "gradients cannot be read with comm=, since they go straight to their owners. Use step(). In a Module, "
            "call update() right after forward_backward()."
        )

    gradients = update = backward

    def rehearsal(self, feed: Stores) -> NoReturn:
        raise UnsupportedError("profile() does not work with comm=. Profile one process, with smaller tables.")

    def find_not_finite(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError("find_not_finite does not work with comm=. Load a checkpoint in one process.")

    def _blamed(self, error: NotFiniteError) -> NotFiniteError:
        return error

    def rows_held(self, name: str) -> tuple[int, int, tuple[int, ...]]:
        rank, ranks, tables = self.team.rank, self.team.size, self.sharding.tables
        return (rank, ranks, tables[name]) if name in tables else super().rows_held(name)

    def require_feedable(self, names: Collection[str]) -> None:
        for name in names:
            if name not in self.sharding.inputs and name in self.specs:
                raise InvalidValueError(
                    f"{name!r} is no part of the batch, and with comm= only the batch is fed. Set it through "
                    f"arg_dict, alike on every rank."
                )

    def bound_shape(self, shape: expr.Shape) -> tuple[int, ...]:
        own = {self.main.shapes[name][0]: self.specs[name].shape[0] for name in self.sharding.inputs}
        return tuple(expr.evaluate(n, lambda size: own.get(size, expr.hint(size))) for n in shape)

    def shards(self) -> Sequence[tuple[str, str, int, int]]:
        """A step sends those bytes if this rank has its share of the bound batch, and no id repeats in it."""
        main, tables, ranks, sent, counted = self.main, self.sharding.tables, self.team.size, Counter[str](), set()
        exchanges = main.exchanges if isinstance(main, RankPlan) else ()
        for route, name, rows, _ in (cargo for e in exchanges if isinstance(e, Rows) for cargo in e.cargo):
            ids = min(ceil_div(expr.hint(route.order.shape[0]), ranks), tables[name][0])
            sent[name] += ids * (_nbytes(rows.shape[1:], rows.dtype) + 8 * (route not in counted))
            counted.add(route)
        found = []
        for name, spec in self.specs.items():
            if name not in self.sharding.inputs:
                nbytes = 0 if spec.keyed else _nbytes(spec.shape, spec.dtype)
                moved = sent[name] if name in tables else 2 * nbytes * (name in main.request.rules)
                found.append((name, "split" if name in tables else "replicated", nbytes, moved * (ranks - 1) // ranks))
        return found

    def _plan(self, request: Request, specs: Mapping[str, Spec] | None = None) -> ModelPlan:
        if self._main is None:  # it refuses what more ranks would
            self._share(request, specs)
        return super()._plan(request, specs)

    def _share(self, request: Request, specs: Mapping[str, Spec] | None = None) -> ModelPlan:
        return plan_rank(request, specs or self.whole, self.sharding, Transport(self.team, self.split_tables))


def _nbytes(shape: expr.Shape, dtype: str) -> int:
    return math.prod(map(expr.hint, shape)) * np.dtype(dtype).itemsize


class _OneOfSeveral(Sharded):
    """Chooses a program by the joined batch, which the ranks learn from each other at the start of a call."""

    _predicts = "step"
    _plan = Sharded._share

    def __init__(self, single: Compiled, team: Team) -> None:
        super().__init__(single, team)
        self._number = team.meetings
        self._axes = [(name, k) for name in self.sharding.inputs for k in (0, *self.specs[name].free)]

    def use(self, stores: Stores) -> None:
        super().use(stores)
        for name, table in stores.items() if self.keyed else ():
            if isinstance(table, KeyedStore) and name in self.specs:
                if name not in self.split_tables or self.split_tables[name].table is not table:
                    self.split_tables[name] = SplitTable(name, table, self.team.rank, self.team.size)
                self.stores[index_name(name)] = self.split_tables[name].asked.header

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self.lock, self.team.turn(self._number):
            yield

    def _run(self, runner: Runner, phase: str) -> None:
        """A fault on one rank is one on all at once, so that all take the step back."""
        with self.team.turn(self._number), numbering(self.split_tables.values()):
            runner.run(phase)

    def _draw_seed(self, runner: Runner, feed: Stores) -> Any:
        if (before := super()._draw_seed(runner, feed)) is not None:
            seed = self.stores[SEED].buffers[0]
            seed[0] = self.team.meet(tag("seed"), seed[0])[0]
        return before

    def _start(self, variant: Variant, plan: ModelPlan) -> Runner:
        runner = super()._start(variant, plan)
        runner.machine.set_count(RANK, self.team.rank)
        return runner

    def _runner(self, variant: Variant, phase: str, fed: Collection[str]) -> Runner:
        team, runners = self.team, self._runners.setdefault(variant, [])
        if not runners:
            runners.append(self._start(variant, next(self._candidates(variant, phase, fed))))
        first = self._fitting(runners[0], variant, fed)
        own = np.array([first.machine.value(first.plan.shapes[name][k]) for name, k in self._axes], np.int64)
        lengths = np.empty((team.size, len(own)), np.int64)
        with team.timed():
            settings = team.meet(tag(f"{variant.kind} {variant.training} {variant.finite}"), self._settings(variant))
            team.comm.Allgather(own, lengths)
        if len(set(settings.tolist())) > 1:
            raise InvalidValueError(
                "the optimizer's learning rate, wd or rescale_grad differs between the ranks, whose copies of the "
                "parameters would drift apart. Nothing was updated."
            )
        team.calls, team.sent = team.calls + 1, team.sent + own.nbytes * (team.size - 1)
        columns = dict(zip(self._axes, lengths.T.tolist(), strict=True))
        for (name, axis), column in columns.items():
            if axis and min(column) < max(column) and name in first.reads["step"]:
                raise ShapeError(
                    f"axis {axis} of {name!r} has the lengths {column} on the ranks, and the joined batch needs one. "
                    "Pad it to the longest, which is comm.allreduce(length, MPI.MAX)."
                )
        if (runner := next((runner for runner in runners if self._joins(runner, columns)), None)) is None:
            runners.append(runner := self._start(variant, self._plan(self._request(variant), self._joined(columns))))
            self._joins(runner, columns)
        return runner if runner is first else self._fitting(runner, variant, fed)

    def _joined(self, columns: _Lengths) -> dict[str, Spec]:
        """The specs of one process with the present batch."""
        specs = dict(self.whole)
        for (name, axis), column in columns.items():
            shape, length = specs[name].shape, max(column) if axis else sum(column)
            specs[name] = specs[name]._replace(shape=(*shape[:axis], length, *shape[axis + 1 :]))
        return specs

    def _fitting(self, runner: Runner, variant: Variant, fed: Collection[str]) -> Runner:
        fits = runner.serves("step") and runner.misfits.isdisjoint(fed)
        if self.unset:
            self._require_read(variant, runner.reads["step"], fed)
        if not fits:
            shapes = ", ".join(f"{name} {self.stores[name].shape}" for name in self.sharding.inputs)
            raise ShapeError(f"the shapes of the inputs do not fit together: {shapes}")
        return runner

    def _settings(self, variant: Variant) -> int:
        """A hash of what may change from step to step."""
        return hash(self.training.settings()) if variant.kind == "step" and self.training else 0

    def _joins(self, runner: Runner, columns: _Lengths) -> bool:
        """Tell the program the sizes of the joined batch, if it serves them."""
        plan, rank = runner.plan, self.team.rank
        assert isinstance(plan, RankPlan)
        lengths = {plan.shapes[name][k]: [max(column)] if k else column for (name, k), column in columns.items()}
        lengths |= {joined.total: lengths[size] for size, joined in plan.joined.items()}
        if not all(expr.evaluate(guard, lambda size: sum(lengths[size])) for guard in plan.joined_guards):
            return False
        for size, (total, before) in plan.joined.items():
            runner.machine.set_count(before, sum(lengths[size][:rank]))
            runner.set_count(total, sum(lengths[size]))
        return True
