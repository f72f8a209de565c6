"""The update alone, as one program, for gradients that `backward` has already stored."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from graphc._running.cache import RunnerCache
from graphc._running.runner import Runner
from graphc.executor._engine import Engine
from graphc.optimizer._clipping import clip_global_norm
from graphc.passes.model.assembly import Request, grad_name
from graphc.passes.model.inputs import Spec
from graphc.passes.pipeline import plan_update
from graphc.runtime.errors import UNKNOWN, Location
from graphc.runtime.keyed.store import by_slot
from graphc.runtime.memory.store import Store
from graphc.runtime.process.signals import uninterrupted


class Update:
    """Applies the gradients of one executor with the optimizer, states and count of another's compiled step.

    As in that step, rows outside the batch get their momentum and decay later, when they are read.
    """

    def __init__(self, gradients: Engine, stepper: Engine) -> None:
        assert stepper.training is not None
        self._gradients, self._stepper, self._training = gradients, stepper, stepper.training
        self._cache = RunnerCache[Runner](keys=1, each=1)
        self._results: dict[Hashable, Store] = {}
        self._by_slot: dict[str, Store] = {}  # the gradients of keyed tables

    def run(self) -> None:
        training = self._training
        with training.lock, self._stepper.keyed.locked():
            self._stepper.follow_optimizer(training)
            self._by_slot = self._stepper.keyed.for_update(self._gradients.grads)
            lagging = self._gradients.lagging()
            key = training.signature, lagging, training.marked
            runner = self._cache.find(key, lambda r: r.serves("step"), self._planned(lagging))
            assert runner is not None
            if (limit := training.optimizer.clip_global_norm) is not None:
                clip_global_norm([self._gradients.grad_dict[name] for name in self._stepper.setup.wanted], limit)
                self._stepper.keyed.for_update(self._gradients.grads)
                runner.load()
            uninterrupted(self._take_step, runner, lagging)

    def _take_step(self, runner: Runner, lagging: frozenset[str]) -> None:
        self._training.before_step()
        runner.run("step")
        self._training.after_step(lagging, self._results)

    def _planned(self, lagging: frozenset[str]) -> Iterator[Runner]:
        stepper, training = self._stepper, self._training
        rules, model = stepper.setup.rules(), stepper.programs.main.model
        stores, lines = dict(training.states), dict[str, Location]()
        for name in rules:  # an update cites the line that made its gradient
            grad = grad_name(name)
            stores |= {
                name: stepper.inputs[name],
                grad: self._by_slot.get(name) or self._gradients.grad_dict[name]._store,
            }
            lines |= {name: stepper.setup.specs[name].location, grad: model.named[grad].origin.location}
        specs = {name: Spec(s.shape, s.dtype, s.layout, 0, lines.get(name, UNKNOWN)) for name, s in stores.items()}
        exported = model.request.lagging - stepper.lagging()
        plan = plan_update(Request(rules=rules, lagging=lagging, exported=exported, marked=training.marked), specs)
        self._gradients.programs.admit(plan.fallbacks)
        runner = Runner(plan)
        runner.attach(by_slot(stores | training.stores), self._results, [training.lags[name] for name in lagging])
        yield runner
