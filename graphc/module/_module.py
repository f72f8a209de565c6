"""`Module`, and its loops over an iterator."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from graphc import metric as metrics
from graphc import ndarray as nd
from graphc._calling.keyword_checks import checked_keywords
from graphc._running.signals import Interrupts
from graphc.executor._executor import engine_of
from graphc.io import DataBatch, NDArrayIter, PrefetchingIter
from graphc.io._protocol import whole_number
from graphc.io._rows import joined
from graphc.metric import EvalMetric
from graphc.metric._progress import Progress, figures, say
from graphc.model import BatchEndParam
from graphc.module import _finite, _inputs
from graphc.module._inputs import Batch, Names
from graphc.module._losses import default_metric
from graphc.module._ranks import collective
from graphc.module._saving import Saving
from graphc.module._stepping import DEFAULT_INITIALIZER, DEFAULT_OPTIONS
from graphc.ndarray._convert import wrap
from graphc.runtime.errors import GraphcError, InvalidTypeError, InvalidValueError

Callbacks = Callable[..., Any] | Sequence[Callable[..., Any]] | None
_PREDICTION_BATCH = 1024


class Module(Saving):
    """A symbol with its parameters and its optimizer.

    The arguments in `data_names` and `label_names` come from batches. The others are parameters, which are trained
    unless they are in `fixed_param_names`. By default the labels are those of the graph's loss outputs.
    With `comm`, a communicator of mpi4py, every rank makes the same calls on its own part of the data.
    """

    @checked_keywords
    @collective
    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "auto",
        epoch_end_callback: Callbacks = None,
        batch_end_callback: Callbacks = None,
        kvstore: str | None = "local",
        optimizer: Any = "sgd",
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
    ) -> None:
        """Bind and initialise what is not yet, and train from `begin_epoch` up to `num_epoch`.

        `eval_metric` is anything that `metric.create` takes; "auto" suits the loss output, and None measures nothing.
        Batch and evaluation callbacks get a `model.BatchEndParam`, and epoch callbacks get (epoch, symbol, arg_params,
        aux_params). A NaN or an infinity that would reach the parameters is an error, and Ctrl-C stops between steps.
        """
        epochs = range(whole_number("begin_epoch", begin_epoch, 0), whole_number("num_epoch", num_epoch, 0))
        metric, progress = self._metric(eval_metric), progress and self._ranks.leads
        validation = metric if validation_metric is None else self._metric(validation_metric)
        data, labels = _provided(train_data)
        self.bind(data, labels, force_rebind=force_rebind or not self.for_training)
        if eval_data is not None:
            self._names_in(eval_data)  # a mistake here should not cost an epoch
        self.init_params(initializer, arg_params, aux_params, allow_missing, force_init)
        self.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        self._bound.catch_up()
        if progress:
            self._show_costs()
        self._epochs_done = max(0 if force_init and not self._resumed else self._epochs_done, begin_epoch)
        self._shuffle_alike(train_data)
        if isinstance(train_data, NDArrayIter):
            if self._resumed and self._shuffle_seed is not None:
                train_data._seed = self._shuffle_seed
            self._shuffle_seed, self._resumed = train_data._seed, False
        for epoch in epochs:
            train_data.reset()
            if hasattr(train_data, "set_epoch"):
                train_data.set_epoch(self._epochs_done)
            total = len(train_data) if isinstance(train_data, Sized) else None
            metric.reset()
            with Progress(self.logger, progress, epoch, total, metric) as report:
                self._train(train_data, epoch, metric, _listed(batch_end_callback), report)
            self._epochs_done += 1
            for callback in _listed(epoch_end_callback):
                callback(epoch, self.symbol, *self.get_params())
            if eval_data is not None:
                scores = self.score(
                    eval_data, validation, None, eval_batch_end_callback, eval_end_callback, True, epoch
                )
                if progress:
                    say(self.logger, f"Epoch[{epoch}]{figures(scores, 'Validation-')}")
        train_data.reset()

    def _show_costs(self) -> None:
        """A step that costs more than its batch is worth knowing of before the first epoch, not after it."""
        assert self._bound.stepper is not None
        report, policy = self._bound.stepper.fallback_report(), engine_of(self._bound.stepper).setup.policy
        if report.table_scans or (report and policy != "ignore"):
            say(self.logger, str(report))

    def _train(
        self, data: Any, epoch: int, metric: EvalMetric, callbacks: Sequence[Callable[..., Any]], report: Progress
    ) -> None:
        names = self._names_in(data)
        with Interrupts() as interrupts:
            for number, given in enumerate(
                self._batches(data._borrowed() if type(data) is NDArrayIter else data, names)
            ):
                try:
                    batch = _inputs.named(given, names)
                    with self._lock:
                        feed = self._feed(batch, True)
                        self._refuse_ruinous_features(batch, feed, interrupts)
                        self._refuse_nan(interrupts.call(self._bound.step, feed))
                        self._measure(metric, batch)
                except GraphcError as error:
                    error.message = f"epoch {epoch}, batch {number}: {error.message}"
                    raise
                report.advance(self._ranks.total(batch.rows - batch.pad))
                for callback in callbacks:
                    callback(BatchEndParam(epoch, number, metric, {"self": self, "data_batch": given}))
        if not report.batches:
            raise InvalidValueError(f"train_data gave no batch in epoch {epoch}")

    def _batches(self, batches: Iterable[DataBatch], names: Names) -> Iterable[DataBatch]:
        return self._ranks.batches(batches, lambda: _inputs.empty(names, engine_of(self._bound.passes).setup.specs))

    def _refuse_ruinous_features(self, batch: Batch, feed: Mapping[str, Any], interrupts: Interrupts) -> None:
        """A graph may itself replace missing values, or take -inf as a mask. Only its gradients tell."""
        name = _finite.first_not_finite(batch.data)
        if name is not None and (self._ranks.shards or not interrupts.call(self._bound.stays_finite, feed)):
            raise _finite.refusal(name, batch.data[name], batch.numbers)

    def _refuse_nan(self, outputs: Sequence[Any]) -> None:
        for name, output in zip(self.output_names, outputs, strict=True):
            if _finite.holds_nan(output._store.read()[0]):
                raise InvalidValueError(
                    f"{name} turned NaN, and the parameters may hold NaN too. Lower the learning rate, or scale the "
                    "features, and start again from a checkpoint."
                )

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
        """The metric over an iterator's rows, as a list of (name, value)."""
        metric, count = self._metric(eval_metric), 0
        metric.reset()
        for given, _ in self._forward_all(eval_data, num_batch, reset, functools.partial(self._measure, metric), True):
            for callback in _listed(batch_end_callback):
                callback(BatchEndParam(epoch, count, metric, {"self": self, "data_batch": given}))
            count += 1
        for callback in _listed(score_end_callback):
            callback(BatchEndParam(epoch, count, metric, {"self": self}))
        return metric.get_global_name_value()

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: Any = None
    ) -> Iterator[tuple[list[Any], int, Any]]:
        """For each batch: copies of its outputs without padding, its number, and the batch."""
        for number, (given, outputs) in enumerate(self._forward_all(eval_data, num_batch, reset, self._copies, False)):
            yield outputs, number, given

    def _copies(self, batch: Batch) -> list[Any]:
        outputs = self._real_outputs(batch)
        assert outputs is not None
        return [output.copy() for output in outputs.values()]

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

        The result is one array, or a list if the model has several outputs. `merge_batches=False` gives a list of
        outputs for each batch.
        """
        if not hasattr(eval_data, "reset"):
            eval_data = self._iterator(eval_data)
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not merge_batches:
            return batches
        batches = batches or [[nd.zeros((0, *o.shape[1:]), dtype=o.dtype, stype=o.stype) for o in self.get_outputs()]]
        merged = [_concatenated(parts) for parts in zip(*batches, strict=True)]
        return merged if always_output_list or len(merged) > 1 else merged[0]

    def _iterator(self, data: Any) -> NDArrayIter:
        for names in (self.data_names, [name for name in self.data_names if name not in self._loss_inputs]):
            if isinstance(data, list | tuple) and len(data) == len(names) > 1:
                data = dict(zip(names, data, strict=True))
        wide = any(np.dtype(array.dtype) == np.float64 for array in self._parameters.values())
        size = self.data_shapes[0].shape[0] if self.binded else _PREDICTION_BATCH
        return NDArrayIter(data, None, max(size, 1), dtype="float64" if wide else "float32")

    def _forward_all(
        self, data: Any, limit: int | None, reset: bool, use: Callable[[Batch], Any], scoring: bool
    ) -> Iterator[tuple[Any, Any]]:
        """Each batch, and what `use` makes of it while the outputs are that batch's."""
        limit = None if limit is None else whole_number("num_batch", limit, 0)
        with self._lock:
            if not self.binded and self.params_initialized:
                self.bind(*_provided(data), for_training=False)
        bound, names = self._ready, self._names_in(data)
        with self._ranks.together("predict"):
            self._shuffle_alike(data)
            if reset:
                data.reset()
            for given in self._batches(itertools.islice(data, limit), names):
                batch = _inputs.named(given, names)
                if self._ranks.shards:  # no rank can go round again on its own
                    batch = _inputs.without_padding(batch)
                with self._lock:
                    bound.forward(self._feed(batch, False, scoring), False)
                    if self._real_outputs(batch) is None:
                        batch = _inputs.without_padding(batch)
                        bound.forward(self._feed(batch, False, scoring), False)
                    result = use(batch)
                yield given, result

    def _shuffle_alike(self, data: Any) -> None:
        """Parts hold each row once only if the ranks cut them from one order, whatever their own seeds are."""
        source = data._source if isinstance(data, PrefetchingIter) else data
        parted = isinstance(source, NDArrayIter) and source.num_parts > 1
        seed = self._ranks.leading(source._seed if parted else 0)
        if parted:
            source._seed = seed

    def _names_in(self, data: Any) -> Names:
        if not hasattr(data, "provide_data") and hasattr(data, "reset"):
            return self._names
        names = self._names_of(*_provided(data))
        return names._replace(labels=names.labels or self._names.labels)

    def _metric(self, given: Any) -> EvalMetric:
        if isinstance(given, str) and given == "auto":
            return default_metric(self._heads, len(self.output_names))
        return metrics.create([] if given is None else given)


def _provided(data: Any) -> tuple[list[Any], list[Any]]:
    if not hasattr(data, "provide_data") or not hasattr(data, "reset"):
        raise InvalidTypeError(
            f"the data is of type {type(data).__name__}; expected an iterator with provide_data and reset(), "
            "such as graphc.io.NDArrayIter(features, labels, batch_size)"
        )
    labels = getattr(data, "provide_label", None)
    return _inputs.descriptions(data.provide_data, "provide_data"), _inputs.descriptions(labels, "provide_label")


def _listed(callbacks: Callbacks) -> Sequence[Callable[..., Any]]:
    return [callbacks] if callable(callbacks) else callbacks or []


def _concatenated(parts: Sequence[Any]) -> Any:
    if parts[0].stype == "row_sparse":
        return nd.concat(*parts, dim=0)
    return wrap(joined([part._store for part in parts]))
