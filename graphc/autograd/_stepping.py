"""A waiting backward pass and an optimizer's update, run as one program."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphc._running import policies
from graphc._running.cache import RunnerCache
from graphc._running.runner import Runner
from graphc.autograd import _programs
from graphc.autograd._computing import Backward
from graphc.autograd._tape import Gradient, Graph, Value
from graphc.ndarray._convert import assign, wrap
from graphc.optimizer import Optimizer
from graphc.passes.model.assembly import Request
from graphc.passes.model.update import SETTINGS, state_name
from graphc.runtime.keyed.store import by_slot
from graphc.runtime.memory.store import Store

_LARGEST_KEPT = 1 << 16  # the elements of a parameter whose gradient the step also stores
_FUSED_AWAY = (
    "Trainer.step fused the gradient of {} into the update, and never stored it. Read it between backward() and step()."
)


class _Kept:
    """The `deferred` of a gradient that lies in the step's own memory, and is copied out if it is read."""

    def __init__(self, gradient: Gradient, result: Store) -> None:
        self.gradient, self.result = gradient, result

    def settle(self) -> None:
        self.gradient.store.deferred = None
        assign(self.gradient.store, wrap(self.result), "the gradient")


class _Attached:
    """A runner that stays attached between steps. Its stores for the copied inputs take over each batch's memory."""

    def __init__(self, key: Hashable, graph: Graph) -> None:
        self.key, self.names = key, _programs.input_names(graph)
        self.copied = [k for k, x in enumerate(graph.leaves) if x.writes is None and x.name not in _roles(graph)]
        self.stores = [x.store for x in graph.leaves]
        for k in self.copied:
            store = self.stores[k]
            self.stores[k] = Store(store.layout, store.shape, store.buffers, store.count)
        self.results: dict[Hashable, Store] = {}
        self.runner: Runner

    def serves(self, key: Hashable, graph: Graph) -> bool:
        if key != self.key:
            return False
        stores = [x.store for x in graph.leaves]
        for k in self.copied:
            if graph.leaves[k].writes is not None:
                return False
            self.stores[k].adopt(stores[k])
            stores[k] = self.stores[k]
        return stores == self.stores and self.runner.load() and not self.runner.misfits


def _roles(graph: Graph) -> set[str]:
    """The names of the states that the graph updates in place."""
    return {role for node in graph.nodes if node.operation.stateful for role in node.operation.operator.auxiliary}


class Stepper:
    """The programs of one optimizer, which knows each weight by an index."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self._settings = optimizer, Store.zeros("dense", (4,), "float64")
        self._cache = RunnerCache[Runner](keys=_programs.KEPT, each=_programs.KEPT)
        self._last: _Attached | None = None

    def step(self, backward: Backward, indices: Mapping[int, int], states: Mapping[Any, Any], number: int) -> None:
        """`indices` has the index of each weight by the position of its leaf, and `states` their states by index."""
        self.optimizer._write_settings(self._settings.buffers[0].data, number)

        def run(graph: Graph, heads: Sequence[Value], others: Sequence[Value]) -> tuple[list[Store], dict[int, Store]]:
            key = _programs.key_of(graph, heads, others), self.optimizer._signature(), *indices.values()
            last = self._last
            if last is not None and last.serves(key, graph):
                _programs.count_pass(graph, False)
            else:
                last = self._attach(key, graph, heads, others, indices, states)
            if last.runner.plan.fallbacks and policies.policy() == "error":
                policies.enforce(last.runner.plan.fallbacks, "error")
            _programs.run_phase(graph, last.runner, "step")
            for k in indices:
                leaf, gradient = graph.leaves[k], backward.gradients[k]
                leaf.store.writes += 1
                if (result := last.results.get(("grad", last.names[k]))) is not None:
                    gradient.store.deferred = _Kept(gradient, result)
                else:
                    gradient.withhold(_FUSED_AWAY.format(leaf.name))
            return [_copy(last.results["output", k]) for k in range(len(heads) + len(others))], {}

        backward.finish(run)

    def detach(self) -> None:
        """Look for the weights' states again at the next step."""
        if self._last is not None:
            self._last.runner.detach()
        self._last = None

    def _attach(
        self,
        key: Hashable,
        graph: Graph,
        heads: Sequence[Value],
        others: Sequence[Value],
        indices: Mapping[int, int],
        states: Mapping[Any, Any],
    ) -> _Attached:
        self.detach()
        new, optimizer = _Attached(key, graph), self.optimizer
        inputs = {**dict(zip(new.names, new.stores, strict=True)), SETTINGS: self._settings}
        for k, index in indices.items():
            held = states[index]
            held = () if held is None else held if isinstance(held, tuple | list) else (held,)
            for name, array in zip(optimizer.states, held, strict=True):
                array._store.make_table()
                inputs[state_name(new.names[k], name)] = array._store
        made: list[Runner] = []

        def make() -> Runner:
            setup = _programs.setup_of(graph, heads, others)
            small = {name for name in setup.wanted if inputs[name].size <= _LARGEST_KEPT}
            wanted = {name: want._replace(kept=name in small) for name, want in setup.wanted.items()}
            rules = {new.names[k]: optimizer._rule(index) for k, index in indices.items()}
            rules |= {name: replace(rule, lazy=True) for name, rule in rules.items() if setup.specs[name].keyed}
            request = Request(setup.arguments.outputs, True, wanted, stepping=True, rules=rules)
            made.append(_programs.accepted(replace(setup, wanted=wanted).plan(request)))
            return made[-1]

        new.runner = self._cache.attached((key, *new.names), by_slot(inputs), new.results, make)
        _programs.count_pass(graph, bool(made))
        self._last = new
        return new


def _copy(store: Store) -> Store:
    return Store(store.layout, store.shape, [buffer.copy() for buffer in store.read()], store.count)
