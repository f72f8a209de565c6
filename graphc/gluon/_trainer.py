"""`Trainer`: an optimizer with the parameters that it updates."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from graphc import kvstore as kv
from graphc import optimizer as optimizers
from graphc._disk.access import PathLike
from graphc._files import arrays
from graphc.autograd import _computing
from graphc.autograd._stepping import Stepper
from graphc.autograd._tape import Gradient, state
from graphc.gluon._parameter import Parameter
from graphc.ndarray import array
from graphc.optimizer import Optimizer
from graphc.optimizer._base import number
from graphc.runtime.errors import FormatError, InvalidTypeError, InvalidValueError, UnsupportedError
from graphc.runtime.keyed.store import KeyedStore

_LAZY_IN_MXNET = (optimizers.SGD, optimizers.Adam, optimizers.AdaGrad)
_FORMAT = 1  # of a file of states


class Trainer:
    """`step` updates `params` from their gradients. After `backward`, the two run as one compiled program.

    SGD, Adam and AdaGrad change only the rows that a row_sparse gradient stores, unless `lazy_update` is False.
    """

    def __init__(
        self,
        params: Any,
        optimizer: Optimizer | str,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        params = list(params.values()) if isinstance(params, Mapping) else params
        if not isinstance(params, list | tuple) or not all(isinstance(p, Parameter) for p in params):
            raise InvalidTypeError(f"params is {params!r:.80}; expected a list or dict of Parameters: collect_params()")
        kv._require_local(kvstore)
        if compression_params:
            raise UnsupportedError("gradients are not compressed: leave compression_params out")
        if isinstance(optimizer, str):
            optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        elif optimizer_params:
            raise InvalidValueError("optimizer_params goes with an optimizer's name; this optimizer is made already")
        self._updater = optimizers.Updater(optimizer)
        if optimizer.lazy_update is None and isinstance(optimizer, _LAZY_IN_MXNET):
            optimizer.lazy_update = True
        self._params, self._optimizer, self._scale = list(dict.fromkeys(params)), optimizer, optimizer.rescale_grad
        self._stepper = Stepper(optimizer) if type(optimizer).update is Optimizer.update else None
        self._multipliers = [(1.0, 1.0)] * len(self._params)

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update each parameter by its gradient over `batch_size`.

        One that no backward pass has reached since the last step is an error, or with `ignore_stale_grad` stays.
        """
        if type(batch_size) is not int or batch_size <= 0:
            batch_size = number("batch_size", batch_size, math.ulp(0))
        optimizer, states = self._optimizer, self._updater.states
        fresh = self._fresh(ignore_stale_grad)
        optimizer.rescale_grad = self._scale / batch_size
        self._follow_multipliers()
        for index in fresh.values():
            if index not in states:
                states[index] = optimizer.create_state(index, self._params[index]._array().detach())
        if not self._step_fused(fresh):
            _computing.settle()
            for gradient in fresh:
                if not isinstance(gradient.store, KeyedStore):
                    gradient.store.read()  # which may raise, and so comes before the first update
            for gradient, index in fresh.items():
                self._updater(index, gradient.array, self._params[index]._array().detach())
        for gradient in fresh:
            gradient.fresh = False

    update = step

    def _fresh(self, ignore_stale: bool) -> dict[Gradient, int]:
        fresh = {}
        for index, param in enumerate(self._params):
            if param._grad_req == "null" or (ignore_stale and param._data is None):
                continue
            gradient = param._array()._leaf.gradient
            if gradient.fresh:
                fresh[gradient] = index
            elif not ignore_stale:
                raise InvalidValueError(
                    f"no backward pass has reached {param._full_name} since the last step. If the model uses only "
                    "some of its parameters, call step(..., ignore_stale_grad=True)."
                )
        return fresh

    def _follow_multipliers(self) -> None:
        if (multipliers := [(p.lr_mult, p.wd_mult) for p in self._params]) != self._multipliers:
            self._optimizer.set_lr_mult({k: lr for k, (lr, _) in enumerate(multipliers)})
            self._optimizer.set_wd_mult({k: wd for k, (_, wd) in enumerate(multipliers)})
            self._multipliers = multipliers

    def _step_fused(self, fresh: Mapping[Gradient, int]) -> bool:
        """It can if the waiting backward pass writes just these gradients, and all are at the same step."""
        backward, optimizer = state.waiting, self._optimizer
        if backward is None or self._stepper is None or len(backward.gradients) != len(fresh):
            return False
        indices = {}
        for k, gradient in backward.gradients.items():
            leaf = backward.graph.leaves[k]
            if (
                gradient not in fresh
                or gradient.request != "write"
                or leaf.writes is None
                or leaf.store.layout == "csr"
            ):
                return False
            indices[k] = fresh[gradient]
        counts = {optimizer._counts.get(index, optimizer.begin_num_update) for index in indices.values()}
        if len(counts) != 1 or not backward.admits_keys():
            return False
        step = counts.pop() + 1
        self._stepper.step(backward, indices, self._updater.states, step)
        optimizer._counts.update(dict.fromkeys(indices.values(), step))
        optimizer._took_step(step)
        return True

    def _named_states(self, index: int, held: Any) -> dict[str, Any]:
        held = () if held is None else held if isinstance(held, tuple | list) else (held,)
        return {f"{type(self._optimizer).__name__} {index}.{k}": x for k, x in enumerate(held) if x is not None}

    def save_states(self, fname: PathLike) -> None:
        """Write the optimizer's states and each parameter's count of steps, but not the optimizer's settings."""
        counts = [self._optimizer._counts.get(index, -1) for index in range(len(self._params))]
        saved = {"version": array([_FORMAT], dtype="int64"), "steps": array(counts, dtype="int64")}
        for index, held in self._updater.states.items():
            saved |= self._named_states(index, held)  # type: ignore[arg-type]
        arrays.save(fname, saved)

    def load_states(self, fname: PathLike) -> None:
        """Go on from what `save_states` wrote for the same parameters and kind of optimizer."""
        saved, optimizer = arrays.load(fname), self._optimizer
        if not isinstance(saved, dict) or "steps" not in saved or "version" not in saved:
            raise FormatError(f"{fname} was not written by Trainer.save_states")
        if (version := saved.pop("version").tolist()) != [_FORMAT]:
            raise FormatError(f"{fname} has format version {version}, and this graphc reads {_FORMAT}")
        steps = saved.pop("steps").tolist()
        if not isinstance(steps, list) or not all(type(count) is int and -1 <= count < 2**53 for count in steps):
            raise FormatError(f"{fname} has counts of steps that are not valid")
        if len(steps) != len(self._params):
            raise FormatError(f"{fname} is for {len(steps)} parameters, and the trainer has {len(self._params)}")
        counts = {index: count for index, count in enumerate(steps) if count >= 0}
        states = {index: optimizer.create_state(index, self._params[index]._array().detach()) for index in counts}
        targets = {name: x for index, held in states.items() for name, x in self._named_states(index, held).items()}
        if {name: x.shape for name, x in targets.items()} != {name: x.shape for name, x in saved.items()}:
            raise FormatError(f"{fname} holds the states of another optimizer, or of parameters of other shapes")
        for name, target in targets.items():
            saved[name].copyto(target)
        self._updater.states, optimizer._counts = dict(states.items()), dict(counts.items())
        optimizer.num_update = max(counts.values(), default=optimizer.begin_num_update)
        if self._stepper is not None:
            self._stepper.detach()
