"""The metrics that are a mean over rows. Over several outputs, they are the mean over the rows of all."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy

from graphc._calling.keyword_checks import checked_keywords
from graphc.metric._base import EvalMetric, Names, dense_values, listed
from graphc.metric._heads import Outputs, Pair
from graphc.ndarray._convert import existing_store
from graphc.ndarray._layouts import stored_values
from graphc.runtime.errors import InvalidTypeError, InvalidValueError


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

    def _measure_pair(self, pair: Pair) -> Any:
        label = pair.label
        if pair.head.loss == "LogisticRegressionOutput" and label.size and label.min() >= 0 and label.max() <= 1:
            return self._measure(label > 0.5, pair.pred)  # the loss takes fractions too
        return super()._measure_pair(pair)

    def _measure_softmax(self, label: numpy.ndarray, scores: numpy.ndarray) -> Any:
        if label.ndim == 2:
            return _hits(label, scores.argmax(axis=1)[:, None])
        classes, scores = self._by_class(label, scores, 1)
        return int(numpy.count_nonzero(scores.argmax(axis=1) == classes)), len(classes)

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        if label.size != pred.size:
            return self._measure_softmax(*self._by_class(label, pred, self.axis))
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

    def _measure_softmax(self, label: numpy.ndarray, scores: numpy.ndarray) -> Any:
        return _hits(label, self._best(scores)) if label.ndim == 2 else self._measure(label, scores)

    def _best(self, scores: numpy.ndarray) -> numpy.ndarray:
        return scores.argsort(axis=1, kind="stable")[:, -self.top_k :]

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        classes, scores = self._by_class(label, pred, -1)
        return int(numpy.count_nonzero(self._best(scores) == classes[:, None])), len(classes)


def _hits(targets: numpy.ndarray, guesses: numpy.ndarray) -> tuple[int, int]:
    """Of the rows that have a target: in how many a guessed class has the highest, and how many there are."""
    highest = targets.max(axis=1, initial=0)
    hit = numpy.take_along_axis(targets, guesses, axis=1).max(axis=1, initial=0) == highest
    return int(numpy.count_nonzero(hit & (highest > 0))), int(numpy.count_nonzero(highest > 0))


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

    def _measure_softmax(self, label: numpy.ndarray, scores: numpy.ndarray) -> Any:
        if label.ndim == 1:
            return self._measure(label, scores)
        return -float((label * numpy.log(scores.astype(numpy.float64) + self.eps)).sum()), len(label)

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


class Loss(EvalMetric):
    """The mean of the outputs themselves, for a model that computes its own loss. Labels are ignored.

    Of a module that has `MakeLoss` outputs, only those count, unless `output_names` says otherwise.
    """

    @checked_keywords
    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for pred in listed(preds):
            store = existing_store(pred)
            values = dense_values(pred) if store is None else stored_values(store)
            self._merge((float(values.sum(dtype=numpy.float64)), (store or values).size))

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        heads = Outputs.of(pred).heads if self.output_names is None else {}
        losses = {name: pred[name] for name, head in heads.items() if head.loss == "MakeLoss" and name in pred}
        super().update_dict(label, losses or pred)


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

    def _measure_pair(self, pair: Pair) -> Any:
        return self._measure(pair.label, pair.pred)  # in the shapes that the function was written for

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
