"""The compiled function: a graph's predictions, gradients and training steps, on stores that the caller owns.

    function = Compiled(Arguments(outputs), specs, wanted, losses=1)
    function.use(parameters)
    function.train({name: Weight(optimizer, name).hold(parameters[name]) for name in wanted})
    for batch in batches:
        function.step(batch)
        loss, *others = function.take_outputs()

**The graph.** `specs` has a `Spec` for each variable, whose `flexible` and `free` axes may change. `wanted` names the
variables that get a gradient. The first `losses` outputs, by default all, are differentiated, and the rest only read.
Nothing is planned until it is needed. Shapes, dtypes or layouts that no program serves get another program, in which
each axis of a flexible input that has changed is free. A variable may be in `wanted` and not be trained.

**Stores** go by their variables' names, to `use` or as the feed of a call, and stay until others take their place or
until `release`. They are read in place: `Store("dense", x.shape, [x])` wraps any aligned, C-contiguous NumPy array.
Trained weights, their states and auxiliary states are also written in place, so they must not overlap any other store.
`store.adopt(other)` moves one of them to other memory, and calling `train` again gives it another `Weight`; neither
plans again. A store for `SEED` in a feed replaces the seed that the call would draw.

**Calls.** `predict`, `forward` followed by `backward`, `gradients` (both passes at once), `step`, and `update` (the
optimizer alone, for which the graph may be empty). An error comes before any write. Threads take turns.

**Results** are in `results`, under `("output", k)` and `("grad", name)`, and the next call overwrites them.
`take_outputs` hands the outputs over for good, and `write_gradients_to` names the stores that receive the gradients.

**Training.** Each `Weight` names its optimizer, and holds its states and its count of steps, all of which the caller
may share between functions and change between steps. Clipping is the optimizers' `clip_global_norm`.

**Catching up.** Where it saves a sweep, a step leaves a weight's untouched rows behind, and `store.read()` or
`store.write()` brings them up to date. No step does so while the weight's store, or one of its states, has a count of
`exports` or a `base`: set `store.exports` to 1 or 0 to say, step by step, whether others can see the memory. Any
function reads the variables in its `tables` without bringing all their rows up to date.

**Reports** are `report()`, `storage_types()` and `find_not_finite` here, and `explain` and `measure` (a profile) in
`graphc._explain`. `accept()` puts the main program through the fallback policy before the first call does.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any

from graphc._engine import gradients
from graphc._engine.forward import ForwardPass
from graphc._engine.keyed import Transaction
from graphc._engine.lag import Lag
from graphc._engine.not_finite import NotFinite, search
from graphc._engine.programs import Programs, Stores, Variant
from graphc._engine.training import Training
from graphc._running import seeds
from graphc._running.runner import Runner
from graphc.passes.ir.mode import SEED
from graphc.passes.model.assembly import grad_name, head_name
from graphc.passes.model.update import SETTINGS
from graphc.runtime.errors import InvalidValueError, NotFiniteError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store
from graphc.runtime.process.signals import uninterrupted

NOTHING: Stores = MappingProxyType({})


class Compiled(Programs):
    how_to_keep = "To see it, call forward(is_train=True, ...) and backward()."  # a gradient that a step never stored
    _predicts = "forward"  # the phase
    _heads: tuple[str | None, ...] = ()  # the layouts of the last backward pass, which the next will likely have
    _forward: ForwardPass | None = None

    def turn(self) -> AbstractContextManager[Any]:
        """What a call holds. A caller that prepares the call's stores may hold it for longer."""
        return self.lock

    def release(self) -> None:
        self._forward = None
        super().release()

    def take_outputs(self) -> list[Store]:
        """The last call's outputs, which no later call writes."""
        return [self.results.pop(("output", k)) for k in range(len(self.arguments.outputs))]

    def write_gradients_to(self, grads: Stores) -> None:
        """Those that are wanted with `add` need a store. Any other gradient without one is left in `results`."""
        self.grads = dict(grads)
        for name, store in grads.items():
            if self.wanted[name].add:
                self.stores[grad_name(name)] = store
            elif type(store) is not KeyedStore:
                self.results["grad", name] = store

    def predict(self, feed: Stores = NOTHING, training: bool = False) -> None:
        """The outputs alone. In `training` operators act as they do in a step, but keyed tables keep no new key."""
        with self.turn():
            self._forward_pass("predict", self._predicts, training, feed, keeps=False)

    def forward(self, feed: Stores = NOTHING) -> None:
        """The first half of a training step, in which keyed tables gain their keys."""
        with self.turn():
            self._forward_pass("differentiate", "forward", True, feed, keeps=True)

    def backward(self, heads: Sequence[Store | None] = ()) -> None:
        """The gradients of the last pass. `heads` are those of the outputs, which are ones by default."""
        with self.turn():
            if (last := self._forward) is None:
                raise InvalidValueError("backward() needs a forward pass first: call forward(is_train=True, ...)")
            if not self.wanted:
                return
            self.use({head_name(k): head for k, head in enumerate(heads) if head is not None})
            layouts = tuple([None if head is None else head.layout for head in heads])
            runner, lags = self._reader("differentiate", "backward", last.training, layouts, NOTHING, last.fact)
            with Transaction(self.keyed, lags):
                last.resume(runner, self.keyed)
                self._backward_pass(runner)
            self._heads = layouts

    def gradients(self, feed: Stores = NOTHING, keeps: bool = True) -> None:
        """Both passes. Without `keeps` they leave no trace in the keyed tables and the auxiliary states."""
        with self.turn():
            self._forward = None
            runner, lags = self._reader("differentiate", "backward", True, (), feed)
            self._draw_seed(runner, feed)
            with Transaction(self.keyed, lags, self.wanted, keeps):
                runner.run("forward")
                self._backward_pass(runner)
                if keeps and runner.reads["states"]:
                    runner.run("states")

    def step(self, feed: Stores = NOTHING, scale: float = 1.0, not_finite: str | None = None) -> bool:
        """Forward, backward and update as one program. The outputs are those from before the update.

        `scale` multiplies the optimizers' `rescale_grad`, and `not_finite` stands in for their option of that name.
        Returns False if the step was skipped.
        """
        with self.turn():
            self._forward, training = None, self._current_training()
            if not training.fuses:
                self.use(feed)
                self.require_values(self.specs)
                self.gradients(feed)
                return self.update(self.grads or self._own_gradients(), scale, not_finite)
            for name in self._sums:
                gradients.make_compact(self.grads[name])
            taken = self._train("step", training, feed, scale, not_finite)
            if not taken:  # the program may have stopped before it had made the outputs
                self._outputs_alone(feed)
            return taken

    def update(self, grads: Stores, scale: float = 1.0, not_finite: str | None = None) -> bool:
        """The last part of `step`, from the gradient of each trained weight."""
        with self.turn():
            training = self._current_training()
            if not training.fuses:
                return training.update_apart(grads, scale, not_finite)
            with Transaction(self.keyed, {}):
                grads = {**grads, **{n: t.for_update(grads[n]) for n, t in self.keyed.items() if n in training.weights}}
                feed = {grad_name(name): grads[name] for name in training.weights}
                return self._train("update", training, feed, scale, not_finite)

    def find_not_finite(
        self, feed: Stores = NOTHING, training: bool = True, wanted: Collection[str] | None = None
    ) -> NotFinite | None:
        """The cause of a NaN or an infinity in a call with that feed. No store changes, nor the random stream."""
        with self.lock:
            self.require_stores(feed)
            names = () if not training else self.wanted if wanted is None else wanted
            return search(self, {**self.arrays(), **feed}, training, {n: self.wanted[n] for n in names}, Compiled)

    def rehearsal(self, feed: Stores) -> tuple[Runner, list[str]]:
        """For a profile: a runner of the main program, loaded with the stores and that feed, and its phases."""
        self.require_stores(feed)
        kind, training, *_ = self.purpose
        if kind == "step":
            (current := self._current_training()).write_settings(1.0)
            return self.twin(feed)._stepper(kind, current, feed, current.not_finite)[0], ["step"]
        phases = ["forward", "states", "backward"] if kind == "differentiate" else ["forward"]
        return self.twin(feed)._reader(kind, phases[-1], training, (), feed)[0], phases

    def _forward_pass(self, kind: str, phase: str, training: bool, feed: Stores, keeps: bool) -> None:
        self._forward = None
        runner, lags = self._reader(kind, phase, training, self._heads if keeps else (), feed)
        self._draw_seed(runner, feed)
        if lags or self.keyed:
            with Transaction(self.keyed, lags, self.wanted if training else (), keeps):
                self._run(runner, phase)
        else:
            self._run(runner, phase)
        if training and runner.reads["states"]:
            runner.run("states")
        self._forward = ForwardPass(runner, training, self.keyed, self.specs if self.wanted else ())

    def _backward_pass(self, runner: Runner) -> None:
        for name, store in self.grads.items():
            if self.wanted[name].add:
                gradients.require_fit(name, self.stores[name], store)
            elif store.missing:
                gradients.withhold(store, None)
        runner.run("backward")
        for name in self._sums:
            gradients.add_later(self.grads[name], self.results.pop(("grad", name)))
        self._give_keys(self.keyed)

    def _give_keys(self, names: Collection[str]) -> None:
        """A program gives the gradient of a keyed table by its slots."""
        for name, table in self.keyed.items():
            if name in names and isinstance(grad := self.grads.get(name), KeyedStore):
                grad.take_gradient(table, self.results["grad", name])

    @property
    def _sums(self) -> list[str]:
        """The sparse gradients that are added to."""
        return [name for name in self.added if self.grads[name].layout != "dense"] if self.added else []

    def _own_gradients(self) -> Stores:
        return {name: self.results["grad", name] for name in self.wanted}

    def _train(self, kind: str, training: Training, feed: Stores, scale: float, not_finite: str | None) -> bool:
        not_finite = not_finite or training.not_finite
        training.write_settings(scale)
        runner, lags = self._stepper(kind, training, feed, not_finite)
        before = self._draw_seed(runner, feed)
        try:
            if lags or self.keyed:  # a signal must not come between the update and the record of it
                uninterrupted(self._transact, kind, runner, training, lags)
            else:
                self._take_step(kind, runner, training)
        except NotFiniteError as error:
            if before is not None:
                seeds.set_state(before)
            if not_finite != "skip":
                raise self._blamed(error) from None
            training.count_skipped()
            return False
        return True

    def _transact(self, kind: str, runner: Runner, training: Training, lags: Mapping[str, Lag]) -> None:
        with Transaction(self.keyed, lags, self.wanted if kind == "step" else ()):
            settings = self.stores[SETTINGS].buffers[0]
            for lag in lags.values():
                lag.prepare(settings)
            self._take_step(kind, runner, training)
            for name, lag in lags.items():
                lag.record(settings, self.results["missed", name] if lag.rule.missed == "linear" else None)

    def _take_step(self, kind: str, runner: Runner, training: Training) -> None:
        if kind == "step":
            for name in self.kept:
                if name in self.grads and self.grads[name].missing:
                    gradients.withhold(self.grads[name], None)
        self._run(runner, "step")
        training.count_step()
        if kind == "step":
            for name in self._sums:  # a step needs the whole sum, and so has made it beside the gradient
                self.grads[name].adopt(self.results.pop(("grad", name)))
            self._give_keys(self.kept)
            for name in self.fused_away:
                if name in self.grads and (not (store := self.grads[name]).missing or type(store) is KeyedStore):
                    reason = f"step() fused the gradient of {name!r} into the update, and never stored it. "
                    gradients.withhold(store, reason + self.how_to_keep)

    def _run(self, runner: Runner, phase: str) -> None:
        runner.run(phase)

    def _outputs_alone(self, feed: Stores) -> None:
        before, states = seeds.get_state(), {name: self.stores[name] for name in self.arguments.auxiliary}
        try:
            self.predict({**feed, **{name: gradients.copy(store) for name, store in states.items()}}, True)
        finally:
            self._forward = None
            self.use(states)
            seeds.set_state(before)

    def _blamed(self, error: NotFiniteError) -> NotFiniteError:
        """The error of a step that was not finite, with its cause."""
        found = self.find_not_finite() if self.arguments.outputs else None
        return error if found is None else NotFiniteError(f"{found}. {error.message}")

    def _draw_seed(self, runner: Runner, feed: Stores) -> Any:
        """Returns the place in the random stream from before, if it has moved."""
        if SEED not in runner.plan.inputs or SEED in feed:
            return None
        before = seeds.get_state()
        self.stores[SEED].buffers[0][0] = seeds.next_seed()
        return before

    def _current_training(self) -> Training:
        """An option that is compiled into the step may have changed, or some weights' counts of steps."""
        if self.training is None:
            raise InvalidValueError("step() needs an optimizer: bind with simple_bind(optimizer=...)")
        if not self.training.holds():
            Programs.train(self, self.training.weights)
        return self.training

    def _reader(
        self,
        kind: str,
        phase: str,
        training: bool,
        heads: tuple[str | None, ...],
        feed: Stores,
        fact: str | None = None,
    ) -> tuple[Runner, dict[str, Lag]]:
        """The runner of a pass that updates no weight, and the lags through which it reads."""
        self.use(feed)
        stores, trained = self.stores, self.training.weights if self.training else {}
        lags = {
            name: lag
            for name in self.tables
            if type(lag := stores[name].deferred) is Lag
            and lag.is_of(stores[name])
            and (name not in trained or trained[name].lag is lag)
        }
        if not lags:
            return self._for_batch(Variant(kind, training, heads), phase, feed, fact), lags
        self._follow(lags)
        variant = Variant(kind, training, heads, tuple(lags), tuple([lag.rule for lag in lags.values()]))
        return self._for_batch(variant, phase, feed, fact), lags

    def _stepper(
        self, kind: str, training: Training, feed: Stores, not_finite: str | None
    ) -> tuple[Runner, dict[str, Lag]]:
        """The runner of a step or an update, and the lags that it adds to."""
        self.use(feed)
        main = self.main
        lags = training.lags(main.request.lagging) if main.request.lagging else {}
        marks = training.marks(main.updated_by_rows) if main.updated_by_rows else {}
        if lags or marks:
            self._follow(lags | marks)
        variant = Variant(kind, True, (), tuple(lags), (), tuple(marks), not_finite is not None)
        return self._for_batch(variant, "step", feed), lags
