"""One capture of the user's function: its compiled program, and the conditions under which that is right."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import torch

from graphc._engine.arguments import Arguments
from graphc._engine.compiled import Compiled
from graphc._engine.lag import Lag
from graphc._engine.programs import remember
from graphc._engine.training import Training
from graphc._running.runner import Runner
from graphc.passes.ir.mode import SEED
from graphc.passes.model.assembly import Wanted
from graphc.passes.model.inputs import Spec
from graphc.runtime.errors import InvalidValueError, UnsupportedError
from graphc.runtime.memory.buffers import allocate, recycled
from graphc.runtime.memory.store import Store
from graphc.runtime.process import collector
from graphc.runtime.process.signals import uninterrupted
from graphc.torch import _behind
from graphc.torch._aten import checking, storing, translate
from graphc.torch._axes import free_axes
from graphc.torch._batches import Feeder
from graphc.torch._behind import LAGGING, Table, catch_up, lag_of
from graphc.torch._comparison import compare
from graphc.torch._eager import Trial, try_out
from graphc.torch._export import export
from graphc.torch._graph import inputs_of, require_leaves
from graphc.torch._held import Held
from graphc.torch._nests import Structure, described, rebuilt
from graphc.torch._optimizers import Optimizers, Update
from graphc.torch._report import Report
from graphc.torch._tensors import as_tensor, copied, shared
from graphc.torch._watch import Watch

_MOST_COPIED = 1 << 15  # bytes of an output. A larger one is handed over, and the next call gets new memory
_MOST_SHAPES = 4096


class _Function(Compiled):
    counts_writes = False  # a write through `.data` leaves no trace
    wording = Report
    tables_that_lag: Sequence[Table] = ()

    def _transact(self, kind: str, runner: Runner, training: Training, lags: Mapping[str, Lag]) -> None:
        super()._transact(kind, runner, training, lags)
        for table in self.tables_that_lag:
            table.after_step()

    def _take_step(self, kind: str, runner: Runner, training: Training) -> None:
        """Ctrl-C must not come between the update and the counts of steps in `optimizer.state`."""
        uninterrupted(super()._take_step, kind, runner, training)


@dataclass
class Call:
    """The arguments of one call, taken apart. `facts` has each tensor's shape, and then all else that matters of it."""

    structure: Structure
    batch: list[torch.Tensor]
    facts: list[tuple[Any, ...]]
    firsts: list[int] | None = None  # if a tensor is passed twice, the first position of each


