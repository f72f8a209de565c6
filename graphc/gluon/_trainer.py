"""`Trainer`: an optimizer with the parameters that it updates."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from graphc import kvstore as kv
from graphc import optimizer as optimizers
from graphc._disk.access import PathLike
from graphc._distributed import replicas, splitting
from graphc._distributed.team import Team
from graphc._engine.arguments import Arguments
from graphc._engine.compiled import Compiled
from graphc._engine.programs import remember
from graphc._engine.training import Weight
from graphc._explain import Described
from graphc.autograd import _computing, _programs
from graphc.autograd._computing import Backward
from graphc.autograd._tape import Gradient, Recording, Value, state
from graphc.gluon import _states
from graphc.gluon._keyed import KeyedParameter
from graphc.gluon._parameter import Parameter, no_values
from graphc.ndarray._convert import wrap
from graphc.optimizer import Optimizer
from graphc.optimizer._apply import specs_of
from graphc.optimizer._base import number
from graphc.optimizer._parts import ByPattern, members, optimizer_of, resolved
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from graphc.runtime.memory.store import Store

_LAZY_IN_MXNET = (optimizers.SGD, optimizers.Adam, optimizers.AdaGrad)
_LARGEST_KEPT = 1 << 16  # the elements of a parameter whose gradient a step also stores


class Trainer(Described):
    """`step` updates `params` from their gradients. After `backward`, the two run as one compiled program.

    SGD, Adam and AdaGrad change only the rows that a row_sparse gradient stores, unless `lazy_update` is False.
    `optimizer` may be a dict with one for each part. The reports, such as `explain`, describe the last step.
    With `comm`, every rank holds all the parameters, and a step uses the sum of the ranks' gradients.
    """

    def __init__(
        self,
        params: Any,
        optimizer: Optimizer | str | Mapping[str, Optimizer | str],
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
        *,
        comm: Any = None,
    ) -> None:
        params = list(params.values()) if isinstance(params, Mapping) else params
        if not isinstance(params, list | tuple) or not all(isinstance(p, Parameter) for p in params):
            raise InvalidTypeError(f"params is {params!r:.80}; expected a list or dict of Parameters: collect_params()")
        kv._require_local(kvstore)
        if compression_params:
            raise UnsupportedError("gradients are not compressed: leave compression_params out")
        given = optimizer.values() if isinstance(optimizer, Mapping) else [optimizer]
        if optimizer_params and not any(isinstance(one, str) for one in given):
            raise InvalidValueError("optimizer_params goes with an optimizer's name; this optimizer is made already")
        self._optimizer = resolved(optimizer, lambda name: optimizers.create(name, **(optimizer_params or {})))
        self._params = list(dict.fromkeys(params))
        if isinstance(self._optimizer, ByPattern):
            self._optimizer.require_match([p._full_name for p in self._params if p._grad_req != "null"])
        self._team = None if comm is None else Team.of(comm)
        if self._team and (keyed := [p._full_name for p in self._params if isinstance(p, KeyedParameter)]):
            raise UnsupportedError(
                f"{keyed[0]} is a keyed table, of which a Trainer cannot keep equal copies on all ranks. Call the "
                "block on symbols, and train it in a Module with comm=, which splits the table between the ranks."
            )
        self._compared: set[int] = set()  # the parameters that were found equal on all ranks
        self._weights: dict[int, Weight] = {}  # by the parameter's position, from its first step on
        self._multipliers: list[tuple[float, float]] = []
        self._functions: dict[Hashable, Compiled] = {}
        self._last: tuple[Hashable, Compiled] | None = None

    @property
    def optimizer(self) -> Any:
        """The optimizer, or a dict of them by pattern if each part has its own."""
        return self._optimizer.by_pattern if isinstance(self._optimizer, ByPattern) else self._optimizer

    @property
    def learning_rate(self) -> float:
        """The present learning rate. It is an error if the parts have different ones."""
        if len(rates := {optimizer.learning_rate for optimizer in members(self._optimizer).values()}) > 1:
            raise InvalidValueError("the parts have different learning rates: ask trainer.optimizer[pattern]")
        return rates.pop()

    def set_learning_rate(self, lr: float) -> None:
        """Set the learning rate for the steps to come. It is an error with a schedule."""
        for optimizer in members(self._optimizer).values():
            optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update each parameter by its gradient over `batch_size`.

        One that no backward pass has reached since the last step is an error, or with `ignore_stale_grad` stays.
        With `comm`, `batch_size` is this rank's own, which may be 0, and the divisor is its sum over the ranks.
        """
        if (multipliers := [(p.lr_mult, p.wd_mult) for p in self._params]) != self._multipliers:
            self._multipliers = multipliers
            self._forget_functions()
        if self._team is not None:
            with self._team.together("Trainer.step"):
                return self._step_together(self._team, number("batch_size", batch_size, 0), ignore_stale_grad)
        if type(batch_size) is not int or batch_size <= 0:
            batch_size = number("batch_size", batch_size, math.ulp(0))
        fresh, backward = self._fresh(ignore_stale_grad), state.waiting
        if fresh and backward is not None and self._fuses(backward, fresh):
            backward.finish(functools.partial(self._step, fresh, 1 / batch_size))
        elif fresh:
            _computing.flush()
            self._update({k: gradient.store for gradient, k in fresh.items()}, 1 / batch_size)
        for gradient in fresh:
            gradient.fresh = False

    update = step

    def _step_together(self, team: Team, batch_size: float, ignore_stale: bool) -> None:
        """A gradient that is stale on some ranks counts as zero there."""
        fresh = self._fresh(ignore_stale)
        _computing.flush()
        own = {k: gradient.store for gradient, k in fresh.items()}
        sizes, reached = zip(*team.gather("batch sizes", (batch_size, list(own))), strict=True)
        params = {k: self._params[k] for k in sorted(set().union(*reached))}
        facts = splitting.optimizer_facts({f"parameter {k}": self._weight(k) for k in params})
        facts["the learning rate"] = [member.learning_rate for member in members(self._optimizer).values()]
        for k in params.keys() - self._compared:
            facts[f"the checksum of {params[k]._full_name}"] = replicas.checksum(params[k]._array()._store)
        splitting.require_alike(team.gather("Trainer", facts))
        self._compared.update(params)
        grads = replicas.summed(team, {k: own.get(k) or no_values(p.grad()._store) for k, p in params.items()})
        if grads and sum(sizes):
            self._update({k: grads[k] for k in params}, 1 / sum(sizes))
        for gradient in fresh:
            gradient.fresh = False

    def _fresh(self, ignore_stale: bool) -> dict[Gradient, int]:
        fresh = {}
        for index, param in enumerate(self._params):
            if param._grad_req == "null" or (ignore_stale and param._data is None):
                continue
            gradient = (param._array() if param._data is None else param._data)._leaf.gradient
            if gradient.fresh:
                fresh[gradient] = index
            elif not ignore_stale:
                raise InvalidValueError(
                    f"no backward pass has reached {param._full_name} since the last step. If the model uses only "
                    "some of its parameters, call step(..., ignore_stale_grad=True)."
                )
        return fresh

    def _fuses(self, backward: Backward, fresh: Mapping[Gradient, int]) -> bool:
        """It can if the backward pass makes all of those gradients, and reads each weight in place, by one name."""
        for gradient in fresh:
            if (leaf := backward.gradients.get(gradient)) is None or leaf.writes is None or leaf.store.layout == "csr":
                return False
        in_place = [leaf.store.base or leaf.store for leaf in backward.graph.leaves if leaf.writes is not None]
        return len(set(in_place)) == len(in_place) and (
            isinstance(self._optimizer, ByPattern) or self._optimizer._has_rule()
        )

    def _step(
        self,
        fresh: Mapping[Gradient, int],
        scale: float,
        graph: Recording,
        heads: Sequence[Value],
        others: Sequence[Value],
    ) -> list[Store]:
        indices = [fresh.get(leaf.gradient) for leaf in graph.leaves]  # type: ignore[arg-type]
        function = known = self._known(key := (_programs.key_of(graph, heads, others), *indices))
        if function is None:
            function = _programs.compiled(graph, heads, others, _LARGEST_KEPT)
            function.how_to_keep = "Read it between backward() and step()."
            function.train({n: self._weight(k) for n, k in zip(function.specs, indices, strict=True) if k is not None})
            self._last = key, remember(self._functions, key, function, _programs.KEPT)
        _programs.count_pass(graph, known is None)
        if (grads := _programs.gradients(function, graph)) != function.grads:
            function.write_gradients_to(grads)
        function.step(_programs.feed(function, graph), scale)
        return function.take_outputs()

    def _update(self, grads: Mapping[int, Store], scale: float) -> None:
        """The update alone. A csr parameter may gain values anywhere, so it is updated as a dense array."""
        names = _programs.distinct(self._params[k]._full_name for k in grads)
        weights = dict(zip(names, map(self._weight, grads), strict=True))
        if (function := self._known(key := tuple(grads))) is None:
            function = Compiled(Arguments(()), specs_of(weights), {})
            function.train(weights)
            self._last = key, remember(self._functions, key, function, _programs.KEPT)
        arrays = [(p._data, wrap(self._weights[k].arrays[0])) for k in grads if (p := self._params[k]).stype == "csr"]
        for sparse, dense in arrays:
            sparse.copyto(dense)
        function.update(dict(zip(names, grads.values(), strict=True)), scale)
        for sparse, dense in arrays:
            dense.copyto(sparse)

    def _known(self, key: Hashable) -> Compiled | None:
        """The function of that key, if there is one. Only the last to be used keeps its memory."""
        if self._last is not None:
            if self._last[0] == key:
                return self._last[1]
            self._last[1].release()
        function = self._functions.get(key)
        self._last = None if function is None else (key, function)
        return function

    def _forget_functions(self) -> None:
        self._functions, self._last = {}, None

    def _new_weight(self, index: int) -> Weight:
        param = self._params[index]
        optimizer, array = optimizer_of(self._optimizer, param._full_name), param._array().detach()
        weight = Weight(optimizer, index, lazy=True if isinstance(optimizer, _LAZY_IN_MXNET) else None)
        held = array.tostype("default") if array.stype == "csr" else array
        return weight.hold(held._store, optimizer.create_state(index, array))

    def _weight(self, index: int) -> Weight:
        weight = self._weights[index] = self._weights.get(index) or self._new_weight(index)
        weight.lr_mult, weight.wd_mult = (None if x == 1 else x for x in self._multipliers[index])
        return weight

    def _described(self) -> Compiled:  # type: ignore[override]
        if self._last is None or not self._last[1].arguments.outputs:
            raise InvalidValueError(
                "there is no step to describe: call step() right after backward(), or ask the block"
            )
        return self._last[1]

    def save_states(self, fname: PathLike) -> None:
        """Write the optimizer's settings and states, and each parameter's count of steps."""
        _states.save(fname, self._optimizer, self._weights, len(self._params))

    def load_states(self, fname: PathLike) -> None:
        """Go on from what `save_states` wrote for the same parameters and kind of optimizer, with its settings."""
        self._weights = _states.load(fname, self._optimizer, self._new_weight, len(self._params))
        self._forget_functions()
