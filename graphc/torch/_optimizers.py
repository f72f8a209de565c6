"""Trains a compiled function's weights by the groups of PyTorch's optimizers, on the tensors of `optimizer.state`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain, repeat
from operator import attrgetter, is_
from typing import Any

import torch
from torch.optim import optimizer as torch_optimizer

from graphc._engine.training import Weight
from graphc.optimizer import Optimizer
from graphc.passes.model.assembly import grad_name
from graphc.passes.model.update import Rule
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, UnsupportedError
from graphc.runtime.memory.store import Store
from graphc.torch._formulas import Formula, SparseAdam, formula_for
from graphc.torch._tensors import require_supported, shared, zeros_like
from graphc.torch._watch import Snapshot

_data_ptr, _grad = torch.Tensor.data_ptr, attrgetter("grad")


class Optimizers:
    """The user's optimizers, and the options of `compile_step` that belong to them."""

    def __init__(self, given: Any, clip_grad_norm: float | None, lazy: bool) -> None:
        self.members: list[torch.optim.Optimizer] = list(given) if isinstance(given, list | tuple) else [given]
        if not self.members or not all(isinstance(member, torch.optim.Optimizer) for member in self.members):
            raise InvalidTypeError(f"optimizer is {given!r:.80}; expected a torch.optim.Optimizer, or a list of them")
        self.clip_grad_norm, self.lazy = clip_grad_norm, lazy
        self.parameters()

    def parameters(self) -> list[torch.Tensor]:
        """All that they train, after a check that the step can stand in for theirs."""
        for member in self.members:
            formula_for(member)
            if any(_hooks(member)):
                raise UnsupportedError(
                    f"{type(member).__name__} has a hook on step(), which the compiled step would skip. Remove it, "
                    "and do its work before or after the step."
                )
            if any(group.get("differentiable") for group in member.param_groups):
                raise UnsupportedError("an optimizer with differentiable=True cannot be compiled")
        found = [p for member in self.members for group in member.param_groups for p in group["params"]]
        if len(set(map(id, found))) < len(found):
            raise InvalidValueError("a parameter is given to the optimizers twice; each needs one place in one group")
        return found

    def require_rows(self, trained: Mapping[str, torch.Tensor], stypes: Mapping[str, str]) -> None:
        """SparseAdam's result is defined by the rows that a gradient stores."""
        groups = [group for member, group in self.groups() if formula_for(member) is SparseAdam]
        sparse = {id(p) for group in groups for p in group["params"]}
        for name, parameter in trained.items():
            if id(parameter) in sparse and stypes[grad_name(name)] != "row_sparse":
                raise InvalidValueError(f"SparseAdam needs sparse gradients, and that of {name} is dense. Use Adam.")

    def groups(self) -> list[tuple[torch.optim.Optimizer, dict[str, Any]]]:
        return [(member, group) for member in self.members for group in member.param_groups]


def _hooks(optimizer: torch.optim.Optimizer) -> tuple[Mapping[int, Any], ...]:
    return (
        optimizer._optimizer_step_pre_hooks,
        optimizer._optimizer_step_post_hooks,
        torch_optimizer._global_optimizer_pre_hooks,
        torch_optimizer._global_optimizer_post_hooks,
    )


class _Part(Optimizer):
    """The parameters of one group that have taken the same number of steps, as one of the engine's optimizers."""

    _clip_epsilon = 1e-6  # as in clip_grad_norm_

    def __init__(self, *, title: str, formula: Formula, lazy: bool, clip_grad_norm: float | None) -> None:
        super().__init__(clip_global_norm=clip_grad_norm)
        self.formula, self.states, self._more_settings = formula, formula.states, formula.settings
        self._compiled = Rule(
            title,
            lambda x, _: formula.apply(x),
            formula.states,
            (),
            lazy,
            1,
            1,
            formula.missed,
            more_settings=formula.settings,
        )
        self.members = _Members()  # apart, since setting an attribute here would compile the step again

    def _rule(self, key: Any, lr_mult: float | None = None, wd_mult: float | None = None) -> Rule:
        return self._compiled

    def _write_settings(self, settings: Any, step: int) -> None:
        group, step = self.members.group, self.members.steps + 1
        settings[0], *more = self.formula.numbers(group, step)
        settings[1], settings[2], settings[3] = group.get("weight_decay", 0), -1 if group["maximize"] else 1, step
        for k, value in enumerate(more, 4):
            settings[k] = value

    def _took_step(self, step: int) -> None:
        self.members.count(step)


class _Members:
    """A part's group and its counts of steps. A new state joins `optimizer.state` only once a step has been taken."""

    def reset(self, optimizer: torch.optim.Optimizer, group: dict[str, Any], steps: int) -> None:
        self.optimizer, self.group, self.steps = optimizer, group, steps
        self.counters: list[tuple[Any, Any]] = []  # each count is `holder[key]`
        self.new: list[tuple[torch.Tensor, dict[str, Any]]] = []

    def counts(self) -> set[float]:
        return {holder[key] for holder, key in self.counters}

    def count(self, step: int) -> None:
        for holder, key in self.counters:
            holder[key] = step
        for parameter, state in self.new:
            self.optimizer.state[parameter].update(state)
        self.steps = step
        self.optimizer._opt_called = True  # type: ignore[attr-defined]  # or a scheduler warns that it came first


