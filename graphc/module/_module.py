"""`Module`: the public interface, over the parts in this folder."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any, NoReturn, Self

from graphc import _provenance
from graphc import context as contexts
from graphc import initializer as initializers
from graphc import optimizer as optimizers
from graphc._calling.keyword_checks import checked_keywords
from graphc._disk.access import PathLike
from graphc._distributed.module import collective, ranks_of
from graphc._files import checkpoints
from graphc._files.container import Contents
from graphc._running import policies
from graphc.callback import EarlyStopping
from graphc.io import DataBatch, DataDesc, Keys, NDArrayIter
from graphc.io._protocol import whole_number
from graphc.kvstore import KVStore, _require_local
from graphc.metric import EvalMetric
from graphc.metric._progress import Progress, figures, say
from graphc.model import BatchEndParam, History, NotFinite
from graphc.module import (
    _checkpoints,
    _columns,
    _fitting,
    _inputs,
    _parameters,
    _parts,
    _pretrained,
    _quantizing,
    _scoring,
    _shapes,
    _states,
)
from graphc.module._bound import Bound
from graphc.module._inputs import Batch
from graphc.module._model import Model
from graphc.module._roles import DEFAULT_LABELS, Roles
from graphc.module._states import Position
from graphc.module._stopping import Best
from graphc.optimizer._parts import ByPattern, resolved
from graphc.runtime.errors import FormatError, GraphcError, InvalidTypeError, InvalidValueError, UnsupportedError
from graphc.symbol import Symbol
from graphc.symbol._inference import require_known


class _Default(str):
    """A name that can be told from the same name given by the caller."""


DEFAULT_OPTIMIZER = _Default("sgd")
DEFAULT_OPTIONS = (("learning_rate", 0.01),)
DEFAULT_INITIALIZER = initializers.Uniform(0.01)
Callbacks = Callable[..., Any] | Sequence[Callable[..., Any]] | None


class Module:
    """A symbol with its parameters and its optimizer.

    The arguments in `data_names` and `label_names` come from batches. The others are parameters, which are trained
    unless they are in `fixed_param_names`. By default the labels are those of the graph's loss outputs.
    With `comm`, a communicator of mpi4py, every rank makes the same calls on its own part of the data.
    """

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
        roles = Roles(symbol, data_names, label_names, fixed_param_names)
        if roles.quantized and comm is not None:
            raise UnsupportedError("a quantized module does not work with comm=")
        self._roles, self._ranks = roles, ranks_of(comm)
        self._model = Model(roles, self._ranks, fallback, policies.scan_policy(table_scans))
        self.logger, self._context = logger, context
        self.data_names, self.label_names, self.output_names = roles.data_names, roles.label_names, roles.output_names
        self.data_shapes: list[DataDesc] = []
        self.label_shapes: list[DataDesc] | None = None
        self.params_initialized = self.for_training = self.inputs_need_grad = False
        self._optimizer_asked: tuple[Any, dict[str, Any]] | None = None
        self._position = Position()
        self._unread_states: tuple[str, Contents] | None = None  # loaded, and waiting for an optimizer
        self._waiting_rows: list[_pretrained.Rows] = []  # given to `set_rows` before the parameters had values

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a module cannot be pickled or copied. Use save_checkpoint and Module.load.")

    @property
    def symbol(self) -> Symbol:
        """The graph. Once the module knows of an input with padded lists, the lookups by it have a `padding_id`."""
        return self._roles.symbol

    @property
    def binded(self) -> bool:
        """Whether `bind` has been called. The name is MXNet's."""
        return self._model.binding is not None

    @property
    def optimizer_initialized(self) -> bool:
        """Whether the module has an optimizer."""
        return self._model.binding is not None and self._model.binding.optimizer is not None

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        """The name and the shape of each output of the last batch."""
        return [(name, out.shape) for name, out in zip(self.output_names, self._model.bound.outputs(), strict=True)]

    @property
    def columns(self) -> dict[str, Any] | None:
        """The `columns` of the `FrameIter` that the model was trained from, which checkpoints keep."""
        return dict(self._model.columns.columns) if self._model.columns else None

    @property
    def executor(self) -> Any:
        """The executor, for its `storage_types()`, `fallback_report()` and gradients. `init_optimizer` replaces it."""
        self._model.bound.run_waiting()
        return self._model.bound.executor

    @property
    def _ready(self) -> Bound:
        bound = self._model.bound
        if not self.params_initialized:
            raise InvalidValueError("the parameters have no values yet: call init_params or set_params first")
        return bound

    @property
    def _trainable(self) -> Bound:
        self._roles.require_trainable()
        if self._ready and not self.for_training:
            raise InvalidValueError("the module was bound with for_training=False, so it has no gradients")
        return self._model.bound

    @checked_keywords
    @collective
    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Any = "write",
    ) -> None:
        """Infer shapes and storage types from lists of `DataDesc` or of (name, shape). The batch size may vary.

        Binding again needs `force_rebind`, and keeps the parameters and the optimizer's state.
        """
        if self.binded and not force_rebind:
            return
        if for_training:
            self._roles.require_trainable()
        for ctx in self._context if isinstance(self._context, list | tuple) else [self._context]:
            contexts._check(ctx)
        data, labels = _inputs.descriptions(data_shapes, "data_shapes"), _inputs.descriptions(label_shapes, "labels")
        self._roles.data_names, self._roles.label_names = self.data_names, self.label_names
        owner = shared_module or self
        self._model.bind(data, labels, for_training, inputs_need_grad, grad_req, owner._model, owner.params_initialized)
        self.data_shapes, self.label_shapes, self.params_initialized = data, labels or None, owner.params_initialized
        if shared_module is not None:
            _checkpoints.take_columns(self._model, _checkpoints.provenance(owner._model), whole=True)
        self.for_training, self.inputs_need_grad, self._grad_req = for_training, inputs_need_grad, grad_req

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        """Bind to other shapes. A change of the batch size alone does not need this."""
        self._model.bound.run_waiting()
        self.bind(data_shapes, label_shapes, self.for_training, self.inputs_need_grad, True, None, self._grad_req)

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
        model, offered = self._model, {**(arg_params or {}), **(aux_params or {})}
        if self.binded or initializer is not None or not self.params_initialized or self._ranks.shards:
            model.bound.run_waiting()  # a module that was loaded takes other values before it is bound
        if self.params_initialized and not force_init:
            if not all(model.sharing.is_current(name, x, model.parameters.get(name)) for name, x in offered.items()):
                message = "arg_params is ignored, since the parameters have values. Pass force_init=True."
                warnings.warn(message, stacklevel=4)
            return
        model.sharing.require_copies(offered, model.parameters)
        given, arguments = (
            dict(self._ranks.own(offered, model.setup) if self.binded else offered),
            self._roles.arguments,
        )
        require_known(() if allow_extra else given, arguments.variables, "arg_params")
        for name in () if allow_missing else model.parameters:
            if name not in given and (aux_params if name in arguments.auxiliary else arg_params) is not None:
                raise InvalidValueError(f"there is no value for {name!r}; allow_missing=True goes on without one")
        blanket = initializers._default() if initializer is None else initializers._blanket(initializer)
        keep = initializer is None and self.params_initialized
        origin = _provenance.of(value for name, value in offered.items() if name in model.parameters)
        _checkpoints.require_keys_of_whole(model, origin)
        with model.sharing.replacing():
            targets = {name: array for name, array in model.parameters.items() if name in given or not keep}
            _parameters.require_initializers((name for name in targets if name not in given), arguments.variables)
            _parameters.assign_all({name: x for name, x in targets.items() if name in given}, given, self._ranks)
            if self.binded:
                _parameters.initialize({n: x for n, x in targets.items() if n not in given}, blanket, model.setup)
                self._ranks.replicate(model.parameters, model.setup)
            model.sharing.count_assignments(given, targets)
            _checkpoints.take_columns(model, origin, whole=given.keys() >= model.parameters.keys())
            waiting, self._waiting_rows = self._waiting_rows, []
            self._put_rows(waiting)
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

    @checked_keywords
    def set_rows(self, table: str, values: Any, vectors: Any, column: str | Keys | None = None) -> None:
        """Put a vector for each raw value, such as a word or an item's id, into the keyed table of that name.

        The keys are those of the columns that look the table up. `column` names one if their keys differ, or describes
        it if the model has no columns. Before the parameters have values, the rows wait for `fit` or `init_params`.
        """
        rows = _pretrained.checked(self._roles, table, values, vectors, column)
        if not self.params_initialized:
            self._waiting_rows.append(rows)
            return
        with self._model.sharing.replacing():
            self.get_params()
            self._put_rows([rows])

    def _put_rows(self, all_rows: Sequence[_pretrained.Rows]) -> None:
        model = self._model
        try:
            keys = [rows.keys(self._roles, model.inputs.expected | model.inputs.described) for rows in all_rows]
        except GraphcError as error:
            error.add_note("None of the vectors has been set. Call set_rows again.")
            raise
        for rows, its_keys in zip(all_rows, keys, strict=True):
            model.parameters[rows.table][its_keys] = rows.vectors
            model.sharing.assignments[rows.table] += 1

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters and the auxiliary states by name. They are the module's own arrays, which training changes."""
        model = self._model
        with model.lock:
            self._require_values()
            if self.binded:
                model.bound.run_waiting()
            origin = _checkpoints.provenance(model)
            arg_params, aux_params = model.by_kind()
            arg_params = self._ranks.labelled(arg_params, model.setup if self.binded else None)
            for group in (arg_params, aux_params):
                group.update({name: model.sharing.lent(name, array, origin) for name, array in group.items()})
        return arg_params, aux_params

    def _require_values(self) -> None:
        """A module that was loaded has them before it is bound."""
        if not self.params_initialized:
            _ = self._ready

    @checked_keywords
    @collective
    def init_optimizer(
        self,
        kvstore: KVStore | str | None = "local",
        optimizer: Any = DEFAULT_OPTIMIZER,
        optimizer_params: Any = DEFAULT_OPTIONS,
        force_init: bool = False,
    ) -> None:
        """Take an optimizer as it is, or make one from its name and `optimizer_params`. A dict gives one to each part.

        One that is made here divides gradients by the batch size, and decays only names that end in _weight or _gamma.
        Given neither, a module that was loaded with its optimizer's states takes the optimizer that was saved.
        """
        self._roles.require_trainable()
        self._ready.run_waiting()
        _require_local(kvstore)
        if not self.for_training:
            raise InvalidValueError("the module was bound with for_training=False, so it takes no optimizer")
        try:
            asked = optimizer, dict(optimizer_params or ())
        except (TypeError, ValueError):
            raise InvalidTypeError(f"optimizer_params is {optimizer_params!r}; expected a dict of options") from None
        before = self._model.binding
        if force_init or not self.optimizer_initialized:
            unspecified = optimizer is DEFAULT_OPTIMIZER and optimizer_params is DEFAULT_OPTIONS
            saved = _states.saved_optimizer(*self._unread_states) if unspecified and self._unread_states else None
            self._model.use(saved or self._optimizer(optimizer, optimizer_params, asked[1]))
            self._optimizer_asked = asked
        elif (optimizer != "sgd" or optimizer_params is not DEFAULT_OPTIONS) and asked != self._optimizer_asked:
            warnings.warn(
                "the module has an optimizer already, and keeps it with its settings. To replace it, call "
                "init_optimizer(..., force_init=True).",
                stacklevel=4,
            )
        if self._unread_states is not None:
            try:
                self._position = _checkpoints.restore_states(self._model, *self._unread_states)
            except FormatError:
                self._model.binding = before
                raise
            self._unread_states = None

    def _optimizer(
        self, given: Any, optimizer_params: Any, options: dict[str, Any]
    ) -> optimizers.Optimizer | ByPattern:
        def by_name(name: str) -> optimizers.Optimizer:
            batch_size = self._ranks.total(self.data_shapes[0].shape[0])
            by_index = dict(enumerate(self.get_params()[0]))
            defaults = {"sym": self.symbol, "param_idx2name": by_index, "rescale_grad": 1 / max(batch_size, 1)}
            return optimizers.create(name, **(defaults | options))

        optimizer = resolved(given, by_name)
        has_names = any(
            isinstance(member, str) for member in (given.values() if isinstance(given, Mapping) else [given])
        )
        if not has_names and optimizer_params and optimizer_params is not DEFAULT_OPTIONS:
            warnings.warn("optimizer_params is ignored, since the optimizer is given as an instance", stacklevel=5)
        return optimizer

    def prepare(self, data_batch: DataBatch, sparse_row_id_fn: Any = None) -> None:
        """MXNet fetches a batch's rows here. graphc reads them where they are, so there is nothing to fetch."""

    @collective
    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        """Compute the outputs. `is_train` defaults to `for_training`."""
        is_train = self.for_training if is_train is None else is_train
        with self._model.lock:
            self._ready.run_waiting()
            feed = self._model.feed(self._model.named(data_batch), is_train)
            self._model.bound.forward(feed, is_train)

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients of the last forward pass."""
        with self._model.lock:
            self._trainable.backward(out_grads)

    @collective
    def forward_backward(self, data_batch: DataBatch) -> None:
        """Both passes. If `update` is the next call, all three run then, as the compiled step."""
        with self._model.lock:
            self._trainable.run_waiting()
            feed = self._model.feed(self._model.named(data_batch), True)
            self._model.bound.forward_backward(feed)

    def update(self) -> None:
        """Apply the optimizer to the last gradients."""
        with self._model.lock:
            self._trainable.update()
            self._model.sharing.steps += 1

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The last batch's outputs, padding included. The next batch overwrites them."""
        return [output if merge_multi_context else [output] for output in self._ready.outputs()]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data, for a module bound with `inputs_need_grad`."""
        if not self.inputs_need_grad:
            raise InvalidValueError("the module has to be bound with inputs_need_grad=True")
        grads = [self.executor.grad_dict[name] for name in self._model.names.data]
        return grads if merge_multi_context else [[grad] for grad in grads]

    @collective
    def update_metric(self, eval_metric: EvalMetric, labels: Sequence[Any] | None, pre_sliced: bool = False) -> None:
        """Add the last batch to a metric, without its padding."""
        if not hasattr(eval_metric, "update_dict"):
            raise InvalidTypeError(f"eval_metric is {eval_metric!r}; expected a metric, such as metric.create('acc')")
        labels = (labels[0] if pre_sliced else labels) if labels else []
        names = list(self._model.last.labels) or self.label_names
        keys = names if len(names) == len(labels) else [f"<label {k}>" for k in range(len(labels))]
        self._model.measure(eval_metric, self._model.last._replace(labels=dict(zip(keys, labels, strict=True))))

    @checked_keywords
    @collective
    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "auto",
        epoch_end_callback: Callbacks = None,
        batch_end_callback: Callbacks = None,
        kvstore: KVStore | str | None = "local",
        optimizer: Any = DEFAULT_OPTIMIZER,
        optimizer_params: Any = DEFAULT_OPTIONS,
        eval_end_callback: Callbacks = None,
        eval_batch_end_callback: Callbacks = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Mapping[str, Any] | None = None,
        aux_params: Mapping[str, Any] | None = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        *,
        sparse_row_id_fn: Any = None,
        progress: bool = True,
        early_stopping: EarlyStopping | int | None = None,
        not_finite: str = "error",
    ) -> History:
        """Bind and initialise what is not yet, and train from `begin_epoch` up to `num_epoch`.

        `eval_metric` is anything that `metric.create` takes; "auto" suits the loss output, and None measures nothing.
        Batch and evaluation callbacks get a `model.BatchEndParam`, and epoch callbacks get (epoch, symbol, arg_params,
        aux_params). A NaN or an infinity that would reach the parameters is an error, and Ctrl-C stops between steps.
        With `not_finite="skip"` such a step is left out. `early_stopping` is an `EarlyStopping` or its patience.
        """
        epochs = range(whole_number("begin_epoch", begin_epoch, 0), whole_number("num_epoch", num_epoch, 0))
        metric, progress = self._roles.metric(eval_metric), progress and self._ranks.leads
        validation = metric if validation_metric is None else self._roles.metric(validation_metric)
        if not_finite not in ("error", "skip"):
            raise InvalidValueError(f"not_finite is {not_finite!r}; expected 'error' or 'skip'")
        if early_stopping is not None and eval_data is None:
            raise InvalidValueError("early_stopping needs eval_data")
        history, best = History(), None if early_stopping is None else Best(early_stopping, validation)
        data, labels = self._model.inputs.provided(train_data)
        self.bind(data, labels, force_rebind=force_rebind or not self.for_training)
        self._model.names_in(train_data)
        self._model.columns = _columns.of(train_data) or self._model.columns
        if eval_data is not None:
            eval_data = _scoring.scored(self._model, eval_data, self.data_shapes)
            self._model.names_in(eval_data)  # a mistake here should not cost an epoch
        self.init_params(initializer, arg_params, aux_params, allow_missing, force_init)
        self.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        self._model.bound.run_waiting()
        if progress:
            _fitting.show_costs(self._model, self.logger)
        self._model.shuffle_alike(train_data)
        self._position.begin(train_data, begin_epoch, force_init)
        for epoch in epochs:
            train_data.reset()
            if hasattr(train_data, "set_epoch"):
                train_data.set_epoch(self._position.epochs)
            total = len(train_data) if isinstance(train_data, Sized) else None
            metric.reset()
            with Progress(self.logger, progress, epoch, total, metric) as report:
                after_batch = functools.partial(self._call_back, batch_end_callback, epoch, metric)
                skipped = _fitting.train_epoch(self._model, train_data, epoch, report, after_batch, not_finite)
            if skipped and progress:
                say(self.logger, f"Epoch[{epoch}] Steps skipped as not finite: {len(skipped)}")
            history.epochs.append(epoch)
            history.skipped += [(epoch, number) for number in skipped]
            _fitting.record(history.train, metric.get_global_name_value())
            self._position.epochs += 1
            for callback in _listed(epoch_end_callback):
                callback(epoch, self.symbol, *self.get_params())
            if eval_data is not None:
                callbacks = eval_batch_end_callback, eval_end_callback
                scores = self.score(eval_data, validation, None, *callbacks, True, epoch)
                if progress:
                    say(self.logger, f"Epoch[{epoch}]{figures(scores, 'Validation-')}")
                _fitting.record(history.validation, scores or [])
                if best and best.should_stop(epoch, scores, self._model.parameters):
                    break
        if best:
            history.best_epoch = best.epoch
            if best.parameters and best.epoch != history.epochs[-1]:
                self.set_params(best.parameters)
                if progress:
                    say(self.logger, f"Restored the parameters of Epoch[{best.epoch}]")
        train_data.reset()
        return history

    def find_not_finite(self, data_batch: DataBatch, is_train: bool | None = None) -> NotFinite | None:
        """Where a NaN or an infinity in a batch's outputs, or in training in its gradients, comes from, or None.

        The parameters, the states and the random stream stay as they were.
        """
        with self._model.lock:
            self._ready.run_waiting()
            is_train = self.for_training if is_train is None else is_train
            return _fitting.find_not_finite(self._model, self._model.named(data_batch), is_train)

    def _call_back(self, callbacks: Callbacks, epoch: int, metric: EvalMetric, number: int, batch: Any = None) -> None:
        seen = {"self": self} if batch is None else {"self": self, "data_batch": batch}
        for callback in _listed(callbacks):
            callback(BatchEndParam(epoch, number, metric, seen))

    @checked_keywords
    @collective
    def score(
        self,
        eval_data: Any,
        eval_metric: Any = "auto",
        num_batch: int | None = None,
        batch_end_callback: Callbacks = None,
        score_end_callback: Callbacks = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> list[tuple[str, float]]:
        """The metric over the rows of an iterator, or of raw values with their labels, as a list of (name, value)."""
        eval_data = _scoring.scored(self._model, eval_data, self.data_shapes)
        metric, count = self._roles.metric(eval_metric), 0
        metric.reset()
        measure = functools.partial(self._model.measure, metric)
        for given, _ in self._forward_all(eval_data, num_batch, reset, measure, True):
            self._call_back(batch_end_callback, epoch, metric, count, given)
            count += 1
        self._call_back(score_end_callback, epoch, metric, count)
        return metric.get_global_name_value()

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: Any = None
    ) -> Iterator[tuple[list[Any], int, Any]]:
        """For each batch: copies of its outputs without padding, its number, and the batch."""
        if self._model.inputs.is_raw(eval_data):
            eval_data = _scoring.iterator(self._model, eval_data, self.data_shapes)
        copies = functools.partial(_scoring.copies, self._model)
        for number, (given, outputs) in enumerate(self._forward_all(eval_data, num_batch, reset, copies, False)):
            yield outputs, number, given

    @checked_keywords
    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The outputs for every row of an iterator, or of data as `NDArrayIter` takes it.

        A model that has `columns` also takes raw values: a file, a frame, a series, a dict or a list of dicts.
        The result is one array, or a list if the model has several outputs. `merge_batches=False` gives a list of
        outputs for each batch.
        """
        at_once = self.params_initialized and num_batch is None and merge_batches
        merged = _scoring.one_batch(self._model, eval_data) if at_once else None
        if merged is None:
            data = eval_data
            if not hasattr(data, "reset"):
                data = _scoring.iterator(self._model, data, self.data_shapes)
                if at_once and not self.binded and isinstance(data, NDArrayIter) and len(data) == 1:
                    self._bind_to(data)  # and then as every later request, so that one program serves all
                    return self.predict(eval_data, always_output_list=always_output_list)
            with self._model.sharing.predicting():
                batches = [outputs for outputs, _, _ in self.iter_predict(data, num_batch, reset)]
            if not merge_batches:
                return batches
            merged = _scoring.merged(self._model, batches)
        return merged if always_output_list or len(merged) > 1 else merged[0]

    def part(self, outputs: Symbol | str | Sequence[Symbol | str]) -> Module:
        """A module that predicts some values of the graph, such as one tower's vectors. They are symbols or names.

        It has just the inputs and the columns that those values read. It shares this module's weights, so it follows
        training and `load_params`. It is saved, quantized and exported like any module, and cannot be trained.
        """
        part = self._sharing_weights(_parts.graph_of(self._roles, outputs))
        if self.binded:
            part.bind(_shapes.usual(part._model), for_training=False)
        return part

    def _bound_twin(self) -> Module:
        """This module as it would predict, with no change to this one."""
        twin = self._sharing_weights(self.symbol)
        twin.bind(_shapes.usual(twin._model), for_training=False)
        return twin

    def _sharing_weights(self, symbol: Symbol) -> Module:
        if self._ranks.shards:
            raise UnsupportedError("this does not work with comm=. Load the model's checkpoint in one process.")
        model, names = self._model, set(symbol.list_inputs())
        with model.lock:
            self.get_params()
            data, labels, fixed = (
                [name for name in group if name in names]
                for group in (self.data_names, _checkpoints.label_names(model), self._roles.fixed)
            )
            if not data:
                raise InvalidValueError(f"the part reads none of {self.data_names}. For weights, use get_params().")
            options: dict[str, Any] = {"fallback": model.policy, "table_scans": model.table_scans}
            part = Module(symbol, data, labels, self.logger, self._context, None, fixed, **options)
            part._roles.is_part = part.params_initialized = True
            model.add_part(part._model)
        return part

    @checked_keywords
    def quantized(self, dtype: str = "int8") -> Module:
        """A copy for prediction, whose tables are stored as "int8" or "float16" with a scale for each row.

        Rows are decoded as they are looked up. The other parameters stay as they are. It is saved and loaded like any
        module, and cannot be trained.
        """
        if self._ranks.shards:
            raise UnsupportedError("quantized does not work with comm=. Load a checkpoint in one process.")
        with self._model.lock:
            self.get_params()
            symbol, parameters = _quantizing.quantized(self._model, dtype)
        labels = _checkpoints.label_names(self._model)
        options: dict[str, Any] = {"fallback": self._model.policy, "table_scans": self._model.table_scans}
        small = Module(symbol, self.data_names, labels, self.logger, self._context, None, self._roles.fixed, **options)
        small._model.parameters, small._model.columns, small.params_initialized = parameters, self._model.columns, True
        small._model.data_shapes = self._model.data_shapes
        if self.binded:
            small.bind(self.data_shapes, self.label_shapes, for_training=False)
        return small

    def _bind_to(self, data: Any) -> None:
        """A module that was loaded binds itself to the first data that it is given."""
        with self._model.lock:
            if not self.binded and self.params_initialized:
                self.bind(*self._model.inputs.provided(data), for_training=False)

    def _forward_all(
        self, data: Any, limit: int | None, reset: bool, use: Callable[[Batch], Any], scoring: bool
    ) -> Iterator[tuple[Any, Any]]:
        limit = None if limit is None else whole_number("num_batch", limit, 0)
        self._bind_to(data)
        self._ready.run_waiting()
        return _scoring.forward_all(self._model, data, limit, reset, use, scoring)

    @collective
    def save_checkpoint(
        self, prefix: PathLike, epoch: int, save_optimizer_states: bool = False, *, since: int | None = None
    ) -> None:
        """Write PREFIX-symbol.json, PREFIX-EPOCH.params, and if asked PREFIX-EPOCH.states.

        With `since`, the files hold only the rows that changed after that epoch's checkpoint, which loading then needs.
        With `comm`, each rank writes one file, and PREFIX-EPOCH.params is their manifest, for the states too.
        """
        _quantizing.require_own_prefix(prefix, self._roles)
        self._require_values()
        _checkpoints.save(self._model, self._position, prefix, epoch, save_optimizer_states, since)

    @collective
    def save_params(self, fname: PathLike) -> None:
        """Write the parameters and the columns, without the graph."""
        self._require_values()
        _checkpoints.save_parameters(self._model, fname)

    @collective
    def load_params(self, fname: PathLike, *, grow: bool = False) -> None:
        """Take a file's parameters and columns, all at once, also while other threads predict.

        Of a checkpoint of the changes since the one that the module holds, only that file is read. With `grow` a table
        may be taller, and its new rows are initialised.
        """
        model, in_place = self._model, not self._grows(grow) and not self._roles.quantized
        with _checkpoints.opened(model, fname, in_place) as contents:
            arg_params, aux_params = checkpoints.by_kind(fname, contents)
            origin = _provenance.Provenance.from_notes(fname, contents.notes)
            _checkpoints.require_keys_of_whole(model, origin)
            if grow and model.bound:
                own = self._ranks.own(arg_params, model.setup, grow)
                arg_params = _parameters.grown(model.parameters, own, model.setup)
            with model.sharing.replacing():
                self.set_params(arg_params, aux_params)
                _checkpoints.take_columns(model, origin, whole=True)
                _checkpoints.note_loaded(model, contents)

    @collective
    def save_optimizer_states(self, fname: PathLike) -> None:
        """Write the optimizer's states and count, and the place in the random stream and in the shuffling."""
        _checkpoints.save_states(self._model, self._position, fname)

    @collective
    def load_optimizer_states(self, fname: PathLike, *, grow: bool = False) -> None:
        """Go back to what `save_optimizer_states` wrote. With `grow`, the rows that a table has gained start fresh."""
        self._ready.run_waiting()
        saved = _states.read(fname, self._ranks)
        self._position = _checkpoints.restore_states(self._model, fname, saved, self._grows(grow))

    def _grows(self, grow: bool) -> bool:
        if grow:
            self._roles.require_trainable()
        return grow

    @classmethod
    def load(cls, prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Self:
        """A module from a checkpoint of graphc or MXNet. `kwargs` go to `Module`; input names default to those saved.

        The optimizer's state takes effect in `fit` or `init_optimizer`, which make the saved optimizer by default.
        """
        ranks = ranks_of(kwargs.get("comm"))
        with ranks.together("load"):
            saved = _checkpoints.load(prefix, epoch, load_optimizer_states, ranks)
            module, notes = cls(saved.symbol, **(saved.names() | kwargs)), saved.contents.notes
            _quantizing.check_saved(saved.path, module._roles, saved.contents)
            module._model.parameters, module.params_initialized = saved.parameters, True
            module._model.columns = _provenance.Provenance.from_notes(saved.path, notes).columns
            module._unread_states, module._model.data_shapes = saved.states, saved.data_shapes()
            _checkpoints.follow_changes(module._model, notes, of_weights=True, of_states=False)
            return module


def _listed(callbacks: Callbacks) -> Sequence[Callable[..., Any]]:
    return [callbacks] if callable(callbacks) else callbacks or []
