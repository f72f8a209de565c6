"""A graph bound to a module's parameters: the executor, and the order of its calls."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from graphc._distributed.module import Alone
from graphc._engine.compiled import Compiled
from graphc._engine.training import Training
from graphc.executor import Executor, _binding
from graphc.io import DataDesc
from graphc.ndarray import NDArray
from graphc.ndarray._convert import wrap
from graphc.optimizer import Optimizer
from graphc.optimizer._parts import ByPattern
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
) -> Compiled:
    """What a variable says of its type wins over what its iterator does. Only float64 is worth passing on."""
    wide = {name: "float64" for name, d in inputs.items() if np.dtype(d.dtype) == np.float64 and name not in ids}
    dtypes = {name: dtype for name, dtype in {**wide, **dtypes}.items() if variables[name].dtype is None}
    stypes = {name: d.stype for name, d in inputs.items() if d.stype and variables[name].stype is None}
    shapes = {name: d.shape for name, d in inputs.items()}
    return _binding.prepare(symbol, False, None, requests, dtypes, stypes, policy, shapes, table_scans)


def unpadded_sizes(function: Compiled, data: Collection[str]) -> range:
    """The batch sizes, up to the bound one, that need no padding: all, unless the graph has that one written in."""
    plan = function.main
    sizes = {plan.shapes[name][0] for name in data}
    most = min(map(expr.hint, sizes), default=0)
    by_rows = all(plan.results["output", k].shape[0] in sizes for k in range(len(function.arguments.outputs)))
    free = all(isinstance(n, Expr) for n in sizes) and not any(guard.op == "eq" for guard in plan.guards)
    return range(1 if by_rows and free else most, most + 1)


class Bound:
    """An executor that shares the module's parameters, and has inputs of its own.

    `forward_backward` only takes its batch in. If `update` comes next, the three run as the compiled step; if anything
    else does, the two passes run first.
    """

    def __init__(
        self,
        function: Compiled,
        parameters: Mapping[str, NDArray],
        ranks: Alone,
        optimizer: Optimizer | ByPattern | None,
    ) -> None:
        function.accept()
        inputs = {
            n: wrap(Store.zeros(s.layout, s.shape, s.dtype)) for n, s in function.specs.items() if n not in parameters
        }
        self.function, self.optimizer = function, optimizer
        self.executor = Executor(function, {**parameters, **inputs}, {})
        ranks.mark(parameters, function)
        function.unset -= parameters.keys()
        self._waiting: dict[str, NDArray] | None = None
        self._fed: dict[str, None] = {}  # the names of the last forward pass's inputs
        self._has_gradients = False

    @property
    def training(self) -> Training:
        """Of an optimizer whose states a checkpoint can hold."""
        if (training := self.function.training) is None:
            raise InvalidValueError("the module has no optimizer yet: call init_optimizer first")
        if not training.fuses:
            raise UnsupportedError(
                f"a checkpoint cannot hold the states of {type(self.optimizer).__name__}, which overrides "
                "update(). Save without the optimizer's states, or write the optimizer as a rule()."
            )
        return training

    @property
    def trains_with(self) -> Optimizer | ByPattern:
        assert self.optimizer is not None
        return self.optimizer

    def run_waiting(self) -> None:
        """Run both passes on the batch that `forward_backward` took in, if there is one."""
        if (feed := self._waiting) is not None:
            self._waiting = None
            self.forward(feed, True)
            self.backward(None)

    def outputs(self) -> list[NDArray]:
        self.run_waiting()
        return self.executor.outputs

    def forward(self, feed: Mapping[str, Any], is_train: bool) -> list[NDArray]:
        self.run_waiting()
        self._fed = dict.fromkeys(feed)
        return self.executor.forward(is_train, **feed)

    def backward(self, out_grads: Any) -> None:
        self.run_waiting()
        if self._fed:  # prediction does without labels and weights, and an earlier batch's must not stand in
            self.executor._feeder.refuse_stale(self._fed)
        self.executor.backward(out_grads)
        self._has_gradients = True

    def forward_backward(self, feed: Mapping[str, Any]) -> None:
        self.run_waiting()
        self.executor._feeder.copy(feed)
        self._waiting = {name: self.executor.arg_dict[name] for name in feed}
        if self.optimizer is None or self.function.added:
            self.run_waiting()

    def step(self, feed: Mapping[str, Any], not_finite: str | None = None) -> bool:
        """Returns False if the step was skipped."""
        self._waiting, self._has_gradients = None, False
        return self.executor._step(feed, not_finite)

    def update(self) -> None:
        if self._waiting is not None:
            self.step(self._waiting)
        elif (self.optimizer or self.training) and not self._has_gradients:
            raise InvalidValueError("update() has no gradients to apply: call forward_backward, or backward, first")
        else:
            self.function.update(self.function.grads)
