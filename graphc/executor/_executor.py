"""A symbol bound to arrays, which runs as generated code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from graphc._engine import keyed
from graphc._engine.compiled import Compiled
from graphc._engine.not_finite import NotFinite
from graphc._explain import Explanation, Profile, explain, measure
from graphc._running.report import FallbackReport
from graphc.executor import _traps
from graphc.executor._feeding import Feeder
from graphc.executor._named_arrays import Gradients, NamedArrays
from graphc.ndarray import NDArray
from graphc.ndarray._convert import as_store, assign, wrap
from graphc.ndarray._padded import hides_padding, is_padded, require_no_zero
from graphc.ndarray._values import check_cast
from graphc.passes.model.assembly import grad_name
from graphc.runtime.errors import InvalidTypeError, ShapeError, UnsupportedError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.buffers import allocate, recycled
from graphc.runtime.memory.store import LAYOUT_OF_STYPE, Store
from graphc.symbol._inference import require_known


class Executor:
    """Made by `Symbol.simple_bind` and `Symbol.bind`. Calls from several threads take turns.

    `outputs` and the gradients are overwritten by the next call. `grad_dict` and `grad_arrays` hold None for an
    argument whose gradient is not wanted.
    """

    def __init__(self, function: Compiled, arrays: Mapping[str, NDArray], grads: Mapping[str, NDArray]) -> None:
        """`grads` are the caller's own. `function` has been accepted."""
        for name in filter(lambda name: hides_padding(arrays[name]), arrays):
            function.allow_hidden_padding(name)
        for name in filter(lambda name: is_padded(arrays[name]), arrays):
            if function.skip_padding(name):
                require_no_zero(arrays[name], name)
        arguments, main, specs = function.arguments, function.main, function.specs
        _traps.warn(arguments.outputs, function.wanted, function.training is not None)
        stores, grads = {name: array._store for name, array in arrays.items()}, dict(grads)
        function.use(stores)
        for name in function.wanted.keys() - grads.keys():
            if (stype := main.stypes.get(grad_name(name))) is not None:
                grads[name] = wrap(keyed.new_store(specs[name]._replace(layout=LAYOUT_OF_STYPE[stype])))
        for name in function.keyed.keys() & function.wanted.keys():
            keyed.admit(arguments.variables[name], function.keyed[name])
        if function.training:
            for name, weight in function.training.weights.items():
                weight.hold(stores[name], weight.state if weight.arrays else ...)
            function.use(function.training.stores())
        function.write_gradients_to({name: grad._store for name, grad in grads.items()})
        function.unset = {
            n for n in arguments.names if n in function.data or n not in function.wanted
        } - function.keyed.keys()
        parts = [main.results["output", k] for k in range(len(arguments.outputs))]
        self.outputs = [wrap(Store.zeros(p.layout, function.bound_shape(p.shape), p.dtype)) for p in parts]
        function.results.update((("output", k), output._store) for k, output in enumerate(self.outputs))
        self.arg_dict = NamedArrays({name: arrays[name] for name in arguments.names})
        self.aux_dict = NamedArrays({name: arrays[name] for name in arguments.auxiliary})
        self.grad_dict = Gradients({name: grads.get(name) for name in arguments.names})
        self._function, self._feeder = function, Feeder(function, stores)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("an executor cannot be pickled or copied. Send its symbol and arg_dict, and bind again.")

    @property
    def arg_arrays(self) -> list[NDArray]:
        """The values of `arg_dict`, in the order of the graph's arguments."""
        return list(self.arg_dict.values())

    @property
    def aux_arrays(self) -> list[NDArray]:
        """The values of `aux_dict`, in the order of the graph's auxiliary states."""
        return list(self.aux_dict.values())

    @property
    def grad_arrays(self) -> list[NDArray | None]:
        """The values of `grad_dict`, with None for a gradient that is not wanted."""
        return [self.grad_dict[name] for name in self.grad_dict]

    @property
    def output_dict(self) -> dict[str, NDArray]:
        """The last call's outputs by name. The next call overwrites them."""
        return {entry.name: out for entry, out in zip(self._function.arguments.outputs, self.outputs, strict=True)}

    @property
    def optimizer_states(self) -> dict[str, dict[str, NDArray]]:
        """For each trained parameter, its optimizer's state arrays by name. They are the arrays that `step` updates."""
        training = self._function.training
        weights = training.weights if training and training.fuses else {}
        return {
            name: {state: wrap(store) for state, store in weight.states.items()} for name, weight in weights.items()
        }

    def storage_types(self) -> dict[str, str]:
        """The storage type of each argument, of each result as `NAME_output`, and of each gradient as `grad(NAME)`."""
        return self._function.storage_types()

    def fallback_report(self) -> FallbackReport:
        """Where a sparse value becomes dense or a table is swept: what it costs, why, and what to do."""
        return self._function.report()

    def explain(self) -> Explanation:
        """What the compiler decided: every value's storage and bytes, the kernels, and the generated code."""
        return explain(self._function, with_code=True)

    def profile(self, /, **feed: Any) -> Profile:
        """Each kernel's time and bytes moved on those inputs. The weights and states stay as they were."""
        return measure(self._function, self._feeder.apart(feed))

    def find_not_finite(self, /, is_train: bool = True, **feed: Any) -> NotFinite | None:
        """Where a NaN or an infinity in the outputs or the gradients comes from, or None. No array changes."""
        return self._function.find_not_finite(self._feeder.apart(feed), bool(is_train))

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy values into the arguments and auxiliary states. With `comm`, each rank takes its own rows of a table."""
        pairs = []
        for own, given, what in (
            (self.arg_dict, arg_params, "arg_params"),
            (self.aux_dict, aux_params or {}, "aux_params"),
        ):
            require_known(() if allow_extra_params else given, own, what)
            pairs += [
                (name, own[name]._store, self._own_rows(name, value)) for name, value in given.items() if name in own
            ]
        for name, target, source in pairs:
            if isinstance(target, KeyedStore):
                target.require_like(source, name)
                continue
            if source.shape != target.shape:
                raise ShapeError(f"{name} has shape {source.shape}, and was bound with shape {target.shape}")
            check_cast(source.read()[0], target.dtype, name)
        with self._function.lock:
            for name, target, source in pairs:
                assign(target, wrap(source), name)

    def _own_rows(self, name: str, value: Any) -> Store:
        store, (first, step, whole) = as_store(value, name), self._function.rows_held(name)
        return (
            wrap(store)[first::step]._store
            if step > 1 and store.shape == whole and name not in self._function.keyed
            else store
        )

    def forward(self, /, is_train: bool = False, **feed: Any) -> list[NDArray]:
        """Copy the named inputs in, and compute the outputs. The batch size may differ from call to call."""
        if type(is_train) is not bool and not isinstance(is_train, int | np.bool_ | None):
            raise InvalidTypeError(f"is_train is of type {type(is_train).__name__}. Inputs go by name: forward(x=...).")
        function = self._function
        with function.turn():
            if is_train and function.grads:
                self._feeder.call(function.forward, feed)
            else:
                self._feeder.call(function.predict, feed, bool(is_train))
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Compute the gradients of the last forward pass. Without `out_grads`, each output's gradient is ones."""
        with self._function.lock:
            self._function.backward(() if out_grads is None else self._heads(out_grads))

    def step(self, /, **feed: Any) -> list[NDArray]:
        """Forward, backward and update as one program. The outputs are those from before the update."""
        self._step(feed)
        return self.outputs

    def _step(self, feed: Mapping[str, Any], not_finite: str | None = None) -> bool:
        feeder = self._feeder
        with self._function.turn():
            if feed and not feed.keys() >= feeder.fed:
                feeder.refuse_stale(feed)
            return feeder.call(self._function.step, feed, 1.0, not_finite)

    def _heads(self, out_grads: Any) -> list[Store | None]:
        """Copies, since one may be an output, or of another dtype."""
        names = [entry.name for entry in self._function.arguments.outputs]
        listed = out_grads if isinstance(out_grads, list | tuple | Mapping) else [out_grads]
        given = self._function.arguments.by_name(listed, "out_grads", names)
        values = [given.get(name) for name in names] if isinstance(listed, Mapping) else listed
        heads: list[Store | None] = []
        for name, value, output in zip(names, values, self.outputs, strict=True):
            head = source = None if value is None else as_store(value, f"the gradient of {name}")
            if source is not None:
                if source.shape != output.shape:
                    raise ShapeError(f"the gradient of {name} has shape {source.shape}, and the output {output.shape}")
                memory = recycled if source.layout == "dense" else allocate
                head = Store.made(LAYOUT_OF_STYPE[source.stype], source.shape, output.dtype, 0, memory)
                assign(head, wrap(source), f"the gradient of {name}")
            heads.append(head)
        return heads
