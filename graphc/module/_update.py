"""The update alone, as one program, for gradients that `backward` has already stored."""

from __future__ import annotations

from graphc import _fallback
from graphc._clipping import clip_global_norm
from graphc._runner import Runner
from graphc.executor import Executor
from graphc.passes import update
from graphc.passes.ir import Node
from graphc.passes.model import grad_name
from graphc.passes.pipeline import Roots
from graphc.passes.storage import Storages
from graphc.passes.trace import Spec, trace


class Update:
    """Applies the gradients of one executor with the optimizer, states and count of another's compiled step."""

    def __init__(self, gradients: Executor, stepper: Executor) -> None:
        assert stepper._training is not None
        self.training, setup = stepper._training, stepper._setup
        self.signature, rules = self.training.optimizer._signature(), setup.rules()
        self.grads = {name: gradients.grad_dict[name] for name in rules}
        stores = {name: stepper.arg_dict[name]._store for name in rules} | self.training.states
        stores |= {grad_name(name): grad._store for name, grad in self.grads.items()}

        def build(nodes: dict[str, Node]) -> Roots:
            effects: list[Node] = []
            for name, rule in rules.items():
                arrays = [nodes[name], *(nodes[update.state_name(name, state)] for state in rule.states)]
                effects += update.update(name, rule, arrays, nodes[grad_name(name)], Storages())
            return Roots(effects=[("step", effect) for effect in effects])

        specs = {name: Spec(store.shape, store.dtype, store.layout) for name, store in stores.items()}
        specs |= {name: specs[name]._replace(location=setup.specs[name].location) for name in rules}
        traced = trace(specs, lambda nodes: None, build)
        _fallback.enforce(traced.plan.fallbacks, setup.policy)
        self.runner = Runner(traced)
        self.runner.attach(stores | {update.SETTINGS: self.training.stores[update.SETTINGS]}, {})

    def is_current(self) -> bool:
        return self.signature == self.training.optimizer._signature() and self.runner.serves("step")

    def run(self) -> None:
        self.training.before_step()
        if (limit := self.training.optimizer.clip_global_norm) is not None:
            clip_global_norm(list(self.grads.values()), limit)
        served = self.runner.serves("step")
        assert served
        self.runner.run("step")
        self.training.after_step(frozenset(), {})
