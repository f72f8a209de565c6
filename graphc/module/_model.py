"""A module's graph bound to its parameters, and the way from a batch to outputs and metrics."""

from __future__ import annotations

import contextlib
import functools
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import optimizer as optimizers
from graphc._distributed.module import Alone
from graphc._engine import unmasked
from graphc._engine.arguments import Arguments
from graphc._engine.compiled import Compiled
from graphc._engine.training import Weight
from graphc._files.headers import Header
from graphc._files.writing import Write
from graphc._running import policies
from graphc.executor import _binding
from graphc.io import DataBatch, DataDesc, FrameIter, NDArrayIter
from graphc.io._frames.saved import SavedColumns
from graphc.io._prefetching import unwrapped
from graphc.metric import EvalMetric
from graphc.metric._heads import Outputs
from graphc.module import _bound, _finite, _inputs, _parameters
from graphc.module._bound import Bound
from graphc.module._columns import Inputs
from graphc.module._inputs import Batch, Names
from graphc.module._roles import Roles
from graphc.module._sharing import Sharing
from graphc.optimizer._parts import ByPattern
from graphc.runtime.errors import InvalidValueError, UnsupportedError
from graphc.runtime.process.forking import new_lock

Shapes = Sequence[DataDesc]


class Model:
    def __init__(self, roles: Roles, ranks: Alone, policy: str | None, table_scans: str) -> None:
        self.roles, self.ranks, self.policy, self.table_scans = roles, ranks, policy, table_scans
        self.parameters: dict[str, Any] = {}
        self._unread = roles.arguments.labels | roles.loss_inputs  # by prediction
        self.binding: Bound | None = None
        self.inputs = Inputs(roles)
        self.last = Batch({}, {}, 0, 0)
        self.lock = new_lock()  # around each batch of `fit`, `score` and `predict`, and each pass or update
        self.sharing = Sharing()
        self.sharing.models.add(self)
        self.data_shapes: dict[str, DataDesc] = {}  # by the graph's names, as last bound or as loaded
        self._parts = weakref.WeakSet[Model]()
        self._within: Model | None = None  # the part that this is a part of, through which new columns reach it

    @property
    def setup(self) -> Compiled:
        return self.bound.function

    @property
    def bound(self) -> Bound:
        if self.binding is None:
            raise InvalidValueError("the module is not bound yet: call bind first")
        return self.binding

    @property
    def skips(self) -> bool:
        """Whether the optimizer leaves out a step that is not finite."""
        return (training := self.setup.training) is not None and training.not_finite == "skip"

    @property
    def columns(self) -> SavedColumns | None:
        """Those of the last `FrameIter` that the model was trained from."""
        return self.inputs.columns

    @columns.setter
    def columns(self, columns: SavedColumns | None) -> None:
        self.inputs.use(columns)
        self._pass_columns_on()

    def _pass_columns_on(self) -> None:
        self._follow_graph()
        for part in self._parts:
            with part.lock:
                part.inputs.take_padding(self.inputs)
                part.columns = self.inputs.columns_of(part.roles.arguments.names)

    def add_part(self, part: Model) -> None:
        """Give it those of this model's parameters and columns that it reads, now and when they are replaced."""
        variables = part.roles.arguments.variables
        part.parameters = {name: array for name, array in self.parameters.items() if name in variables}
        part.data_shapes = {
            name: described_input for name, described_input in self.data_shapes.items() if name in variables
        }
        part.sharing = self.sharing
        self.sharing.models.add(part)
        self._parts.add(part)
        part._within = self if self.roles.is_part else None
        part.inputs.take_padding(self.inputs)
        part.columns = self.inputs.columns_of(variables)

    def _follow_graph(self) -> None:
        """Bind again if the graph has changed, as it does when an input turns out to be padded."""
        if self.binding is not None and self._graph is not self.roles.symbol:
            self.bind(*self._bound_with, self, True)

    def bind(
        self,
        data: Shapes,
        labels: Shapes,
        for_training: bool,
        inputs_need_grad: bool,
        grad_req: Any,
        owner: Model,
        initialized: bool,
    ) -> None:
        """Use the parameters of `owner`, which hold values if `initialized`. An optimizer is kept, with its states."""
        known = owner.parameters
        if self.binding is not None:
            self.binding.run_waiting()
        names = self.roles.names_of(data, labels)
        self.inputs.expect(dict(zip((*names.data, *names.labels), (*data, *labels), strict=True)))
        symbol = self.roles.symbol if for_training else self.roles.predictor({*names.data, *names.labels})
        arguments = self.roles.arguments if symbol is self.roles.symbol else Arguments(symbol._entries)
        described = zip((*names.data, *names.labels), (*data, *labels), strict=True)
        inputs = {name: description for name, description in described if name in arguments.names}
        excluded = {*self.roles.data_names, *inputs, *self.roles.label_names, *(arguments.labels - self.roles.tables)}
        own = [name for name in arguments.variables if name not in excluded]
        dtypes = {name: np.dtype(known[name].dtype).name for name in own if name in known}
        dtypes |= dict.fromkeys(self.inputs.integers & inputs.keys(), "int64")
        policy = policies.policy(self.policy)
        prepare = functools.partial(
            _bound.prepared, symbol, arguments.variables, arguments.ids, inputs, dtypes, self.table_scans
        )
        requests = dict.fromkeys(arguments.names, "null")
        if inputs_need_grad and self.ranks.shards:
            raise UnsupportedError("inputs_need_grad does not work with comm=")
        if for_training or self.ranks.shards:  # the gradients decide what is sharded
            frozen = {*excluded, *self.roles.fixed}
            wanted = arguments.requests(grad_req, prepare(requests, policy).specs, frozen)
            requests |= {name: request for name, request in wanted.items() if name not in frozen}
        of_inputs = {name: "write" for name in names.data if inputs_need_grad and name not in arguments.ids}
        setup = self.ranks.split(prepare(requests | of_inputs, policy))
        if self.inputs.padded:
            unmasked.warn(symbol._entries, self.inputs.padded, setup.whole)
        known = dict(self.ranks.own(known, setup))
        parameters = {name: _parameters.fitted(name, setup, known.get(name), initialized) for name in own}
        bound = Bound(setup, parameters, self.ranks, None)
        parameters |= {n: known[n] for n in self.roles.loss_inputs - arguments.variables.keys() if n in known}

        for other in owner.sharing.models:  # a value that was loaded may have been converted
            if other.binding is None and other is not self:
                shared = [name for name, array in other.parameters.items() if array is known.get(name)]
                other.parameters |= {name: parameters[name] for name in shared if name in parameters}
        self.data_shapes = {
            name: DataDesc(name, described_input.shape, described_input.dtype, stype=described_input.stype)
            for name, described_input in zip(names.data, data, strict=True)
        }
        self.sharing = owner.sharing
        self.sharing.models.add(self)
        before, self.binding, self.parameters, self.names = self.binding, bound, parameters, names
        self.required = [name for name in self.roles.data_names if name not in self.roles.loss_inputs]
        self.unpadded_sizes = range(0) if self.ranks.shards else _bound.unpadded_sizes(setup, self.required)
        self._prepare = functools.partial(prepare, requests | of_inputs, policy)
        self._trained, self.for_training = [name for name in setup.wanted if name not in of_inputs], for_training
        self._graph, self._bound_with = self.roles.symbol, (data, labels, for_training, inputs_need_grad, grad_req)
        if for_training and before and before.optimizer and before.function.training:
            self.use(before.optimizer, before.function.training.weights)

    def use(self, optimizer: optimizers.Optimizer | ByPattern, earlier: Mapping[str, Weight] = {}) -> None:
        """Bind again, with an optimizer. The weights among `earlier` go on with their states."""
        function = self.ranks.split(self._prepare())
        weights = _binding.weights(function, optimizer, self._trained)
        for weight in weights.values():
            weight.steps = max((before.steps for before in earlier.values()), default=weight.steps)
        function.train({name: earlier.get(name, weight) for name, weight in weights.items()})
        own = {name: array for name, array in self.parameters.items() if name in function.specs}
        self.binding = Bound(function, own, self.ranks, optimizer)

    def by_kind(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters that are arguments, and the auxiliary states."""
        auxiliary = {name: x for name, x in self.parameters.items() if name in self.roles.arguments.auxiliary}
        return {name: x for name, x in self.parameters.items() if name not in auxiliary}, auxiliary

    @contextlib.contextmanager
    def saving(self, earlier: Header | None = None) -> Iterator[Write]:
        """What the block reads is as of one step. Training goes on while the files are synced and renamed."""
        with self.ranks.saving(self.setup if self.binding else None, earlier) as write, self.sharing.between_steps():
            yield write

    def feed(self, batch: Batch, is_train: bool, scoring: bool = False, skips: bool = False) -> dict[str, Any]:
        """The executor's inputs. The first batch with padded lists may replace `bound`, so read that afterwards.

        A label that is not finite is refused in training, unless the caller or the optimizer `skips` such a step.
        """
        columns, batch = self.inputs.columns, self.inputs.checked(batch, is_train)
        if columns is not self.inputs.columns or self._graph is not self.roles.symbol:
            self._pass_columns_on()
        specs, batch = self.setup.specs, self._widened(batch)
        labels = {name: label for name, label in batch.labels.items() if name in specs} if batch.labels else {}
        if is_train and not (skips or self.skips) and (name := _finite.first_not_finite(labels)) is not None:
            raise _finite.refusal(name, labels[name], batch.numbers)
        if len(labels) < len(self.roles.label_names) and not self._unread.issuperset(self.roles.label_names):
            labels |= self._stand_ins(batch, allowed=not is_train and not scoring)
        self.last = batch
        feed = batch.data | labels
        if self.for_training or self.roles.loss_inputs.isdisjoint(feed):
            return feed
        return {name: array for name, array in feed.items() if name not in self.roles.loss_inputs}

    def _widened(self, batch: Batch) -> Batch:
        """The batch, with its lists as wide as those of the other ranks."""
        if not self.ranks.shards or not any(spec.free for spec in self.setup.specs.values()):
            return batch
        arrays = batch.data | batch.labels
        arrays = self.ranks.widened(arrays, arrays if batch.source else self.inputs.encoded)
        return batch._replace(data={n: arrays[n] for n in batch.data}, labels={n: arrays[n] for n in batch.labels})

    def _stand_ins(self, batch: Batch, allowed: bool) -> dict[str, Any]:
        """Zeros for the missing labels that an output is computed from, where an earlier batch's would be read."""
        specs, unread = self.setup.specs, self._unread
        missing = [name for name in self.roles.label_names if name in specs and name not in {*batch.labels, *unread}]
        if missing:
            problem = f"missing input: the batch has no label {missing[0]!r}, which an output is computed from"
            if not allowed:
                raise InvalidValueError(problem)
            warnings.warn(f"{problem}. Zeros stand in for it, and that output means nothing.", stacklevel=2)
        return {name: _inputs.zeros(specs[name], batch.rows) for name in missing}

    def named(self, batch: DataBatch) -> Batch:
        names = self.names
        if data := _inputs.descriptions(getattr(batch, "provide_data", None), "provide_data"):
            names = self.roles.names_of(data, _inputs.descriptions(batch.provide_label, "provide_label"))
        labels = names.labels or self.names.labels or tuple(self.roles.label_names)
        return _inputs.named(batch, names._replace(labels=labels))

    def names_in(self, data: Any) -> Names:
        if not hasattr(data, "provide_data") and hasattr(data, "reset"):
            return self.names
        names = self.roles.names_of(*_inputs.provided(data))
        return names._replace(labels=names.labels or self.names.labels)

    def batches(self, batches: Iterable[DataBatch], names: Names) -> Iterable[DataBatch]:
        return self.ranks.batches(batches, lambda: _inputs.empty(names, self.setup.specs))

    def real_outputs(self, batch: Batch) -> Mapping[Any, Any] | None:
        return _inputs.unpadded(dict(zip(self.roles.output_keys, self.bound.outputs(), strict=True)), batch)

    def measure(self, metric: EvalMetric, batch: Batch) -> None:
        """A padded batch is left out if an output, such as a mean, has the padding mixed into it."""
        labels = (batch := self._widened(batch)).labels
        if len(labels) > 1:  # a metric may pair labels with outputs by position, and an iterator sorts them by name
            labels = {name: labels[name] for name in self.roles.label_names if name in labels} | labels
        real, outputs = _inputs.unpadded(labels, batch), self.real_outputs(batch)
        asked = metric._inputs(self.roles.heads) if isinstance(metric, EvalMetric) else ()
        arrays = batch.data | labels
        inputs = _inputs.unpadded({name: arrays[name] for name in sorted(asked) if name in arrays}, batch)
        roles, rows = self.roles, batch.rows - batch.pad
        outputs = None if outputs is None else Outputs(outputs, roles.heads, roles.weights, inputs or {}, rows)
        self.ranks.measure(metric, real, outputs, rows, self.setup)

    def shuffle_alike(self, data: Any) -> None:
        """Give all ranks the first one's seed: their parts are disjoint only if they are cut from the same order."""
        source = unwrapped(data)
        parted = isinstance(source, NDArrayIter | FrameIter) and source.num_parts > 1
        seed = self.ranks.leading(source._seed if parted else 0)
        if parted:
            source._seed = seed
