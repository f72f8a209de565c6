"""Training with an optimizer that overrides `update`: forward, backward, and then a call for each parameter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphc.executor._engine import Engine
from graphc.executor._setup import Setup
from graphc.optimizer import Updater
from graphc.passes.pipeline import ModelPlan
from graphc.runtime.errors import UnsupportedError


class UnfusedEngine(Engine):
    """The optimizer knows each parameter by its name."""

    def __init__(self, setup: Setup, main: ModelPlan, arrays: Mapping[str, Any]) -> None:
        assert setup.unfused is not None
        super().__init__(setup, main, arrays, {})
        optimizer, self.updater = setup.unfused, Updater(setup.unfused)
        for name in setup.wanted:
            variable = setup.arguments.variables[name]
            if variable.keyed:
                raise UnsupportedError(f"the keyed table {name!r} needs an optimizer with a rule(), not an update()")
            for multipliers, own in ((optimizer.lr_mult, variable.lr_mult), (optimizer.wd_mult, variable.wd_mult)):
                if own is not None:
                    multipliers.setdefault(name, own)

    def step(self, feed: Mapping[str, Any]) -> list[Any]:
        with self.lock:
            if feed and not feed.keys() >= self.feeder.fed:
                self.feeder.refuse_stale(feed)
            self.forward(True, feed)
            self.backward(None)
            self.update(self)
            return self.outputs

    def update(self, gradients: Engine) -> None:
        with self.lock:
            for name in self.setup.wanted:
                self.updater(name, gradients.grad_dict[name], self.arg_dict[name])


def new_engine(setup: Setup, main: ModelPlan, arrays: Mapping[str, Any]) -> Engine:
    return Engine(setup, main, arrays, {}) if setup.unfused is None else UnfusedEngine(setup, main, arrays)
