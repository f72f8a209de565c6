"""The optimizer's side of a compiled step: its states, its count, and the rows that are behind."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from graphc.executor._lag import Lag
from graphc.executor._setup import Setup
from graphc.optimizer import Optimizer
from graphc.optimizer._apply import new_states
from graphc.optimizer._parts import members, optimizer_of
from graphc.passes.model.update import SETTINGS, mark_names, state_name
from graphc.runtime.errors import InvalidTypeError, InvalidValueError
from graphc.runtime.memory.store import Store
from graphc.runtime.process.forking import new_lock


class Training:
    """`states` are named `state(weight)`; with `steps`, they are all that a checkpoint needs of the optimizer."""

    def __init__(self, setup: Setup, arrays: Mapping[str, Any]) -> None:
        assert setup.optimizer is not None
        self.members = list({id(its): its for its in members(setup.optimizer).values()}.values())
        for kind in [type(its) for its in self.members]:
            if kind.update is not Optimizer.update:
                raise InvalidTypeError(
                    f"{kind.__name__} overrides update(), so it cannot be one of several optimizers; write a rule()"
                )
        self.optimizer, self.steps = setup.optimizer, setup.optimizer.begin_num_update
        self.lock = new_lock()  # held by whatever runs a program on the weights
        self._state_names = [tuple(its.states) for its in self.members]
        self.states: dict[str, Store] = {}
        self.by_weight: dict[str, dict[str, Store]] = {}  # the same stores, by their weight's name and their own
        self._arrays: dict[str, dict[str, Store]] = {}  # each weight with its states
        for name in setup.wanted:
            its = optimizer_of(self.optimizer, name)
            self.by_weight[name] = dict(zip(its.states, new_states(its, arrays[name]), strict=True))
            states = {state_name(name, state): store for state, store in self.by_weight[name].items()}
            self.states |= states
            self._arrays[name] = {name: arrays[name]._store, **states}
        self.stores = {**self.states, SETTINGS: Store.zeros("dense", (4 * len(self.members),), "float64")}
        self._settings = self.stores[SETTINGS].buffers[0].data
        self.lags: dict[str, Lag] = {}
        self.marked = self._by_rows = frozenset[str]()  # the weights whose changed rows a step notes, and may note
        self.signature = self.optimizer._signature()

    def allow_lag(self, names: frozenset[str]) -> None:
        """Start again with the optimizer as it now is, under which those weights can lag."""
        if [tuple(its.states) for its in self.members] != self._state_names:
            raise InvalidValueError("the optimizer's states have changed since it was bound; bind again")
        for behind in self.lags.values():
            behind.settle()
        self.signature = self.optimizer._signature()
        self.lags = {name: self.lags[name] for name in names & self.lags.keys()}
        for name in names - self.lags.keys():
            self.lags[name] = Lag(name, self._arrays[name], self.lock)
            self.stores |= self.lags[name].stores

    def allow_marks(self, by_rows: frozenset[str]) -> None:
        """A step changes only some rows of those weights."""
        self._by_rows = by_rows
        self.follow_saved()

    def follow_saved(self) -> None:
        """From now on, note the changed rows of the weights that a checkpoint holds."""
        saved = {name: its for name in self._by_rows if (its := self._arrays[name][name].saved) is not None}
        for name, its in saved.items():
            self.stores.update(zip(mark_names(name), (its.marks.rows, its.marks.period), strict=True))
        self.marked = frozenset(saved)

    def lagging(self) -> frozenset[str]:
        """The weights that may lag now: not those whose memory another library, or a larger array, can see."""
        return frozenset(
            name for name in self.lags if not any(s.exports or s.base for s in self._arrays[name].values())
        )

    def before_step(self) -> None:
        self.optimizer._write_settings(self._settings, self.steps + 1)

    def after_step(self, lagging: frozenset[str], results: Mapping[Hashable, Store]) -> None:
        self.steps += 1
        self.optimizer._took_step(self.steps)
        for name in lagging:
            self.lags[name].record(results["missed", name])
