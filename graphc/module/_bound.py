"""A graph bound to a module's parameters: the executors, and the order in which they may be called."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from graphc._distributed.module import Alone
from graphc._running import seeds
from graphc.executor import Executor, _binding
from graphc.executor._executor import engine_of
from graphc.executor._not_finite import is_finite
from graphc.executor._setup import Setup
from graphc.executor._training import Training
from graphc.executor._unfused import UnfusedEngine
from graphc.io import DataDesc
from graphc.module._finite import holds_nan
from graphc.module._update import Update
from graphc.ndarray._convert import wrap
from graphc.optimizer import Optimizer
from graphc.optimizer._parts import Parts
from graphc.runtime.errors import InvalidValueError, UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr
from graphc.runtime.memory.store import Store


def prepared(
    symbol: Any,
    variables: Mapping[str, Any],
    ids: Collection[str],
    inputs: Mapping[str, DataDesc],
    dtypes: Mapping[str, str],
    table_scans: str,
    requests: Any,
    policy: str,
    optimizer: Optimizer | Parts | None = None,
) -> Setup:
    """What a variable says of its type wins over what its iterator does. Only float64 is worth passing on."""
    wide = {name: "float64" for name, d in inputs.items() if np.dtype(d.dtype) == np.float64 and name not in ids}
    dtypes = {name: dtype for name, dtype in {**wide, **dtypes}.items() if variables[name].dtype is None}
    stypes = {name: d.stype for name, d in inputs.items() if d.stype and variables[name].stype is None}
    shapes = {name: d.shape for name, d in inputs.items()}
    return _binding.prepare(symbol, None, requests, dtypes, stypes, policy, optimizer, shapes, table_scans)


def executor(setup: Setup, parameters: Mapping[str, Any], ranks: Alone) -> Executor:
    """An executor that shares the parameters, and has inputs of its own."""
    main = setup.accepted()
    arrays = dict(parameters)
    for name, spec in setup.specs.items():
        if name not in arrays:
            arrays[name] = wrap(Store.zeros(spec.layout, spec.shape, spec.dtype))
        elif name in setup.data:  # a parameter that is not trained, which has its value without being fed
            arrays[name]._store.write()
    return ranks.executor(setup, main, arrays)


def unpadded_sizes(passes: Executor, data: Collection[str]) -> range:
    """The batch sizes, up to the bound one, that need no padding: all, unless the graph has that one written in."""
    plan = engine_of(passes).programs.main
    sizes = {plan.shapes[name][0] for name in data}
    most = min(map(expr.hint, sizes), default=0)
    by_rows = all(plan.results["output", k].shape[0] in sizes for k in range(len(passes.outputs)))
    free = all(isinstance(n, Expr) for n in sizes) and not any(guard.op == "eq" for guard in plan.guards)
    return range(1 if by_rows and free else most, most + 1)


class Bound:
    """`passes` runs forward and backward, and `stepper` has the optimizer. They are one unless inputs need gradients.

    `forward_backward` only takes its batch in. If `update` comes next, the three run as the compiled step; if anything
    else does, the two passes run first.
    """

    def __init__(self, passes: Executor, stepper: Executor | None) -> None:
        self.passes, self.stepper = passes, stepper
        self._fuses = passes is stepper and not any(wanted.add for wanted in engine_of(passes).setup.wanted.values())
        self._outputs = passes.outputs
        self._waiting: dict[str, Any] | None = None
        self._fed: dict[str, None] = {}  # the names of the last forward pass's inputs
        self._has_gradients = False
        self._update: Update | None = None

    @property
    def unfused(self) -> UnfusedEngine | None:
        engine = None if self.stepper is None else engine_of(self.stepper)
        return engine if isinstance(engine, UnfusedEngine) else None

    @property
    def training(self) -> Training:
        if (unfused := self.unfused) is not None:
            raise UnsupportedError(
                f"a checkpoint cannot hold the states of {type(unfused.updater.optimizer).__name__}, which overrides "
                "update(). Save without the optimizer's states, or write the optimizer as a rule()."
            )
        if self.stepper is None or (training := engine_of(self.stepper).training) is None:
            raise InvalidValueError("the module has no optimizer yet: call init_optimizer first")
        return training

    def run_waiting(self) -> None:
        """Run both passes on the batch that `forward_backward` took in, if there is one."""
        if (feed := self._waiting) is not None:
            self._waiting = None
            self.forward(feed, True)
            self.backward(None)

    def outputs(self) -> list[Any]:
        self.run_waiting()
        return self._outputs

    def forward(self, feed: Mapping[str, Any], is_train: bool) -> list[Any]:
        self.run_waiting()
        self._outputs, self._fed = self.passes.forward(is_train, **feed), dict.fromkeys(feed)
        return self._outputs

    def backward(self, out_grads: Any) -> None:
        self.run_waiting()
        if self._fed:  # prediction does without labels and weights, and an earlier batch's must not stand in
            engine_of(self.passes).feeder.refuse_stale(self._fed)
        self.passes.backward(out_grads)
        self._has_gradients = True

    def forward_backward(self, feed: Mapping[str, Any]) -> None:
        self.run_waiting()
        engine_of(self.passes).feeder.copy(feed)
        self._waiting = {name: self.passes.arg_dict[name] for name in feed}
        if not self._fuses:
            self.run_waiting()

    def stays_finite(self, feed: Mapping[str, Any]) -> bool:
        """Whether a step on this batch would leave the parameters finite. Both passes run, and leave no trace."""
        passes, wanted = self.passes, engine_of(self.passes).setup.wanted
        written = [*passes.aux_arrays, *(passes.grad_dict[name] for name in wanted if wanted[name].add)]
        before, random = [array.copy() for array in written], seeds.get_state()
        try:
            with engine_of(passes).keyed.on_trial():
                outputs = passes.forward(True, **feed)
                passes.backward()
            results = [*passes.aux_arrays, *(passes.grad_dict[name] for name in wanted)]
            return all(map(is_finite, results)) and not any(holds_nan(out._store.read()[0]) for out in outputs)
        finally:
            self._has_gradients = False
            seeds.set_state(random)
            for array, values in zip(written, before, strict=True):
                values.copyto(array)

    def step(self, feed: Mapping[str, Any]) -> list[Any]:
        assert self.stepper is not None
        self._waiting, self._has_gradients = None, False
        self._outputs = self.stepper.step(**feed)
        return self._outputs

    def update(self) -> None:
        if self._waiting is not None:
            self.step(self._waiting)
            return
        if (self.unfused or self.training) and not self._has_gradients:
            raise InvalidValueError("update() has no gradients to apply: call forward_backward, or backward, first")
        if self.unfused:
            self.unfused.update(engine_of(self.passes))
            return
        assert self.stepper is not None
        if self._update is None:
            self._update = Update(engine_of(self.passes), engine_of(self.stepper))
        self._update.run()
