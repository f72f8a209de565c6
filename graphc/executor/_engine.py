"""What runs behind an `Executor`: its stores, its programs and its optimizer. The layers above it work on this."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from graphc._running import seeds
from graphc._running.runner import Runner
from graphc.executor import _traps
from graphc.executor._accumulating import SparseSum
from graphc.executor._feeding import Feeder
from graphc.executor._keyed import KeyedTables, new_store
from graphc.executor._named_arrays import Gradients, NamedArrays
from graphc.executor._programs import Programs, Variant
from graphc.executor._setup import Setup
from graphc.executor._training import Training
from graphc.ndarray._convert import as_store, assign, wrap
from graphc.passes.ir import dims
from graphc.passes.ir.mode import SEED
from graphc.passes.model.assembly import grad_name, head_name, updated_by_rows
from graphc.passes.pipeline import ModelPlan
from graphc.runtime.errors import GraphcError, InvalidValueError, ShapeError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import LAYOUT_OF_STYPE, Store
from graphc.runtime.process.forking import new_lock
from graphc.runtime.process.signals import uninterrupted

_NONE: frozenset[str] = frozenset()
_STEP = Variant("step", True)
_FUSED_AWAY = (
    "step() fused the gradient of {!r} into the update, and never stored it. To see it, call "
    "forward(is_train=True, ...) and backward()."
)


class Engine:
    """`inputs` are the stores that programs read, by name, and `results` those that they write. Hold `lock` to run."""

    _programs = Programs

    def __init__(self, setup: Setup, main: ModelPlan, arrays: Mapping[str, Any], grads: Mapping[str, Any]) -> None:
        self.setup, self.lock = setup, new_lock()
        arguments, model = setup.arguments, main.model
        _traps.warn(arguments.outputs, setup.wanted, (setup.optimizer or setup.unfused) is not None)
        self.stypes = {name: model.storages[node].stype for name, node in model.named.items()}
        grads = {
            name: grads[name]
            if name in grads
            else wrap(new_store(setup.specs[name]))
            if setup.specs[name].keyed
            else wrap(Store.zeros(LAYOUT_OF_STYPE[self.stypes[grad_name(name)]], *setup.specs[name][:2]))
            for name in setup.wanted
        }
        self.arg_dict = NamedArrays({name: arrays[name] for name in arguments.names})
        self.aux_dict = NamedArrays({name: arrays[name] for name in arguments.auxiliary})
        self.grad_dict = Gradients({name: grads.get(name) for name in arguments.names})
        parts = [main.results["output", k] for k in range(len(arguments.outputs))]
        self.outputs = [wrap(Store.zeros(p.layout, dims.concrete(p.shape), p.dtype)) for p in parts]

        self.grads: dict[str, Store] = {name: grad._store for name, grad in grads.items()}
        self.inputs: dict[str, Store] = {name: array._store for name, array in arrays.items()}
        self.inputs |= {grad_name(name): store for name, store in self.grads.items()}
        self.inputs[SEED] = Store.zeros("dense", (1,), "int64")
        self.results: dict[Hashable, Store] = {("output", k): out._store for k, out in enumerate(self.outputs)}
        self.keyed = KeyedTables(arguments.variables, self.inputs, setup.wanted)
        written = (name for name, want in setup.wanted.items() if not want.add and not setup.specs[name].keyed)
        self.results |= {("grad", name): self.grads[name] for name in written}
        self.feeder = Feeder(setup, self.inputs)
        self.training = None if setup.optimizer is None else Training(setup, arrays)
        if self.training:
            self.lock = self.training.lock
            self.training.allow_lag(main.model.request.lagging)
            self.training.allow_marks(updated_by_rows(main.model))
        summed = {name: s for name, s in self.grads.items() if setup.wanted[name].add and s.layout != "dense"}
        self._sums = {name: SparseSum(store, self.lock) for name, store in summed.items()}
        self.programs = self._programs(setup, main, self.inputs, self.results, self.training)
        self._heads: tuple[str | None, ...] = ()  # those of the last backward pass, which the next will likely have
        self._last: tuple[Runner, bool] | None = None  # the last forward pass: its runner, and whether it trained
        self._fused_away = False
        # Other code may change the layout of these row-sparse stores: `+=` and `bind` both turn rows into a table.
        movable = [grad_name(name) for name in self._sums] + [n for n in arrays if setup.optimizer is None]
        layouts = ((self.inputs[name], main.inputs[name].layout) for name in movable if name in main.inputs)
        self._layouts = [(store, layout) for store, layout in layouts if layout in ("rows", "table")]

    def forward(self, is_train: bool, feed: Mapping[str, Any]) -> list[Any]:
        with self.lock:
            self._last = None
            lagging = self.lagging()
            if is_train and self.grads:
                variant = Variant("differentiate", True, self._heads, lagging)
            else:
                variant = Variant("predict", is_train, (), lagging)
            runner = self._runner(variant, "forward", feed)
            if SEED in runner.plan.inputs:
                self._draw_seed()
            if self.keyed:
                self.keyed.run(is_train, runner.run, "forward")
            else:
                runner.run("forward")
            if is_train and runner.reads["states"]:
                runner.run("states")
            self._last = runner, is_train
            return self.outputs

    def backward(self, out_grads: Any) -> None:
        with self.lock:
            if self._last is None:
                raise InvalidValueError("backward() needs a forward pass first: call forward(is_train=True, ...)")
            heads = () if out_grads is None else self._take_heads(out_grads)
            if not self.grads:
                return
            before, training = self._last
            runner = self._runner(Variant("differentiate", training, heads, self.lagging()), "backward", {})
            if runner is not before:
                runner.forget_forward()
            if self._fused_away:
                self._set_fused_away(False)
            for name, total in self._sums.items():
                total.require_fit(name, self.inputs[name].shape)
            if self.keyed:
                self.keyed.backward(runner, self.results, self.grads)
            else:
                runner.run("backward")
            for name, total in self._sums.items():
                total.add(self.results["grad", name])
            self._heads, self._last = heads, (runner, training)

    def step(self, feed: Mapping[str, Any]) -> list[Any]:
        with self.lock:
            training = self.training
            if training is None:
                raise InvalidValueError("step() needs an optimizer: bind with simple_bind(optimizer=...)")
            if feed and not feed.keys() >= self.feeder.fed:
                self.feeder.refuse_stale(feed)
            self._last = None
            self.follow_optimizer(training)
            lagging = training.lagging() if training.lags else _NONE
            variant = Variant("step", True, (), lagging, training.marked) if lagging or training.marked else _STEP
            runner = self._runner(variant, "step", feed)
            if SEED in runner.plan.inputs:
                self._draw_seed()
            if self.keyed:  # a signal must not come between the update and the commit of the new keys
                uninterrupted(self.keyed.run, True, self._take_step, runner, training, lagging)
            elif lagging:  # a signal must not come between the update of the rows and the record of the step
                uninterrupted(self._take_step, runner, training, lagging)
            else:
                self._take_step(runner, training, lagging)
            return self.outputs

    def follow_optimizer(self, training: Training) -> None:
        """Plan the step again if an option that is compiled into it has changed."""
        if training.signature != training.optimizer._signature():
            main = self.setup.accepted()
            training.allow_lag(main.model.request.lagging)
            training.allow_marks(updated_by_rows(main.model))
            self.programs.restart(main)

    def restore_layouts(self) -> None:
        """Undo what other code has done to the layouts of the row-sparse stores."""
        for store, layout in self._layouts:
            if store.layout != layout:
                _hold_as(store, layout)

    def _take_step(self, runner: Runner, training: Training, lagging: frozenset[str]) -> None:
        training.before_step()
        runner.run("step")
        training.after_step(lagging, self.results)
        if self._sums:
            self._finish_sums()
        if not self._fused_away:
            self._set_fused_away(True)

    def lagging(self) -> frozenset[str]:
        """The weights whose rows may stay behind in the next call."""
        return self.training.lagging() if self.training and self.training.lags else _NONE

    def _runner(self, variant: Variant, phase: str, feed: Mapping[str, Any]) -> Runner:
        """Take the feed in, and find the program for the shapes that the inputs then have."""
        replaced = self.feeder.copy(feed) if feed else ()
        if self._layouts:
            self.restore_layouts()
        try:
            runner = self.programs.runner(variant, phase, feed)
        except GraphcError:
            for store, before in replaced:
                store.adopt(before)
            if phase != "forward":
                self.feeder.require(self.setup.data - self.grads.keys())
            raise
        if self.feeder.absent and not self.feeder.absent.isdisjoint(runner.reads[phase]):
            self.feeder.require(runner.reads[phase] - self.grads.keys())
        return runner

    def _draw_seed(self) -> None:
        self.inputs[SEED].buffers[0][0] = seeds.next_seed()

    def _take_heads(self, out_grads: Any) -> tuple[str | None, ...]:
        names = [entry.name for entry in self.setup.arguments.outputs]
        if not isinstance(out_grads, list | tuple | Mapping):
            out_grads = [out_grads]
        given = self.setup.arguments.by_name(out_grads, "out_grads", names) if isinstance(out_grads, Mapping) else None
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
        head = self.inputs.setdefault(head_name(k), Store.zeros(layout, (0,) * len(source.shape), output.dtype))
        if layout == "dense" and head.layout == "dense":
            head.make_room(layout, source.shape)
        else:
            head.adopt(Store.zeros(layout, source.shape, output.dtype))
        assign(head, wrap(source), f"the gradient of {name}")
        return layout

    def _finish_sums(self) -> None:
        """A step needs the whole sum, so it makes it beside the gradient, and then the two trade buffers."""
        for name in self._sums:
            grad, total = self.grads[name], self.results["grad", name]
            spare = Store(grad.layout, grad.shape, grad.buffers)
            grad.adopt(total)
            total.adopt(spare)

    def _set_fused_away(self, fused: bool) -> None:
        self._fused_away = fused
        for name, store in self.grads.items():
            if isinstance(store, KeyedStore):
                store.no_value = _FUSED_AWAY.format(name) if fused else None
            elif not self.setup.wanted[name].add:
                store.missing = _FUSED_AWAY.format(name) if fused else None
                store.touch()


def _hold_as(store: Store, layout: str) -> None:
    """Give a row-sparse store back the layout that the programs were made for."""
    if layout == "table":
        store.make_table()
    else:
        compact = Store.zeros(layout, store.shape, store.dtype)
        compact.set_rows(*store.stored_rows())
        store.adopt(compact)
