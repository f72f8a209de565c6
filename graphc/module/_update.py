"""The update alone, as one program, for gradients that `backward` has already stored."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from graphc._running.runner import Runner
from graphc._running.signals import uninterrupted
from graphc.executor import Executor
from graphc.executor._executor import engine_of
from graphc.optimizer._clipping import clip_global_norm
from graphc.passes.ir.nodes import Node, working_for
from graphc.passes.model import lag, update
from graphc.passes.model.assembly import grad_name
from graphc.passes.pipeline import Roots
from graphc.passes.storage.inference import Storages
from graphc.passes.trace import Spec, trace
from graphc.runtime.memory.store import Store


class Update:
    """Applies the gradients of one executor with the optimizer, states and count of another's compiled step.

    As in that step, rows outside the batch get their momentum and decay later, when they are read.
    """

    def __init__(self, gradients: Executor, stepper: Executor) -> None:
        assert engine_of(stepper).training is not None
        self.gradients, self.training, setup = gradients, engine_of(stepper).training, engine_of(stepper).setup
        engine_of(stepper).follow_optimizer(self.training)
        self.signature, rules = self.training.optimizer._signature(), setup.rules()
        self.lagging, main = engine_of(gradients).lagging(), engine_of(stepper).programs.main
        self.grads = {name: gradients.grad_dict[name] for name in rules}
        stores = {name: stepper.arg_dict[name]._store for name in rules} | self.training.states
        stores |= {grad_name(name): grad._store for name, grad in self.grads.items()}
        exported = main.request.lagging - engine_of(stepper).lagging()

        def build(nodes: dict[str, Node]) -> Roots:
            roots = Roots()
            for name, rule in rules.items():
                arrays = [nodes[name], *(nodes[update.state_name(name, state)] for state in rule.states)]
                grad = nodes[grad_name(name)]
                if name in self.lagging:
                    with working_for(replace(arrays[0].origin, op=rule.optimizer, phase="update")):
                        now = lag.current(name, arrays)
                    effects, matrix = lag.step(name, rule, arrays, now, grad)
                    roots.results["missed", name] = "step", matrix
                else:
                    remedy = "exported" if name in exported else "lazy_update"
                    effects = update.update(name, rule, arrays, grad, Storages(), remedy)
                roots.effects += [("step", effect) for effect in effects]
            return roots

        specs = {name: Spec(store.shape, store.dtype, store.layout) for name, store in stores.items()}
        for name in rules:  # an update cites the line that made its gradient
            grad, line = grad_name(name), main.model.named[grad_name(name)].origin.location
            specs[name] = specs[name]._replace(location=setup.specs[name].location)
            specs[grad] = specs[grad]._replace(location=line)
        traced = trace(specs, lambda nodes: None, build)
        engine_of(gradients).programs.admit(traced.plan.fallbacks)
        self.results: dict[Hashable, Store] = {}
        self.runner = Runner(traced)
        lags = [self.training.lags[name] for name in self.lagging]
        self.runner.attach(stores | self.training.stores, self.results, lags)

    def is_current(self) -> bool:
        same = (
            self.signature == self.training.optimizer._signature()
            and self.lagging == engine_of(self.gradients).lagging()
        )
        return same and self.runner.serves("step")

    def run(self) -> None:
        with self.training.lock:
            if (limit := self.training.optimizer.clip_global_norm) is not None:
                clip_global_norm(list(self.grads.values()), limit)
            served = self.runner.serves("step")
            assert served
            uninterrupted(self._take_step)  # rows that ran ahead of the recorded history would be lost

    def _take_step(self) -> None:
        self.training.before_step()
        self.runner.run("step")
        self.training.after_step(self.lagging, self.results)