class Update:
    """Binds the parameters in `trained` to their groups and states, and notices when it has to do so again."""

    def __init__(self, optimizers: Optimizers, trained: Mapping[str, torch.Tensor]) -> None:
        self._optimizers, self._trained = optimizers, trained
        self._parts: dict[Hashable, _Part] = {}
        self._snapshot: Snapshot | None = None
        self.parameters = optimizers.parameters()
        self.state_tensors: list[torch.Tensor] = []
        self.tensors: dict[str, list[torch.Tensor]] = {}  # each parameter and its states

    def has_same_parameters(self) -> bool:
        return set(map(id, self._optimizers.parameters())) == set(map(id, self.parameters))

    def holds(self) -> bool:
        """Whether the weights that `weights` last gave are still right."""
        if self._snapshot is None or not self._snapshot.holds() or not all(map(is_, self._listed(), self._objects)):
            return False
        for part in self._used:
            members = part.members
            if members.new or part.formula.of(members.group) != part.formula:
                return False
            if members.counters and members.counts() != {members.steps}:
                return False
        return list(map(_data_ptr, self.state_tensors)) == self._addresses

    def after_step(self) -> None:
        """A step stores no gradients, and any from before are stale."""
        if not all(map(is_, map(_grad, self.parameters), repeat(None))):
            for parameter in self.parameters:
                parameter.grad = None

    def _listed(self) -> Any:
        return chain.from_iterable(self._lists)

    def weights(self, stores: Mapping[str, Store]) -> dict[str, Weight]:
        self._snapshot, self.state_tensors = None, []
        names = {id(parameter): name for name, parameter in self._trained.items()}
        weights, places, self._used = {}, [], list[_Part]()
        for position, (optimizer, group) in enumerate(self._optimizers.groups()):
            formula = formula_for(optimizer).of(group)
            by_steps: dict[int, list[torch.Tensor]] = {}
            for parameter in (p for p in group["params"] if id(p) in names):
                by_steps.setdefault(_steps(formula, optimizer.state.get(parameter, {})), []).append(parameter)
            for steps, parameters in by_steps.items():
                part = self._part((position, formula, *map(id, parameters)), optimizer, formula)
                (members := part.members).reset(optimizer, group, steps)
                for parameter in parameters:
                    name = names[id(parameter)]
                    states = self._states(members, formula, parameter, name)
                    self.tensors[name] = [parameter, *states]
                    weights[name] = Weight(part, name).hold(stores[name], tuple(map(shared, states)))
                    if state := optimizer.state.get(parameter):
                        places += [(state, key) for key, value in state.items() if isinstance(value, torch.Tensor)]
        self._take_snapshot(places)
        return {name: weights[name] for name in self._trained}

    def _part(self, key: Hashable, optimizer: torch.optim.Optimizer, formula: Formula) -> _Part:
        """The engine keeps its programs for as long as the parts are the same objects."""
        if key not in self._parts:
            lazy = self._optimizers.lazy or isinstance(formula, SparseAdam)
            title, limit = type(optimizer).__name__, self._optimizers.clip_grad_norm
            self._parts[key] = _Part(title=title, formula=formula, lazy=lazy, clip_grad_norm=limit)
        self._used.append(self._parts[key])
        return self._parts[key]

    def _states(self, members: _Members, formula: Formula, parameter: torch.Tensor, name: str) -> list[torch.Tensor]:
        optimizer = members.optimizer
        state, new = optimizer.state.get(parameter, {}), dict[str, Any]()
        if formula.counts and "step" not in state:
            new["step"] = 0 if isinstance(formula, SparseAdam) else torch.zeros((), dtype=_count_dtype(members.group))
        for key in formula.states:
            if (old := state.get(key)) is None:
                new[key] = zeros_like(parameter)
                if start := optimizer.defaults.get("initial_accumulator_value"):
                    new[key].fill_(start)
                continue
            if old.layout is not torch.strided or not old.is_contiguous():  # SGD keeps a sparse gradient's momentum
                new[key] = old = old.to_dense().contiguous()
            require_supported(old, f"the optimizer's {key} for {name}")
            if (old.shape, old.dtype) != (parameter.shape, parameter.dtype):
                raise ShapeError(
                    f"{name} is {tuple(parameter.shape)} {parameter.dtype}, and the optimizer's {key} for it is "
                    f"{tuple(old.shape)} {old.dtype}"
                )
        whole = state | new
        if formula.counts:
            step = whole["step"]
            if isinstance(step, torch.Tensor):
                members.counters.append((step.numpy().reshape(1).data, 0))
                self.state_tensors.append(step)
            else:
                members.counters.append((new if "step" in new else state, "step"))
        members.new += [(parameter, new)] if new else []
        self.state_tensors += (states := [whole[key] for key in formula.states])
        return states

    def _take_snapshot(self, places: list[tuple[Any, Any]]) -> None:
        members, groups = self._optimizers.members, [group for _, group in self._optimizers.groups()]
        places += [(vars(member), key) for member in members for key in ("state", "param_groups", "step")]
        self._lists: Sequence[Any] = [
            *(held for member in members for held in (member.param_groups, member.state.values())),
            *(group["params"] for group in groups),
        ]
        self._objects, self._addresses = list(self._listed()), list(map(_data_ptr, self.state_tensors))
        self._snapshot = Snapshot(
            [*places, *((group, "params") for group in groups)], [*self._lists, *chain(*map(_hooks, members))]
        )


def _steps(formula: Formula, state: Mapping[str, Any]) -> int:
    """SGD does not count, but its first step differs from the others."""
    return int(state.get("step", 0)) if formula.counts else int(state.get("momentum_buffer") is not None)


def _count_dtype(group: Mapping[str, Any]) -> torch.dtype:
    return torch_optimizer._get_scalar_dtype(is_fused=group.get("fused"))
