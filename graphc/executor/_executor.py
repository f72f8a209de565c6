"""A symbol bound to arrays, which runs as generated code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from graphc._running.report import FallbackReport
from graphc.executor import _hooks
from graphc.executor._engine import Engine
from graphc.ndarray._convert import as_store, assign, wrap
from graphc.ndarray._values import check_cast
from graphc.runtime.errors import InvalidTypeError, ShapeError, UnsupportedError
from graphc.runtime.keyed.store import KeyedStore
from graphc.symbol._inference import require_known


class Executor:
    """Made by `Symbol.simple_bind` and `Symbol.bind`. Calls from several threads take turns.

    `outputs` and the gradients are overwritten by the next call. `grad_dict` and `grad_arrays` hold None for an
    argument whose gradient is not wanted.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.arg_dict, self.aux_dict, self.grad_dict = engine.arg_dict, engine.aux_dict, engine.grad_dict
        self.outputs = engine.outputs

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("an executor cannot be pickled or copied. Send its symbol and arg_dict, and bind again.")

    @property
    def arg_arrays(self) -> list[Any]:
        return list(self.arg_dict.values())

    @property
    def aux_arrays(self) -> list[Any]:
        return list(self.aux_dict.values())

    @property
    def grad_arrays(self) -> list[Any]:
        return [self.grad_dict[name] for name in self.grad_dict]

    @property
    def output_dict(self) -> dict[str, Any]:
        return {entry.name: out for entry, out in zip(self._engine.setup.arguments.outputs, self.outputs, strict=True)}

    @property
    def optimizer_states(self) -> dict[str, dict[str, Any]]:
        """For each trained parameter, its optimizer's state arrays by name. They are the arrays that `step` updates."""
        states = self._engine.training.by_weight if self._engine.training else {}
        return {name: {state: wrap(store) for state, store in its.items()} for name, its in states.items()}

    def storage_types(self) -> dict[str, str]:
        """The storage type of each argument, of each result as `NAME_output`, and of each gradient as `grad(NAME)`."""
        return dict(self._engine.stypes)

    def fallback_report(self) -> FallbackReport:
        """Where a sparse value becomes dense or a table is swept: what it costs, why, and what to do."""
        return self._engine.programs.report()

    def explain(self) -> Any:
        """What the compiler decided: every value's storage and bytes, the kernels, and the generated code."""
        return _hooks.explain_executor(self._engine)

    def profile(self, /, **feed: Any) -> Any:
        """Each kernel's time and bytes moved on those inputs. The weights and states stay as they were."""
        with self._engine.lock, self._engine.keyed.locked():
            return _hooks.profile_executor(self._engine, feed)

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy values into the arguments and auxiliary states."""
        pairs = []
        for own, given, what in (
            (self.arg_dict, arg_params, "arg_params"),
            (self.aux_dict, aux_params or {}, "aux_params"),
        ):
            require_known(() if allow_extra_params else given, own, what)
            pairs += [(name, own[name]._store, as_store(value, name)) for name, value in given.items() if name in own]
        for name, target, source in pairs:
            if isinstance(target, KeyedStore):
                target.require_like(source, name)
                continue
            if source.shape != target.shape:
                raise ShapeError(f"{name} has shape {source.shape}, and was bound with shape {target.shape}")
            check_cast(source.read()[0], target.dtype, name)
        with self._engine.lock:
            for name, target, source in pairs:
                assign(target, wrap(source), name)

    def forward(self, /, is_train: bool = False, **feed: Any) -> list[Any]:
        """Copy the named inputs in, and compute the outputs. The batch size may differ from call to call."""
        if type(is_train) is not bool and not isinstance(is_train, int | np.bool_ | None):
            raise InvalidTypeError(f"is_train is of type {type(is_train).__name__}. Inputs go by name: forward(x=...).")
        return self._engine.forward(bool(is_train), feed)

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Compute the gradients of the last forward pass. Without `out_grads`, each output's gradient is ones."""
        self._engine.backward(out_grads)

    def step(self, /, **feed: Any) -> list[Any]:
        """Forward, backward and update as one program. The outputs are those from before the update."""
        return self._engine.step(feed)


def engine_of(executor: Executor) -> Engine:
    """The one way in for the rest of graphc, which keeps the executor's own names for users."""
    return executor._engine
