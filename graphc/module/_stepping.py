"""The part of `Module` that goes one call at a time."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from graphc import context as contexts
from graphc import initializer as initializers
from graphc import optimizer as optimizers
from graphc._calling.keyword_checks import checked_keywords
from graphc._files.shards import Unread
from graphc._running import policies
from graphc.executor._executor import engine_of
from graphc.executor._setup import Arguments, Setup
from graphc.io import DataBatch, DataDesc
from graphc.metric import EvalMetric
from graphc.metric._heads import Outputs
from graphc.module import _bound, _finite, _inputs, _losses
from graphc.module._bound import Bound
from graphc.module._inputs import Batch, Names
from graphc.module._ranks import collective, ranks_of
from graphc.ndarray._convert import assign, existing_store, wrap
from graphc.ndarray._values import as_numpy, check_cast
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, UnsupportedError
from graphc.runtime.memory.store import STYPE_OF_LAYOUT, Store
from graphc.runtime.process.forking import new_lock
from graphc.symbol import Symbol
from graphc.symbol._inference import require_known

DEFAULT_LABELS = ("softmax_label",)
DEFAULT_OPTIONS = (("learning_rate", 0.01),)
DEFAULT_INITIALIZER = initializers.Uniform(0.01)


class Stepping:
    @checked_keywords
    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] | None = DEFAULT_LABELS,
        logger: Any = None,
        context: Any = None,
        work_load_list: Any = None,
        fixed_param_names: Sequence[str] | None = None,
        *,
        fallback: str | None = None,
        comm: Any = None,
        table_scans: str = "report",
    ) -> None:
        if not isinstance(symbol, Symbol):
            raise InvalidTypeError(f"a Module is made from a Symbol; got {type(symbol).__name__}")
        self.symbol, self.logger, self._context, self._policy = symbol, logger, context, fallback
        self._table_scans = policies.scan_policy(table_scans)
        self._arguments = arguments = Arguments(symbol._entries)
        self._ranks = ranks_of(comm)
        self.data_names, self.label_names = _names(data_names), _names(label_names)
        self._fixed = _names(fixed_param_names)
        require_known(self.data_names, arguments.names, "data_names")
        require_known(self._fixed, arguments.names, "fixed_param_names")
        if not self.data_names:
            raise InvalidValueError("data_names is empty; a module needs at least one input")
        self._loss_inputs = _losses.read_only_as(symbol._entries, ("label", "weight"))
        self._weights = _losses.read_only_as(symbol._entries, ("weight",))
        # A table of weights that a loss looks up, such as one for each class, is a parameter and no part of a batch.
        self._tables = {n for n in self._weights if arguments.variables[n].init is not None or n in self._fixed}
        if self.label_names == list(DEFAULT_LABELS) and self.label_names[0] not in arguments.names:
            labels = arguments.labels - self._tables - set(self.data_names)
            self.label_names = [n for n in arguments.names if n in labels]
        elif unused := [name for name in self.label_names if name not in arguments.names]:
            warnings.warn(f"label_names has {unused}, which the graph does not use", stacklevel=3)
        self.output_names = symbol.list_outputs()
        first = {name: k for k, name in reversed(list(enumerate(self.output_names)))}  # two outputs may share a name
        self._output_keys = [name if first[name] == k else f"{name}#{k}" for k, name in enumerate(self.output_names)]
        self._heads = _losses.heads_of(dict(zip(self._output_keys, symbol._entries, strict=True)))
        self.data_shapes: list[DataDesc] = []
        self.label_shapes: list[DataDesc] | None = None
        self.params_initialized = self.for_training = self.inputs_need_grad = False
        self._parameters: dict[str, Any] = {}
        self._binding: Bound | None = None
        self._last = Batch({}, {}, 0, 0)
        self._optimizer_asked: tuple[Any, dict[str, Any]] | None = None
        self._lock = new_lock()  # around each batch of `fit`, `score` and `predict`

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a module cannot be pickled or copied. Use save_checkpoint and Module.load.")

    @property
    def binded(self) -> bool:
        return self._binding is not None

    @property
    def optimizer_initialized(self) -> bool:
        return self._binding is not None and self._binding.stepper is not None

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        return [(name, out.shape) for name, out in zip(self.output_names, self._bound.outputs(), strict=True)]

    @property
    def executor(self) -> Any:
        """The executor, for its `storage_types()`, `fallback_report()` and gradients. `init_optimizer` replaces it."""
        self._bound.catch_up()
        return self._bound.passes

    @property
    def _bound(self) -> Bound:
        if self._binding is None:
            raise InvalidValueError("the module is not bound yet: call bind first")
        return self._binding

    @property
    def _ready(self) -> Bound:
        bound = self._bound
        if not self.params_initialized:
            raise InvalidValueError("the parameters have no values yet: call init_params or set_params first")
        return bound

    @checked_keywords
    @collective
    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Stepping | None = None,
        grad_req: Any = "write",
    ) -> None:
        """Infer shapes and storage types from lists of `DataDesc` or of (name, shape). The batch size may vary.

        Binding again needs `force_rebind`, and keeps the parameters and the optimizer's state.
        """
        if self.binded and not force_rebind:
            return
        for ctx in self._context if isinstance(self._context, list | tuple) else [self._context]:
            contexts._check(ctx)
        if self._binding is not None:
            self._binding.catch_up()
        data, labels = _inputs.descriptions(data_shapes, "data_shapes"), _inputs.descriptions(label_shapes, "labels")
        names = self._names_of(data, labels)
        symbol = self.symbol if for_training else self._predictor({*names.data, *names.labels})
        arguments = self._arguments if symbol is self.symbol else Arguments(symbol._entries)
        described = zip((*names.data, *names.labels), (*data, *labels), strict=True)
        inputs = {name: description for name, description in described if name in arguments.names}
        known: Mapping[str, Any] = shared_module._parameters if shared_module is not None else self._parameters
        excluded = {*self.data_names, *inputs, *self.label_names, *(arguments.labels - self._tables)}
        own = [name for name in arguments.variables if name not in excluded]
        dtypes = {name: np.dtype(known[name].dtype).name for name in own if name in known}
        policy = policies.policy(self._policy)
        prepare = functools.partial(
            _bound.prepared, symbol, arguments.variables, arguments.ids, inputs, dtypes, self._table_scans
        )
        requests = dict.fromkeys(arguments.names, "null")
        if inputs_need_grad and self._ranks.shards:
            raise UnsupportedError("inputs_need_grad does not work with comm=")
        if for_training or self._ranks.shards:  # the gradients decide what is sharded
            frozen = {*excluded, *self._fixed}
            wanted = arguments.requests(grad_req, prepare(requests, policy).specs, frozen)
            requests |= {name: request for name, request in wanted.items() if name not in frozen}
        of_inputs = {name: "write" for name in names.data if inputs_need_grad and name not in arguments.ids}
        setup = self._ranks.split(prepare(requests | of_inputs, policy))
        known = self._ranks.own(known, setup)
        initialized = (shared_module or self).params_initialized
        parameters = {name: _fitted(name, setup, known.get(name), initialized) for name in own}
        passes = _bound.executor(symbol, setup, parameters, self._ranks)
        parameters |= {n: known[n] for n in self._loss_inputs - arguments.variables.keys() if n in known}

        previous = self._binding.training if for_training and self._binding and self._binding.stepper else None
        self._binding, self._parameters, self._names = Bound(passes, None), parameters, names
        self._prepare_step: Callable[..., Setup] = functools.partial(prepare, requests, policy)
        self.data_shapes, self.label_shapes, self.params_initialized = data, labels or None, initialized
        self.for_training, self.inputs_need_grad, self._grad_req = for_training, inputs_need_grad, grad_req
        if previous is not None:
            self._use(previous.optimizer)
            for name in previous.states.keys() & self._bound.training.states.keys():
                previous.states[name].read()  # which applies the updates that its rows have missed
                self._bound.training.states[name].adopt(previous.states[name])
            self._bound.training.steps = previous.steps

    def _predictor(self, given: set[str]) -> Symbol:
        """The graph to bind for prediction, which needs no shape for an input that only a loss reads."""
        absent = self._loss_inputs & {*self.data_names, *self.label_names, *self._arguments.labels}
        entries = _losses.for_prediction(self.symbol._entries, absent - self._tables - given)
        return self.symbol if entries == list(self.symbol._entries) else Symbol(entries)

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        """Bind to other shapes. A change of the batch size alone does not need this."""
        self._bound.catch_up()
        self.bind(data_shapes, label_shapes, self.for_training, self.inputs_need_grad, True, None, self._grad_req)

    def _names_of(self, data: Sequence[DataDesc], labels: Sequence[DataDesc]) -> Names:
        label_names = tuple(d.name for d in labels)
        if label_names and self.label_names and not set(self.label_names) <= set(label_names):
            label_names = _inputs.matched(label_names, self.label_names, self._weights, "label_names")
        data_names = _inputs.matched([d.name for d in data], self.data_names, self._loss_inputs, "data_names")
        return Names(data_names, label_names, self._loss_inputs, self._weights)

    @checked_keywords
    @collective
    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Mapping[str, Any] | None = None,
        aux_params: Mapping[str, Any] | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Copy the given parameters in; set the others by their variable's `init=`, or else by `initializer`.

        Parameters that have values are left alone without `force_init`.
        """
        self._bound.catch_up()
        if self.params_initialized and not force_init:
            offered = {**(arg_params or {}), **(aux_params or {})}
            if any(value is not self._parameters.get(name) for name, value in offered.items()):
                warnings.warn(
                    "arg_params is ignored, since the parameters have values. Pass force_init=True.", stacklevel=4
                )
            return
        setup = engine_of(self._bound.passes).setup
        given = dict(self._ranks.own({**(arg_params or {}), **(aux_params or {})}, setup))
        require_known(() if allow_extra else given, self._arguments.variables, "arg_params")
        blanket = None if initializer is None else initializers._blanket(initializer)
        for name, array in self._parameters.items():
            if isinstance(value := given.get(name), Unread) and not value.fits(array._store):
                given[name] = wrap(value.rows())
            if name in given:
                _check_fit(name, given[name], array._store)
            elif not allow_missing and (aux_params if name in self._arguments.auxiliary else arg_params) is not None:
                raise InvalidValueError(f"there is no value for {name!r}; allow_missing=True goes on without one")
        self._ranks.agree()
        for name, array in self._parameters.items():
            own = self._arguments.variables[name].init
            if isinstance(value := given.get(name), Unread):
                value.read_into(array._store)
            elif name in given:
                assign(array._store, given[name], name)
            elif own is not None and (blanket is not None or not self.params_initialized):
                initializers._create(own)._fill(name, array._store, *setup.rows_held(name))
            elif blanket is not None or not self.params_initialized:
                (blanket or initializers._default())._fill(name, array._store, *setup.rows_held(name))
        self._ranks.replicate(self._parameters, setup)
        self.params_initialized = True

    @checked_keywords
    def set_params(
        self,
        arg_params: Mapping[str, Any] | None,
        aux_params: Mapping[str, Any] | None = None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy values into the parameters. With `allow_missing`, the others keep theirs."""
        self.init_params(None, arg_params, aux_params, allow_missing, force_init, allow_extra)

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters and the auxiliary states by name. They are the module's own arrays, which training changes."""
        if self.binded or not self.params_initialized:
            self._ready.catch_up()
        auxiliary = {name: array for name, array in self._parameters.items() if name in self._arguments.auxiliary}
        others = {name: array for name, array in self._parameters.items() if name not in auxiliary}
        return self._ranks.labelled(others, self._binding.passes if self._binding else None), auxiliary

    @checked_keywords
    @collective
    def init_optimizer(
        self,
        kvstore: str | None = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIONS,
        force_init: bool = False,
    ) -> None:
        """Take an optimizer as it is, or make one from its name and `optimizer_params`.

        One that is made here divides gradients by the batch size, and decays only names that end in _weight or _gamma.
        """
        self._ready.catch_up()
        if kvstore not in ("local", "device", None):
            raise UnsupportedError(f"kvstore is {kvstore!r}. To train in several processes, pass comm= to Module.")
        if not self.for_training:
            raise InvalidValueError("the module was bound with for_training=False, so it takes no optimizer")
        try:
            asked = optimizer, dict(optimizer_params or ())
        except (TypeError, ValueError):
            raise InvalidTypeError(f"optimizer_params is {optimizer_params!r}; expected a dict of options") from None
        if self.optimizer_initialized and not force_init:
            if (optimizer != "sgd" or optimizer_params is not DEFAULT_OPTIONS) and asked != self._optimizer_asked:
                warnings.warn(
                    "the module has an optimizer already, and keeps it with its settings. To replace it, call "
                    "init_optimizer(..., force_init=True).",
                    stacklevel=4,
                )
            return
        if isinstance(optimizer, str):
            batch_size = self._ranks.total(self.data_shapes[0].shape[0])
            options = {"rescale_grad": 1 / max(batch_size, 1), **asked[1]}
            by_index = dict(enumerate(self.get_params()[0]))
            optimizer = optimizers.create(optimizer, **{"sym": self.symbol, "param_idx2name": by_index, **options})
        elif not isinstance(optimizer, optimizers.Optimizer):
            raise InvalidTypeError(f"optimizer is {optimizer!r}; expected a name or an instance of Optimizer")
        elif optimizer_params and optimizer_params is not DEFAULT_OPTIONS:
            warnings.warn("optimizer_params is ignored, since the optimizer is given as an instance", stacklevel=3)
        self._use(optimizer)
        self._optimizer_asked = asked

    def _use(self, optimizer: optimizers.Optimizer) -> None:
        setup = self._ranks.split(self._prepare_step(optimizer))
        stepper = _bound.executor(self.symbol, setup, self._parameters, self._ranks)
        self._binding = Bound(self._bound.passes if self.inputs_need_grad else stepper, stepper)

    def prepare(self, data_batch: DataBatch, sparse_row_id_fn: Any = None) -> None:
        """MXNet fetches a batch's rows here. graphc reads them where they are, so there is nothing to fetch."""

    def _feed(self, batch: Batch, is_train: bool, scoring: bool = False) -> dict[str, Any]:
        specs = engine_of(self._bound.passes).setup.specs
        labels = {name: label for name, label in batch.labels.items() if name in specs}
        if is_train and (name := _finite.first_not_finite(labels)) is not None:
            raise _finite.refusal(name, labels[name], batch.numbers)
        if len(labels) < len(self.label_names):
            labels |= self._stand_ins(batch, allowed=not is_train and not scoring)
        self._last = batch
        feed = batch.data | labels
        return feed if self.for_training else {n: x for n, x in feed.items() if n not in self._loss_inputs}

    def _stand_ins(self, batch: Batch, allowed: bool) -> dict[str, Any]:
        """Zeros for the missing labels that an output is computed from, where an earlier batch's would be read."""
        specs, unread = engine_of(self._bound.passes).setup.specs, self._arguments.labels | self._loss_inputs
        missing = [name for name in self.label_names if name in specs and name not in {*batch.labels, *unread}]
        if missing:
            problem = f"missing input: the batch has no label {missing[0]!r}, which an output is computed from"
            if not allowed:
                raise InvalidValueError(problem)
            warnings.warn(f"{problem}. Zeros stand in for it, and that output means nothing.", stacklevel=2)
        return {
            n: wrap(Store.zeros(specs[n].layout, (batch.rows, *specs[n].shape[1:]), specs[n].dtype)) for n in missing
        }

    def _named(self, batch: DataBatch) -> Batch:
        names = self._names
        if data := _inputs.descriptions(getattr(batch, "provide_data", None), "provide_data"):
            names = self._names_of(data, _inputs.descriptions(batch.provide_label, "provide_label"))
        return _inputs.named(
            batch, names._replace(labels=names.labels or self._names.labels or tuple(self.label_names))
        )

    @collective
    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        """Compute the outputs. `is_train` defaults to `for_training`."""
        bound, is_train = self._ready, self.for_training if is_train is None else is_train
        bound.forward(self._feed(self._named(data_batch), is_train), is_train)

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients of the last forward pass."""
        self._trainable.backward(out_grads)

    @collective
    def forward_backward(self, data_batch: DataBatch) -> None:
        """Both passes. If `update` is the next call, all three run then, as the compiled step."""
        self._trainable.forward_backward(self._feed(self._named(data_batch), True))

    def update(self) -> None:
        """Apply the optimizer to the last gradients."""
        self._trainable.update()

    @property
    def _trainable(self) -> Bound:
        if self._ready and not self.for_training:
            raise InvalidValueError("the module was bound with for_training=False, so it has no gradients")
        return self._bound

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The last batch's outputs, padding included. The next batch overwrites them."""
        return [output if merge_multi_context else [output] for output in self._ready.outputs()]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data, for a module bound with `inputs_need_grad`."""
        if not self.inputs_need_grad:
            raise InvalidValueError("the module has to be bound with inputs_need_grad=True")
        grads = [self.executor.grad_dict[name] for name in self._names.data]
        return grads if merge_multi_context else [[grad] for grad in grads]

    @collective
    def update_metric(self, eval_metric: EvalMetric, labels: Sequence[Any] | None, pre_sliced: bool = False) -> None:
        """Add the last batch to a metric, without its padding."""
        if not hasattr(eval_metric, "update_dict"):
            raise InvalidTypeError(f"eval_metric is {eval_metric!r}; expected a metric, such as metric.create('acc')")
        labels = (labels[0] if pre_sliced else labels) if labels else []
        names = list(self._last.labels) or self.label_names
        keys = names if len(names) == len(labels) else [f"<label {k}>" for k in range(len(labels))]
        self._measure(eval_metric, self._last._replace(labels=dict(zip(keys, labels, strict=True))))

    def _real_outputs(self, batch: Batch) -> Mapping[Any, Any] | None:
        return _inputs.unpadded(dict(zip(self._output_keys, self._ready.outputs(), strict=True)), batch)

    def _measure(self, metric: EvalMetric, batch: Batch) -> None:
        """A padded batch is left out if an output, such as a mean, has the padding mixed into it."""
        labels = batch.labels
        if len(labels) > 1:  # a metric may pair labels with outputs by position, and an iterator sorts them by name
            labels = {name: labels[name] for name in self.label_names if name in labels} | labels
        real, outputs = _inputs.unpadded(labels, batch), self._real_outputs(batch)
        outputs = None if outputs is None else Outputs(outputs, self._heads, self._weights)
        self._ranks.measure(metric, real, outputs, batch.rows - batch.pad, self._bound.passes)


def _names(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _check_fit(name: str, value: Any, target: Store) -> None:
    """Raise what `assign` would, so that one bad value leaves every parameter as it was."""
    if isinstance(value, Unread):
        return
    store = existing_store(value)
    values = as_numpy(value, name) if store is None else store.read()[0]
    if (shape := (store or values).shape) != target.shape:
        raise ShapeError(f"{name} has shape {shape}, and the model needs {target.shape}")
    check_cast(values, target.dtype, name)


def _fitted(name: str, setup: Setup, array: Any, initialized: bool) -> Any:
    """A parameter's array: the one that it has, with no copy, if that is what the graph needs."""
    spec = setup.specs[name]
    if initialized and array is None:
        raise InvalidValueError(f"there is no value for {name!r}. If it is an input, name it in data_names.")
    if array is not None and array.shape == spec.shape:
        if (array.stype, array._store.dtype) == (STYPE_OF_LAYOUT[spec.layout], spec.dtype):
            array._store.make_table()
            return array
    elif initialized:
        raise ShapeError(f"{name} has shape {array.shape}, and inputs of these shapes need {spec.shape}")
    fresh = Store.zeros(spec.layout, spec.shape, spec.dtype)
    if initialized:
        assign(fresh, array, name)
    return wrap(fresh)
