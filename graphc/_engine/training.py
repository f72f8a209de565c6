"""The optimizer's side of a step: each weight's states, its count of steps, and the rows that are behind."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from graphc._engine.lag import Lag
from graphc.ndarray._convert import wrap
from graphc.ndarray._layouts import stored_values
from graphc.passes.model.inputs import Spec
from graphc.passes.model.update import NOT_FINITE, SETTINGS, USUAL_SETTINGS, Rule, state_name
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, NotFiniteError, UnsupportedError
from graphc.runtime.memory.changes import RowMarks
from graphc.runtime.memory.store import Store

if TYPE_CHECKING:
    from graphc.optimizer import Optimizer


@dataclass(eq=False, slots=True)
class Weight:
    """How one array is trained. The optimizer knows it by `key`, and its own options win over the three after that.

    `steps` counts its updates so far, by default from the optimizer's `begin_num_update`.
    """

    optimizer: Optimizer
    key: Hashable
    lr_mult: float | None = None
    wd_mult: float | None = None
    lazy: bool | None = None
    steps: int = -1
    by_rule: bool = False  # also if the optimizer overrides `update`, as it may to call its base's
    state: Any = field(init=False, default=None)  # as the optimizer's `create_state` made it
    arrays: tuple[Store, ...] = field(init=False, default=())  # the array, and then the states of a `rule`
    lag: Lag | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        if self.steps < 0:
            self.steps = self.optimizer.begin_num_update
        self.by_rule |= self.optimizer._has_rule()

    def hold(self, store: Store, state: Any = ...) -> Self:
        """Train that store, with a new state or with the given one: None, an array or a store, or a tuple of those."""
        self.state = self.optimizer.create_state(self.key, wrap(store)) if state is ... else state
        states = listed(self.state) if self.by_rule else ()
        arrays = store, *(x if isinstance(x, Store) else x._store for x in states)
        if arrays != self.arrays:
            self.arrays, self.lag = arrays, None
        self.make_tables()
        return self

    @property
    def states(self) -> dict[str, Store]:
        return dict(zip(self.optimizer.states, self.arrays[1:], strict=False))

    def make_tables(self) -> None:
        """An update may add rows to a row-sparse array, which other code may have made compact."""
        for store in self.arrays:
            store.make_table()

    def forget_lag(self) -> None:
        if self.lag is not None:
            self.lag.flush()
            self.lag = None


def listed(state: Any) -> tuple[Any, ...]:
    """The arrays in what an optimizer's `create_state` has made."""
    return () if state is None else tuple(state) if isinstance(state, tuple | list) else (state,)


