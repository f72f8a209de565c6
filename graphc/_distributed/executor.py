"""The executor of one rank. Every call that computes is made by all ranks together."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from graphc._distributed.checkpoint import marked
from graphc._distributed.explanation import shard_records
from graphc._distributed.keyed import SplitTable, numbering
from graphc._distributed.setup import ShardedSetup
from graphc._distributed.team import tag
from graphc._explain import explain_executor
from graphc._running.runner import Runner
from graphc.executor import Executor
from graphc.executor._engine import Engine
from graphc.executor._programs import Programs, Variant
from graphc.ndarray._convert import as_store, wrap
from graphc.passes.ir.mode import SEED
from graphc.passes.pipeline import ModelPlan, RankPlan
from graphc.passes.shard.placement import RANK
from graphc.runtime.errors import InvalidValueError, ShapeError, UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.keyed.store import index_name

_NOTHING = nullcontext()


class _Programs(Programs):
    """Chooses a program by the joined batch, which the ranks learn from each other at the start of a call."""

    setup: ShardedSetup

    def _start(self, variant: Variant, plan: ModelPlan) -> Runner:
        runner = super()._start(variant, plan)
        runner.machine.set_count(RANK, self.setup.team.rank)
        return runner

    def _require_fit(self, runner: Runner, fed: Collection[str]) -> None:
        if not (runner.serves("step") and runner.misfits.isdisjoint(fed)):
            shapes = ", ".join(f"{name} {self.inputs[name].shape}" for name in self.setup.sharding.inputs)
            raise ShapeError(f"the shapes of the inputs do not fit together: {shapes}")

    def runner(self, variant: Variant, phase: str, fed: Collection[str] = ()) -> Runner:
        team, names = self.setup.team, self.setup.sharding.inputs
        if not (runners := self.cache.runners(variant)):
            runners.append(self._start(variant, next(self._candidates(variant, phase, fed))))
        first = runners[0]
        self._require_fit(first, fed)
        own = np.array([first.machine.value(first.plan.shapes[name][0]) for name in names], np.int64)
        lengths = np.empty((team.size, len(names)), np.int64)
        with team.timed():
            settings = team.meet(tag(f"{variant.kind} {variant.training}"), self._settings(variant)).tolist()
            team.comm.Allgather(own, lengths)
        if len(set(settings)) > 1:
            raise InvalidValueError(
                "the optimizer's learning rate, wd or rescale_grad differs between the ranks, whose copies of the "
                "parameters would drift apart. Nothing was updated."
            )
        team.calls, team.sent = team.calls + 1, team.sent + own.nbytes * (team.size - 1)
        columns = dict(zip(names, lengths.T.tolist(), strict=True))
        runner = self.cache.find(
            variant, lambda runner: self._joins(runner, columns), self._planned_for(variant, columns)
        )
        assert runner is not None
        if runner is not first:
            self._require_fit(runner, fed)
        return runner

    def _planned_for(self, variant: Variant, columns: Mapping[str, list[int]]) -> Iterator[Runner]:
        whole = self.setup.whole
        specs = {n: whole[n]._replace(shape=(sum(column), *whole[n].shape[1:])) for n, column in columns.items()}
        yield self._start(variant, self.setup.plan(self._request(variant), whole | specs))

    def _settings(self, variant: Variant) -> int:
        """A hash of what may change from step to step."""
        if variant.kind != "step" or self.training is None:
            return 0
        return hash(tuple([(its.lr, its.wd, its.rescale_grad) for its in self.training.members]))

    def _joins(self, runner: Runner, columns: Mapping[str, list[int]]) -> bool:
        """Tell the program the sizes of the joined batch, if it serves them."""
        plan, rank = runner.plan, self.setup.team.rank
        assert isinstance(plan, RankPlan)
        lengths = {plan.shapes[name][0]: column for name, column in columns.items()}
        lengths |= {joined.total: lengths[size] for size, joined in plan.joined.items()}
        if not all(expr.evaluate(guard, lambda size: sum(lengths[size])) for guard in plan.joined_guards):
            return False
        for size, (total, before) in plan.joined.items():
            runner.machine.set_count(before, sum(lengths[size][:rank]))
            runner.set_count(total, sum(lengths[size]))
        return True


class RankEngine(Engine):
    """What `comm=` changes with any number of ranks. One that is alone needs no more."""

    setup: ShardedSetup

    def __init__(self, setup: ShardedSetup, main: ModelPlan, arrays: Mapping[str, Any]) -> None:
        super().__init__(setup if setup.optimizer is not None else replace(setup, wanted={}), main, arrays, {})
        sizes = {main.shapes[name][0]: setup.specs[name].shape[0] for name in setup.sharding.inputs}
        if isinstance(main, RankPlan):
            sizes |= {joined.total: expr.hint(joined.total) for joined in main.joined.values()}
        for k, output in enumerate(self.outputs):
            parts = main.results["output", k]
            output._store.make_room(parts.layout, tuple(expr.evaluate(n, sizes.__getitem__) for n in parts.shape))

    def backward(self, out_grads: Any) -> NoReturn:
        raise UnsupportedError(
            "backward() does not work with comm=: gradients go straight to their owners. Use step(), or in a Module "
            "call update() right after forward_backward(), and read the outputs after that."
        )

    def _runner(self, variant: Variant, phase: str, feed: Mapping[str, Any]) -> Runner:
        for name in feed:
            if name not in self.setup.sharding.inputs and name in self.arg_dict:
                raise InvalidValueError(
                    f"{name!r} is no part of the batch, and with comm= only the batch is fed. Set it through "
                    f"arg_dict, alike on every rank."
                )
        return super()._runner(variant, phase, feed)


class ShardedEngine(RankEngine):
    _programs = _Programs

    def __init__(self, setup: ShardedSetup, main: ModelPlan, arrays: Mapping[str, Any]) -> None:
        super().__init__(setup, main, arrays)
        for name, table in self.keyed.tables.items():
            split = setup.split_tables[name] = SplitTable(name, table, setup.team.rank, setup.team.size)
            self.inputs[index_name(name)] = split.asked.header
        self._number = setup.team.meetings
        for name, shape in setup.sharding.tables.items():
            if shape[0] > 1:
                marked(arrays[name], setup)

    def step(self, feed: Mapping[str, Any]) -> list[Any]:
        with self.lock, self.setup.team.turn(self._number), self._numbering():
            return super().step(feed)

    def forward(self, is_train: bool, feed: Mapping[str, Any]) -> list[Any]:
        with self.lock, self.setup.team.turn(self._number), self._numbering():
            runner = self._runner(Variant("predict", is_train, (), self.lagging()), "step", feed)
            if SEED in runner.plan.inputs:
                self._draw_seed()
            runner.run("step")
            return self.outputs

    def _numbering(self) -> AbstractContextManager[None]:
        return numbering(self.setup.split_tables.values(), self.keyed) if self.keyed else _NOTHING

    def _draw_seed(self) -> None:
        super()._draw_seed()
        seed = self.inputs[SEED].buffers[0]
        seed[0] = self.setup.team.meet(tag("seed"), seed[0])[0]


class ShardedExecutor(Executor):
    """In `arg_dict`, a sharded table is this rank's rows `rank::size`. `outputs` are those of its own examples."""

    _engine: RankEngine

    def __init__(self, setup: ShardedSetup, main: ModelPlan, arrays: Mapping[str, Any]) -> None:
        super().__init__((ShardedEngine if setup.team.size > 1 else RankEngine)(setup, main, arrays))

    def profile(self, /, **feed: Any) -> NoReturn:
        raise UnsupportedError("profile() does not work with comm=. Profile one process, with smaller tables.")

    def explain(self) -> Any:
        return explain_executor(self._engine, shard_records(self._engine.setup, self._engine.programs.main))

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Of a whole table, each rank takes its own rows."""
        layout, own = self._engine.setup.sharding, dict(arg_params)
        for name in own.keys() & layout.tables.keys() - layout.keyed:
            if (source := as_store(own[name], name)).shape == layout.tables[name]:
                own[name] = wrap(source)[layout.rank :: layout.ranks]
        super().copy_params_from(own, aux_params, allow_extra_params)