class Capture:
    """`function(*args, **kwargs)` for calls like `call`. `paths` names its tensors, and `roots` its other values.

    `fixing` is as for `export`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        model: torch.nn.Module,
        optimizers: Optimizers | None,
        call: Call,
        paths: Sequence[str],
        roots: Sequence[tuple[str, Any]],
        fixing: bool,
    ) -> None:
        def run(batch: list[torch.Tensor]) -> Any:
            args, kwargs = rebuilt(call.structure, (batch[k] for k in call.firsts or range(len(batch))))
            return function(*args, **kwargs)

        eagerly = partial(try_out, run, call.batch, roots, optimizers.parameters() if optimizers else None)
        catch_up(model.parameters())
        trial = eagerly()
        exported = export(run, call.batch, trial, optimizers is not None, fixing)
        inputs = inputs_of(exported, trial, call.batch, paths, model)
        made = translate(exported.module, inputs.entries)
        if not made.outputs:
            raise InvalidValueError("the function returns no tensor, so there is nothing to compile")
        arguments = Arguments([storing(made.outputs[0], made.written), *made.outputs[1:], *checking(made.checks)])
        self._outputs = range(len(made.outputs))
        edited = {entry.name for entry in made.written}
        trained = {name: x for name, x in inputs.held.items() if id(x) in trial.grads}
        if optimizers is not None:
            require_leaves(inputs.held.items())
            _require_captured(trial, trained, arguments)
        self.function = _Function(
            arguments,
            inputs.specs_of(arguments),
            dict.fromkeys(trained, Wanted()),
            losses=1,
            data=inputs.batch,
            tables=(),
            memory=allocate if trained else recycled,
        )
        self.assumes, self._edits = bool(made.checks), bool(made.written)
        self._structure, self._facts, self._paths = call.structure, call.facts, paths
        self._firsts = call.firsts
        self._guard, self._verdicts = exported.guard(), dict[tuple[Any, ...], bool]()
        self._batch = inputs.batch
        self._symbols = [None if isinstance(n, int) else str(n) for x in exported.examples() for n in x.shape]
        self._results, self._numbers, self._writes = exported.structure, exported.numbers, exported.writes
        names = {id(x): name for name, x in inputs.held.items()}
        self._views = [(k, names[id(x)], place) for k, (x, place) in exported.views().items()]
        self._watch = Watch(trial.reach, set(map(id, inputs.held.values())), exported.writes)
        self._held = Held(inputs.held, arguments.variables, [n for n in inputs.held if n in edited or n in trained])
        self._feeder = Feeder(inputs.batch, arguments.variables, edited)
        self._feeder.resize(call.batch)
        self._update = Update(optimizers, trained) if optimizers else None
        self._use_stores()
        self._seed = torch.zeros(1, dtype=torch.int64)
        self._seed_feed = {SEED: shared(self._seed)}
        self._draws = SEED in self.function.main.inputs
        if optimizers is not None:
            optimizers.require_rows(trained, self.function.main.stypes)
        self.function.accept()
        collector.give_back()
        compare(exported, inputs, call.batch, trial, eagerly)
        trial.result = None  # its graph holds the parameters, which would then seem to be shared
        trial.grads.clear()
        collector.give_back()

    def _use_stores(self) -> None:
        function, self._falls_seen = self.function, -1
        self._catch_up()
        function.use(self._held.stores)
        if self._update is not None:
            function.train(weights := self._update.weights(self._held.stores))
            tensors = self._update.tensors
            function.tables_that_lag = [Table(weights[name], tensors[name]) for name in function.main.request.lagging]
        self._changed = [x for x in self._held.written if not x.is_inference()]

    def _catch_up(self) -> None:
        for weight in self.function.training.weights.values() if self.function.training else ():
            weight.forget_lag()

    def _wait_for_others(self) -> None:
        """Another capture may have left rows of the same tensors behind."""
        if (falls := _behind.falls) == self._falls_seen:
            return
        own = [weight.lag for weight in self.function.training.weights.values()] if self.function.training else ()
        tensors = (*self._held.tensors.values(), *(self._update.state_tensors if self._update else ()))
        if lagging := list(compress(tensors, map(LAGGING.__contains__, map(type, tensors)))):
            catch_up(x for x in lagging if lag_of(x) not in own)
        self._falls_seen = falls

    def objection(self, call: Call) -> str | None:
        """What keeps this capture from serving the call. With None, it is ready to `run` it."""
        with torch._C.DisableTorchFunctionSubclass():  # its questions read no values
            return self._objection(call)

    def _objection(self, call: Call) -> str | None:
        if call.structure != self._structure:
            return "the settings or the layout of the arguments"
        if call.firsts != self._firsts:
            return "which of the arguments are the same tensor"
        if call.facts != self._facts and (objection := self._objection_to_tensors(call)):
            return objection
        if not (self._watch.holds() and self._held.holds()):
            if isinstance(replaced := self._watch.review(), str):
                return replaced
            if name := self._held.changed(replaced):
                return name
            if self._update is not None and not self._update.has_same_parameters():
                return "the optimizer's parameters"
            self._watch.accept(replaced)
            if replaced or not self._held.holds():
                catch_up(self._held.tensors.values())
                self._held.bind(replaced)
                self._use_stores()
        if self._update is not None and not self._update.holds():
            if not self._update.has_same_parameters():
                return "the optimizer's parameters"
            self._use_stores()
        if call.facts != self._facts:
            self._feeder.resize(call.batch)
            self._facts = call.facts
        return None

    def _objection_to_tensors(self, call: Call) -> str | None:
        for path, (shape, *new), (before, *old) in zip(self._paths, call.facts, self._facts, strict=True):
            if new != old or len(shape) != len(before):
                return f"the type or the number of axes of {path}"
        shapes = tuple([facts[0] for facts in call.facts])
        if (fits := self._verdicts.get(shapes)) is None:
            fits = remember(self._verdicts, shapes, self._guard([n for s in shapes for n in s]), _MOST_SHAPES)
        if fits:
            return None
        path = next(path for path, new, old in zip(self._paths, call.facts, self._facts, strict=True) if new != old)
        return f"the shape of {path}, on which the model's code depends,"

    def feed(self, call: Call) -> dict[str, Store]:
        self._copy_held()
        return self._feeder.feed(call.batch, self._held.overwritten)

    def _copy_held(self) -> None:
        self._wait_for_others()
        if (held := self._held).copied:
            self.function.use({name: copied(held.tensors[name]) for name in held.copied})

    def for_export(self) -> tuple[Compiled, dict[str, Spec], list[str]]:
        """The function with the model's present weights, the inputs of calls like the last, and the outputs' names."""
        if objection := self.objection(Call(self._structure, [], self._facts, self._firsts)):
            raise InvalidValueError(f"{objection} has changed since the last call. Call it again, and then export.")
        if self._firsts:
            raise InvalidValueError(
                "the last call passed one tensor as two arguments, which a file would hold as one input. Call it with "
                "a clone for one of them, and then export."
            )
        if self._edits or self._writes:
            raise UnsupportedError(
                "the model changes its own state or its inputs, which an exported one cannot. If it is in training "
                "mode, call model.eval(), call it again, and then export."
            )
        if self.assumes:
            raise UnsupportedError(
                "the model branches on a tensor's values, or asserts something of them, and a file would hold only "
                "the last call's branch. Choose with torch.where instead."
            )
        self._copy_held()
        shapes, own = [tuple(facts[0]) for facts in self._facts], self.function.specs
        inputs = zip(self._batch, shapes, free_axes(shapes, self._symbols, self._guard), strict=True)
        specs = {n: own[n]._replace(shape=shape, flexible=0, free=free) for n, shape, free in inputs if n in own}
        assert self._results is not None
        return self.function, specs, [x for x in described(self._results[3][0], "output") if isinstance(x, str)]

    def run(self, call: Call) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return self._run(call)

    def _run(self, call: Call) -> Any:
        function, feed = self.function, self.feed(call)
        if self._draws:
            self._seed.random_()
            feed = feed | self._seed_feed
        if self._update is None:
            function.predict(feed, training=self._edits)
        else:
            for table in function.tables_that_lag:
                table.before_step()
            function.step(feed)
            self._update.after_step()
        if self._changed:
            torch._C._increment_version(self._changed)  # so that autograd refuses a backward pass from before
        self._feeder.write_back(call.batch)
        outputs: list[Any] = [self._output(k) for k in self._outputs]
        for k in self._numbers:
            outputs[k] = outputs[k].item()
        for k, name, (shape, strides, offset) in self._views:
            base = self._held.tensors[name]
            catch_up([base])
            outputs[k] = base.detach().as_strided(shape, strides, base.storage_offset() + offset)
        result, values = rebuilt(self._results, iter(outputs))
        for place, value in zip(self._writes, values, strict=True):
            place.set(value)
        return result

    def _output(self, k: int) -> torch.Tensor:
        store = self.function.results["output", k]
        if store.layout == "dense" and store.buffers[0].nbytes <= _MOST_COPIED:
            return torch.from_numpy(store.buffers[0].copy())
        return as_tensor(self.function.results.pop(("output", k)))


def _require_captured(trial: Trial, trained: dict[str, torch.Tensor], arguments: Arguments) -> None:
    found = {id(x) for name, x in trained.items() if name in arguments.variables}
    for key in trial.grads.keys() - found:
        name = trial.reach.paths.get(key, "a parameter").removeprefix("model.")
        raise UnsupportedError(f"PyTorch gives {name} a gradient, but the captured graph does not read it")