class Training:
    """The weights of one function, in parts that have one optimizer and one count of steps.

    Programs stay right for as long as `key` is equal.
    """

    def __init__(self, weights: Mapping[str, Weight], specs: Mapping[str, Spec]) -> None:
        self.weights, self._keyed = dict(weights), {name for name in weights if specs[name].keyed}
        parts: dict[tuple[int, int], list[Weight]] = {}
        for weight in weights.values():
            parts.setdefault((id(weight.optimizer), weight.steps), []).append(weight)
        self._parts = [(part[0].optimizer, part[0].optimizer._signature(), part) for part in parts.values()]
        self._part_of = {weight: k for k, part in enumerate(parts.values()) for weight in part}
        self.optimizers = list({id(optimizer): optimizer for optimizer, _, _ in self._parts}.values())
        self.key = (
            [(id(optimizer), signature) for optimizer, signature, _ in self._parts],
            [(name, self._part_of[w], w.key, w.lr_mult, w.wd_mult, w.lazy) for name, w in weights.items()],
        )
        self.clip_norm, self.not_finite = self._common("clip_global_norm"), self._common("not_finite")
        self.clip_epsilon = self._common("_clip_epsilon") or 0.0
        clips = all(optimizer.clip_gradient is not None for optimizer in self.optimizers)
        self.largest_norm = math.inf if clips else sys.float_info.max  # clipping makes an infinity finite
        self.fuses = all(weight.by_rule for weight in weights.values())
        self._require_supported()
        widths = (USUAL_SETTINGS + len(optimizer._more_settings) for optimizer, _, _ in self._parts)
        self._starts = starts = [0, *accumulate(widths)]
        self._settings = Store("dense", (starts[-1],), [np.zeros(starts[-1])])
        self._words: list[Any] = [self._settings.buffers[0][start:end].data for start, end in pairwise(starts)]
        self._rules: dict[str, Rule] = {}

    def _common(self, option: str) -> Any:
        if len(values := {getattr(optimizer, option) for optimizer in self.optimizers}) > 1:
            raise InvalidValueError(f"{option} holds for the whole step, so every part needs the same; it is {values}")
        return next(iter(values), None)

    def _require_supported(self) -> None:
        for name, weight in self.weights.items():
            if not weight.by_rule:
                kind = weight.optimizer.__class__.__name__
                if len(self.optimizers) > 1:
                    raise InvalidTypeError(
                        f"{kind} overrides update(), so it cannot be one of several optimizers; write a rule()"
                    )
                if name in self._keyed:
                    raise UnsupportedError(
                        f"the keyed table {name!r} needs an optimizer with a rule(), not an update()"
                    )
                if self.clip_norm is not None:
                    raise InvalidValueError(f"{kind} overrides update(), and clip_global_norm needs a rule()")
            elif weight.arrays and len(weight.arrays) != 1 + len(weight.optimizer.states):
                raise InvalidValueError("the optimizer's states have changed since it was bound; bind again")

    def holds(self) -> bool:
        """Whether the options that are compiled into a step, and the parts, are still as they were."""
        for optimizer, signature, part in self._parts:
            if optimizer._signature() != signature:
                return False
            steps = part[0].steps
            for weight in part:
                if weight.steps != steps:
                    return False
        return True

    def states(self) -> dict[str, Store]:
        """The optimizers' states, named `state(weight)`."""
        return {state_name(n, state): store for n, w in self.weights.items() for state, store in w.states.items()}

    def arrays(self) -> dict[str, Store]:
        return {name: weight.arrays[0] for name, weight in self.weights.items() if weight.arrays} | self.states()

    def stores(self) -> dict[str, Store]:
        return self.arrays() | {SETTINGS: self._settings}

    def rules(self) -> dict[str, Rule]:
        """Weights that are trained alike share their rule, so that it is built and analysed once."""
        if self._rules:
            return self._rules
        rules, alike = dict[str, Rule](), dict[Hashable, Rule]()
        for name, weight in self.weights.items():
            part, own = self._part_of[weight], (weight.key, weight.lr_mult, weight.wd_mult)
            key = part, weight.optimizer._multipliers(*own), weight.lazy, name in self._keyed
            if key not in alike:
                rule = weight.optimizer._rule(*own)
                lazy = True if name in self._keyed else weight.lazy if rule.lazy is None else rule.lazy
                alike[key] = replace(rule, lazy=lazy, start=self._starts[part], length=self._starts[-1])
            rules[name] = alike[key]
        self._rules = rules
        return rules

    def lags(self, able: Collection[str]) -> dict[str, Lag]:
        """Of the weights that are `able` to, those that may lag now: no other library or larger array sees them."""
        found = {}
        for name in able:
            weight = self.weights[name]
            lag = weight.lag = weight.lag or Lag(name, weight.arrays, self.rules()[name])
            for store in weight.arrays:
                if store.exports or store.base:
                    break
                if store.deferred is not lag and store.deferred is not None:
                    store.read()
            else:
                found[name] = lag
        return found

    def marks(self, by_rows: Collection[str]) -> dict[str, RowMarks]:
        """Of the weights that are updated `by_rows`, those that a checkpoint holds: their changed rows are noted."""
        return {name: saved.marks for name in by_rows if (saved := self.weights[name].arrays[0].saved) is not None}

    def write_settings(self, scale: float) -> None:
        for (optimizer, _, part), words in zip(self._parts, self._words, strict=True):
            optimizer._write_settings(words, part[0].steps + 1)
            words[2] *= scale

    def settings(self) -> tuple[float, ...]:
        """What `write_settings` wrote."""
        return tuple(self._settings.buffers[0].tolist())

    def count_step(self) -> None:
        """Count the step that `write_settings` prepared. Doing so twice does no harm."""
        for (optimizer, _, part), words in zip(self._parts, self._words, strict=True):
            steps = int(words[3])
            for weight in part:
                weight.steps = steps
            optimizer._took_step(steps)

    def count_skipped(self) -> None:
        for optimizer in self.optimizers:
            optimizer.num_skipped += 1

    def update_apart(self, grads: Mapping[str, Store], scale: float, not_finite: str | None) -> bool:
        """Call an optimizer that overrides `update` for each weight, with that weight's options for the time being."""
        values = [stored_values(grads[name]) for name in self.weights]  # which may raise, before the first update
        if (not_finite := not_finite or self.not_finite) and not all(np.isfinite(v).all() for v in values):
            if not_finite != "skip":
                raise NotFiniteError(NOT_FINITE)
            self.count_skipped()
            return False
        options = vars(optimizer := self.optimizers[0])
        own = {key: options[key] for key in ("rescale_grad", "lazy_update", "lr_mult", "wd_mult")}
        try:
            options["rescale_grad"] *= scale
            for key in ("lr_mult", "wd_mult"):
                options[key] = {w.key: x for w in self.weights.values() if (x := getattr(w, key)) is not None} | own[
                    key
                ]
            for name, weight in self.weights.items():
                options["lazy_update"] = weight.lazy if own["lazy_update"] is None else own["lazy_update"]
                optimizer.update(weight.key, wrap(weight.arrays[0]), wrap(grads[name]), weight.state)
                weight.steps += 1
        finally:
            options.update(own)
        return True
