"""A symbol bound to arrays, which runs as generated code."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NoReturn

import numpy as np

from graphc._running import seeds
from graphc._running.report import FallbackReport
from graphc._running.runner import Runner
from graphc._running.signals import uninterrupted
from graphc.executor import _traps
from graphc.executor._accumulating import SparseSum
from graphc.executor._feeding import Feeder
from graphc.executor._named_arrays import FusedAway, Gradients, NamedArrays
from graphc.executor._programs import Programs, Variant
from graphc.executor._setup import Compiled, Setup
from graphc.executor._training import Training
from graphc.ndarray._convert import as_store, assign, wrap
from graphc.ndarray._values import check_cast
from graphc.passes.ir import dims
from graphc.passes.ir.mode import SEED
from graphc.passes.model.assembly import grad_name, head_name
from graphc.runtime.errors import GraphcError, InvalidTypeError, InvalidValueError, ShapeError, UnsupportedError
from graphc.runtime.ir.expr import Buffer
from graphc.runtime.memory.store import LAYOUT_OF_STYPE, Store
from graphc.runtime.process.forking import new_lock
from graphc.symbol._inference import require_known

__all__ = ["Executor"]

_NONE: frozenset[str] = frozenset()
_STEP = Variant("step", True)


class Executor:
    """Made by `Symbol.simple_bind` and `Symbol.bind`. Calls from several threads take turns.

    `outputs` and the gradients are overwritten by the next call. `grad_dict` and `grad_arrays` hold None for an
    argument whose gradient is not wanted.
    """

    def __init__(
        self, symbol: Any, setup: Setup, main: Compiled, arrays: Mapping[str, Any], grads: Mapping[str, Any]
    ) -> None:
        self._symbol, self._setup, self._lock = symbol, setup, new_lock()
        arguments, model = setup.arguments, main.model
        _traps.warn(arguments.outputs, setup.wanted, setup.optimizer is not None)
        self._stypes = {name: model.storages[node].stype for name, node in model.named.items()}
        grads = {
            name: grads[name]
            if name in grads
            else wrap(Store.zeros(LAYOUT_OF_STYPE[self._stypes[grad_name(name)]], *setup.specs[name][:2]))
            for name in setup.wanted
        }
        self.arg_dict = NamedArrays({name: arrays[name] for name in arguments.names})
        self.aux_dict = NamedArrays({name: arrays[name] for name in arguments.auxiliary})
        self.grad_dict = Gradients({name: grads.get(name) for name in arguments.names})
        parts = [main.traced.plan.results["output", k] for k in range(len(arguments.outputs))]
        self.outputs = [wrap(Store.zeros(p.layout, dims.concrete(p.shape), p.dtype)) for p in parts]

        self._grads: dict[str, Store] = {name: grad._store for name, grad in grads.items()}
        self._inputs: dict[str, Store] = {name: array._store for name, array in arrays.items()}
        self._inputs |= {grad_name(name): store for name, store in self._grads.items()}
        self._inputs[SEED] = Store.zeros("dense", (1,), "int64")
        self._results: dict[Hashable, Store] = {("output", k): out._store for k, out in enumerate(self.outputs)}
        self._results |= {("grad", name): store for name, store in self._grads.items() if not setup.wanted[name].add}
        self._feeder = Feeder(setup, self._inputs)
        self._training = None if setup.optimizer is None else Training(setup, arrays)
        if self._training:
            self._lock = self._training.lock
            self._training.allow_lag(main.request.lagging)
        summed = {name: s for name, s in self._grads.items() if setup.wanted[name].add and s.layout != "dense"}
        self._sums = {name: SparseSum(store, self._lock) for name, store in summed.items()}
        self._programs = Programs(setup, main, self._inputs, self._results, self._training)
        self._heads: tuple[str | None, ...] = ()
        self._last: tuple[Runner, bool] | None = None  # the forward pass that a backward pass would belong to
        self._fused_away = False
        self._read_backward: dict[Runner, set[Buffer]] = {}
        # `+=` and `bind` turn a compact array into a table, and an executor that writes it turns it back.
        movable = [grad_name(name) for name in self._sums] + [n for n in arrays if setup.optimizer is None]
        parts_of = main.traced.plan.inputs
        layouts = ((self._inputs[name], parts_of[name].layout) for name in movable if name in parts_of)
        self._layouts = [(store, layout) for store, layout in layouts if layout in ("rows", "table")]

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
        return {entry.name: out for entry, out in zip(self._setup.arguments.outputs, self.outputs, strict=True)}

    def storage_types(self) -> dict[str, str]:
        """The storage type of each argument, of each result as `NAME_output`, and of each gradient as `grad(NAME)`."""
        return dict(self._stypes)

    def fallback_report(self) -> FallbackReport:
        """Where a sparse value becomes dense or a table is swept: what it costs, why, and what to do."""
        return FallbackReport(self._programs.fallbacks.values(), self._programs.scans.values())

    def explain(self) -> Any:
        """What the compiler decided: every value's storage and bytes, the kernels, and the generated code."""
        from graphc._explain import explain_executor

        return explain_executor(self)

    def profile(self, /, **feed: Any) -> Any:
        """Each kernel's time and bytes moved on those inputs. The weights and states stay as they were."""
        from graphc._explain import profile_executor

        with self._lock:
            return profile_executor(self, feed)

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
            if source.shape != target.shape:
                raise ShapeError(f"{name} has shape {source.shape}, and was bound with shape {target.shape}")
            check_cast(source.read()[0], target.dtype, name)
        with self._lock:
            for name, target, source in pairs:
                assign(target, wrap(source), name)

    def forward(self, /, is_train: bool = False, **feed: Any) -> list[Any]:
        """Copy the named inputs in, and compute the outputs. The batch size may differ from call to call."""
        if type(is_train) is not bool and not isinstance(is_train, int | np.bool_ | None):
            raise InvalidTypeError(f"is_train is of type {type(is_train).__name__}. Inputs go by name: forward(x=...).")
        with self._lock:
            self._last = None
            lagging = self._lagging()
            if is_train and self._grads:
                variant = Variant("differentiate", True, self._heads, lagging)
            else:
                variant = Variant("predict", bool(is_train), (), lagging)
            runner = self._runner(variant, "forward", feed)
            self._draw_seed(runner)
            runner.run("forward")
            if is_train and runner.reads["states"]:
                runner.run("states")
            if is_train:
                self._watch_outputs()
            self._last = runner, bool(is_train)
            return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Compute the gradients of the last forward pass. Without `out_grads`, each output's gradient is ones."""
        with self._lock:
            if self._last is None:
                raise InvalidValueError("backward() needs a forward pass first: call forward(is_train=True, ...)")
            heads = () if out_grads is None else self._take_heads(out_grads)
            if not self._grads:
                return
            before, training = self._last
            runner = self._runner(Variant("differentiate", training, heads, self._lagging()), "backward", {})
            if runner is not before or self._lost_an_output(runner):
                runner.forward_is_current = False
            if self._fused_away:
                self._set_fused_away(False)
            for name, total in self._sums.items():
                total.require_fit(name, self._inputs[name].shape)
            runner.run("backward")
            for name, total in self._sums.items():
                total.add(self._results["grad", name])
            self._watch_outputs()
            self._heads, self._last = heads, (runner, training)

    def step(self, /, **feed: Any) -> list[Any]:
        """Forward, backward and update as one program. The outputs are those from before the update."""
        with self._lock:
            training = self._training
            if training is None:
                raise InvalidValueError("step() needs an optimizer: bind with simple_bind(optimizer=...)")
            if feed and not feed.keys() >= self._feeder.fed:
                self._feeder.refuse_stale(feed)
            self._last = None
            self._follow_optimizer(training)
            lagging = training.lagging() if training.lags else _NONE
            runner = self._runner(Variant("step", True, (), lagging) if lagging else _STEP, "step", feed)
            self._draw_seed(runner)
            if lagging:  # rows that ran ahead of the recorded history would be lost
                uninterrupted(self._take_step, runner, training, lagging)
            else:
                self._take_step(runner, training, lagging)
            return self.outputs

    def _follow_optimizer(self, training: Training) -> None:
        """Plan the step again if an option that is compiled into it has changed."""
        if training.signature != training.optimizer._signature():
            main = self._setup.main()
            self._setup.enforce(main.traced.plan)
            training.allow_lag(main.request.lagging)
            self._programs.restart(main)

    def _restore_layouts(self) -> None:
        for store, layout in self._layouts:
            if store.layout != layout:
                _hold_as(store, layout)

    def _take_step(self, runner: Runner, training: Training, lagging: frozenset[str]) -> None:
        training.before_step()
        runner.run("step")
        training.after_step(lagging, self._results)
        if self._sums:
            self._finish_sums()
        if not self._fused_away:
            self._set_fused_away(True)

    def _lagging(self) -> frozenset[str]:
        return self._training.lagging() if self._training and self._training.lags else _NONE

    def _runner(self, variant: Variant, phase: str, feed: Mapping[str, Any]) -> Runner:
        """Take the feed in, and find the program for the shapes that the inputs then have."""
        replaced = self._feeder.copy(feed) if feed else ()
        if self._layouts:
            self._restore_layouts()
        try:
            runner = self._programs.runner(variant, phase, feed)
        except GraphcError:
            for store, before in replaced:
                store.adopt(before)
            if phase != "forward":
                self._feeder.require(self._setup.data - self._grads.keys())
            raise
        if self._feeder.absent and not self._feeder.absent.isdisjoint(runner.reads[phase]):
            self._feeder.require(runner.reads[phase] - self._grads.keys())
        return runner

    def _draw_seed(self, runner: Runner) -> None:
        if SEED in runner.plan.inputs:
            self._inputs[SEED].buffers[0][0] = seeds.next_seed()

    def _watch_outputs(self) -> None:
        for out in self.outputs:
            out._store.blank = True  # until someone writes it

    def _lost_an_output(self, runner: Runner) -> bool:
        """Whether the caller may have changed an output that the backward pass reads, as in `out -= label`."""
        written = [runner.plan.results["output", k] for k, out in enumerate(self.outputs) if not out._store.blank]
        if not written:
            return False
        if runner not in self._read_backward:
            tasks = (task for wave in runner.plan.program.phases["backward"] for task in wave)
            self._read_backward[runner] = {buffer for task in tasks for buffer in task.reads}
        return any(parts.buffers[0] in self._read_backward[runner] for parts in written)

    def _take_heads(self, out_grads: Any) -> tuple[str | None, ...]:
        names = [entry.name for entry in self._setup.arguments.outputs]
        if not isinstance(out_grads, list | tuple | Mapping):
            out_grads = [out_grads]
        given = self._setup.arguments.by_name(out_grads, "out_grads", names) if isinstance(out_grads, Mapping) else None
        values = list(out_grads) if given is None else [given.get(name) for name in names]
        if len(values) != len(names):
            raise InvalidValueError(f"out_grads has {len(values)} entries, for the {len(names)} of {', '.join(names)}")
        return tuple(self._take_head(k, names[k], value) for k, value in enumerate(values))

    def _take_head(self, k: int, name: str, value: Any) -> str | None:
        if value is None:
            return None
        source, output = as_store(value, f"the gradient of {name}"), self.outputs[k]._store
        if source.shape != output.shape:
            raise ShapeError(f"the gradient of {name} has shape {source.shape}, and the output {output.shape}")
        layout = LAYOUT_OF_STYPE[source.stype]
        head = self._inputs.setdefault(head_name(k), Store.zeros(layout, (0,) * len(source.shape), output.dtype))
        if layout == "dense" and head.layout == "dense":
            head.make_room(layout, source.shape)
        else:
            head.adopt(Store.zeros(layout, source.shape, output.dtype))
        assign(head, wrap(source), f"the gradient of {name}")
        return layout

    def _finish_sums(self) -> None:
        """A step needs the whole sum, so it makes it beside the gradient, and then the two trade buffers."""
        for name in self._sums:
            grad, total = self._grads[name], self._results["grad", name]
            spare = Store(grad.layout, grad.shape, grad.buffers)
            grad.adopt(total)
            total.adopt(spare)

    def _set_fused_away(self, fused: bool) -> None:
        self._fused_away = fused
        for name, store in self._grads.items():
            if not self._setup.wanted[name].add:
                store.deferred = FusedAway(name) if fused else None
                store.touch()


def _hold_as(store: Store, layout: str) -> None:
    """Give a row-sparse store back the layout that the programs were made for."""
    if layout == "table":
        store.make_table()
    else:
        compact = Store.zeros(layout, store.shape, store.dtype)
        compact.set_rows(*store.stored_rows())
        store.adopt(compact)
