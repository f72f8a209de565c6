"""Metrics that accumulate over batches. Every row has the same weight, whatever the size of its batch."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy

from graphc._keywords import checked_keywords
from graphc.ndarray._values import as_numpy
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, UnsupportedError, suggestion

__all__ = [
    "AUC", "MAE", "MSE", "RMSE", "Accuracy", "CompositeEvalMetric", "CrossEntropy", "CustomMetric", "EvalMetric",
    "Loss", "NegativeLogLikelihood", "TopKAccuracy", "create", "np", "register",
]  # fmt: skip

Names = Sequence[str] | None
M = TypeVar("M", bound="type[EvalMetric]")


class EvalMetric:
    """The base of metrics. A subclass's `update(labels, preds)` adds to `sum_metric` and `num_inst`.

    `output_names` and `label_names` choose what a `Module` passes to it, where the model has several.
    """

    sum_metric: Any

    @checked_keywords
    def __init__(self, name: str, output_names: Names = None, label_names: Names = None) -> None:
        self.name = str(name)
        self.output_names, self.label_names = (None if n is None else _listed(n) for n in (output_names, label_names))
        self._earlier: list[Any] = []
        self.reset()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({dict(self.get_name_value())})"

    def reset(self) -> None:
        """Forget every batch."""
        self._earlier = []
        self._clear()

    def reset_local(self) -> None:
        """Make `get` start again, while `get_global` goes on covering every batch since `reset`."""
        self._earlier.append(self._state())
        self._clear()

    def update(self, labels: Any, preds: Any) -> None:
        """Add a batch: a list of label arrays and a list of predictions, or one array of each."""
        labels, preds = _listed(labels), _listed(preds)
        if len(labels) != len(preds):
            raise ShapeError(
                f"{self.name} got {len(labels)} label arrays and {len(preds)} outputs; "
                "its output_names= and label_names= choose which to compare"
            )
        states = [self._measure(_values(label), _values(pred)) for label, pred in zip(labels, preds, strict=True)]
        for state in states:
            self._merge(state)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """As `update`, from arrays by name."""
        self.update(_chosen(label, self.label_names), _chosen(pred, self.output_names))

    def get(self) -> tuple[Any, Any]:
        """The name and the value, which is NaN before the first batch."""
        return self.name, self._value() if self.num_inst else math.nan

    def get_global(self) -> tuple[Any, Any]:
        """As `get`, over every batch since `reset`."""
        return self._whole().get()

    def get_name_value(self) -> list[tuple[str, float]]:
        """`get` as a list of pairs."""
        return list(zip(*map(_listed, self.get()), strict=True))

    def get_global_name_value(self) -> list[tuple[str, float]]:
        """`get_global` as a list of pairs."""
        return self._whole().get_name_value()

    def _whole(self) -> EvalMetric:
        if not self._earlier:
            return self
        whole = copy.copy(self)
        whole._clear()
        for state in (*self._earlier, self._state()):
            whole._merge(state)
        return whole

    # A state describes some batches. It can be pickled, and merging two gives that of all their batches.

    def _clear(self) -> None:
        self.sum_metric, self.num_inst = 0.0, 0

    def _state(self) -> Any:
        return self.sum_metric, self.num_inst

    def _merge(self, state: Any) -> None:
        self.sum_metric += state[0]
        self.num_inst += state[1]

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        raise UnsupportedError(f"{type(self).__name__} has to define update(labels, preds)")

    def _value(self) -> float:
        return self.sum_metric / self.num_inst

    def _paired(self, label: numpy.ndarray, pred: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
        """Both as vectors, with one prediction for each label."""
        if label.size != pred.size or label.shape[:1] != pred.shape[:1]:
            raise ShapeError(f"{self.name}: labels of shape {label.shape} do not fit predictions of shape {pred.shape}")
        return label.ravel(), pred.ravel()

    def _positives(self, label: numpy.ndarray) -> numpy.ndarray:
        """Where labels that have to be 0 or 1 are 1."""
        positive = label == 1
        if numpy.count_nonzero(positive) != numpy.count_nonzero(label != 0):
            raise self._bad_label(label[~positive & (label != 0)][0], "0 or 1")
        return positive

    def _by_class(self, label: numpy.ndarray, pred: numpy.ndarray, axis: int) -> tuple[numpy.ndarray, numpy.ndarray]:
        """A vector of class numbers, and a matrix with a row of scores for each."""
        if not -pred.ndim <= axis < pred.ndim or label.size * pred.shape[axis] != pred.size:
            raise ShapeError(f"{self.name}: labels of shape {label.shape} do not fit scores of shape {pred.shape}")
        classes, label = pred.shape[axis], label.ravel()
        if (bad := (label < 0) | (label >= classes) | (label != numpy.trunc(label))).any():
            raise self._bad_label(label[bad][0], f"a class from 0 to {classes - 1}")
        return label.astype(numpy.int64), numpy.moveaxis(pred, axis, -1).reshape(len(label), classes)

    def _bad_label(self, value: float, expected: str) -> InvalidValueError:
        remedy = ". The LIBSVM readers turn -1 into 0 with binary_labels=True" if value == -1 else ""
        return InvalidValueError(f"{self.name}: a label is {value:g}; expected {expected}{remedy}")


class Accuracy(EvalMetric):
    """The share of right classes.

    With scores along `axis`, the class is that of the highest. With one prediction for each label, a whole number
    is the class itself, and a probability means class 1 if it is above 0.5.
    """

    @checked_keywords
    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.axis = axis

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        if label.size != pred.size:
            classes, scores = self._by_class(label, pred, self.axis)
            return int(numpy.count_nonzero(scores.argmax(axis=1) == classes)), len(classes)
        label, pred = self._paired(label, pred)
        rounded = numpy.rint(pred)
        if not numpy.count_nonzero(rounded != pred):
            return int(numpy.count_nonzero(pred == label)), len(label)
        if pred.min() < 0 or pred.max() > 1:
            raise InvalidValueError(
                f"{self.name}: the predictions run from {pred.min():g} to {pred.max():g}, so they are neither "
                "probabilities nor classes. For a regression, use a metric such as 'mse'"
            )
        return int(numpy.count_nonzero(rounded == self._positives(label))), len(label)


class TopKAccuracy(EvalMetric):
    """The share of labels that are among the `top_k` highest scores. Ties go to the later class."""

    @checked_keywords
    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if top_k < 1:
            raise InvalidValueError(f"top_k is {top_k}; it must be at least 1")
        super().__init__(f"{name}_{top_k}", output_names, label_names)
        self.top_k = top_k

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        classes, scores = self._by_class(label, pred, -1)
        best = scores.argsort(axis=1, kind="stable")[:, -self.top_k :]
        return int(numpy.count_nonzero(best == classes[:, None])), len(classes)


class MSE(EvalMetric):
    """The mean squared error."""

    @checked_keywords
    def __init__(self, name: str = "mse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        errors = numpy.subtract(*self._paired(label, pred), dtype=numpy.float64)
        return float(numpy.square(errors, out=errors).sum()), len(errors)


class RMSE(MSE):
    """The root of the mean squared error over all batches."""

    @checked_keywords
    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _value(self) -> float:
        return math.sqrt(super()._value())


class MAE(EvalMetric):
    """The mean absolute error."""

    @checked_keywords
    def __init__(self, name: str = "mae", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        errors = numpy.subtract(*self._paired(label, pred), dtype=numpy.float64)
        return float(numpy.abs(errors, out=errors).sum()), len(errors)


class CrossEntropy(EvalMetric):
    """The mean of -log(p + `eps`), where p is the probability given to the label.

    One prediction for each label is the probability of class 1, and the labels may then be fractions.
    """

    @checked_keywords
    def __init__(
        self, eps: float = 1e-12, name: str = "cross-entropy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.eps = eps

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        if pred.size and (pred.min() < 0 or pred.max() > 1):
            raise InvalidValueError(
                f"{self.name}: the predictions run from {pred.min():g} to {pred.max():g}; expected probabilities"
            )
        if label.size != pred.size:
            classes, scores = self._by_class(label, pred, -1)
            given = scores[numpy.arange(len(classes)), classes].astype(numpy.float64)
            return -float(numpy.log(given + self.eps).sum()), len(given)
        label, pred = (values.astype(numpy.float64) for values in self._paired(label, pred))
        if not (inside := (label >= 0) & (label <= 1)).all():
            raise self._bad_label(label[~inside][0], "a number from 0 to 1")
        logs = label * numpy.log(pred + self.eps) + (1 - label) * numpy.log(1 - pred + self.eps)
        return -float(logs.sum()), len(logs)


class NegativeLogLikelihood(CrossEntropy):
    """The cross-entropy, under MXNet's other name for it."""

    @checked_keywords
    def __init__(
        self, eps: float = 1e-12, name: str = "nll-loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


class AUC(EvalMetric):
    """The exact area under the ROC curve, for labels 0 and 1, or NaN until both have been seen.

    A prediction is one score, or two of which the second is class 1's. The metric keeps every score.
    """

    @checked_keywords
    def __init__(self, name: str = "auc", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _clear(self) -> None:
        self.num_inst = 0
        self._batches: list[tuple[numpy.ndarray, numpy.ndarray]] = []

    def _state(self) -> Any:
        return self._batches

    def _merge(self, state: Any) -> None:
        self._batches += state
        self.num_inst += sum(len(scores) for _, scores in state)

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        label, scores = self._paired(label, pred[:, 1] if pred.shape == (label.size, 2) else pred)
        return [(self._positives(label), scores.copy())]

    def _value(self) -> float:
        positive, scores = map(numpy.concatenate, zip(*self._batches, strict=True))
        ones, zeros = numpy.sort(scores.compress(positive)), numpy.sort(scores.compress(~positive))
        if not len(ones) or not len(zeros) or numpy.isnan([ones[-1], zeros[-1]]).any():
            return math.nan
        below = zeros.searchsorted(ones)
        tied = zeros.take(below, mode="clip") == ones
        ties = zeros.searchsorted(ones[tied], "right") - below[tied]
        return float(below.sum(dtype=numpy.float64) + ties.sum(dtype=numpy.float64) / 2) / (len(ones) * len(zeros))


class Loss(EvalMetric):
    """The mean of the outputs themselves, for a model that computes its own loss. Labels are ignored."""

    @checked_keywords
    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for values in map(_values, _listed(preds)):
            self._merge((float(values.sum(dtype=numpy.float64)), values.size))


class CustomMetric(EvalMetric):
    """A user's `feval(label, pred)` on NumPy arrays, which returns the batch's mean, or a sum and a count."""

    @checked_keywords
    def __init__(
        self,
        feval: Callable[[numpy.ndarray, numpy.ndarray], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        own = getattr(feval, "__name__", type(feval).__name__)
        super().__init__(name or (own if own.isidentifier() else f"custom({own})"), output_names, label_names)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        super().update(labels, _listed(preds)[: len(_listed(labels)) if self._allow_extra_outputs else None])

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        if not len(label):
            return 0.0, 0
        result = self._feval(label.copy(), pred.copy())
        try:
            total, count = result if isinstance(result, tuple) else (result * len(label), len(label))
            return numpy.asarray(total, numpy.float64).item(), count
        except (TypeError, ValueError):
            raise InvalidTypeError(
                f"{self.name} returned {result!r:.80}; expected a number, or a sum and a count"
            ) from None


class CompositeEvalMetric(EvalMetric):
    """Several metrics as one. `get` returns a list of names and a list of values."""

    @checked_keywords
    def __init__(
        self,
        metrics: Sequence[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names)
        self.metrics = [create(metric) for metric in metrics or ()]

    def add(self, metric: Any) -> None:
        """Append anything that `create` takes."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        """The metric at a position."""
        return self.metrics[index]

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        if self.label_names is not None:
            label = dict(zip(self.label_names, _chosen(label, self.label_names), strict=True))
        if self.output_names is not None:
            pred = dict(zip(self.output_names, _chosen(pred, self.output_names), strict=True))
        for metric in self.metrics:
            metric.update_dict(label, pred)

    def get(self) -> tuple[Any, Any]:
        pairs = [pair for metric in self.metrics for pair in metric.get_name_value()]
        return [name for name, _ in pairs], [value for _, value in pairs]

    def _whole(self) -> EvalMetric:
        return CompositeEvalMetric([metric._whole() for metric in self.metrics])

    def _clear(self) -> None:
        for metric in self.metrics:
            metric._clear()

    def _state(self) -> Any:
        return [metric._state() for metric in self.metrics]

    def _merge(self, state: Any) -> None:
        for metric, part in zip(self.metrics, state, strict=True):
            metric._merge(part)


_BY_NAME: dict[str, Callable[..., EvalMetric]] = {
    "acc": Accuracy, "accuracy": Accuracy, "top_k_acc": TopKAccuracy, "top_k_accuracy": TopKAccuracy,
    "mse": MSE, "rmse": RMSE, "mae": MAE, "auc": AUC, "loss": Loss, "composite": CompositeEvalMetric,
    "ce": CrossEntropy, "cross-entropy": CrossEntropy, "crossentropy": CrossEntropy,
    "nll_loss": NegativeLogLikelihood, "nll-loss": NegativeLogLikelihood,
}  # fmt: skip


def register(metric_class: M) -> M:
    """A class decorator that lets `create` find a metric by its class's name."""
    _BY_NAME[metric_class.__name__.lower()] = metric_class
    return metric_class


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from its name, a function of NumPy labels and predictions, a metric, or a list of these."""
    if isinstance(metric, EvalMetric):
        return metric
    if isinstance(metric, list | tuple):
        return CompositeEvalMetric([create(part, *args, **kwargs) for part in metric])
    if isinstance(metric, type) and issubclass(metric, EvalMetric):
        return metric(*args, **kwargs)
    if callable(metric):
        return CustomMetric(metric, *args, **kwargs)
    if not isinstance(metric, str):
        raise InvalidTypeError(f"a metric is a name, a function, an EvalMetric or a list of them; got {metric!r}")
    if metric.lower() not in _BY_NAME:
        raise InvalidValueError(f"there is no metric named {metric!r}.{suggestion(metric.lower(), _BY_NAME)}")
    return _BY_NAME[metric.lower()](*args, **kwargs)


def np(numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False) -> CustomMetric:
    """A `CustomMetric`, as MXNet spells it."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _chosen(arrays: Mapping[str, Any], names: Names) -> list[Any]:
    if names is None:
        return list(arrays.values())
    for name in names:
        if name not in arrays:
            raise InvalidValueError(f"a metric asks for {name!r}, and there is only {list(arrays)}")
    return [arrays[name] for name in names]


def _values(array: Any) -> numpy.ndarray:
    """The values, to be read at once: those of a dense array are not copied."""
    store = getattr(array, "_store", None)
    if store is not None and store.layout == "dense":
        return store.read()[0]
    return numpy.atleast_1d(as_numpy(array, "a metric's input"))
