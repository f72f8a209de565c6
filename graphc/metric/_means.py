"""The metrics that are a mean over rows. Over several outputs, they are the mean over the rows of all."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from graphc._calling.keyword_checks import checked_keywords
from graphc.metric._base import EvalMetric, Names, Terms, chosen, dense_values
from graphc.metric._heads import Head, Outputs, Pair
from graphc.ndarray._convert import existing_store
from graphc.ndarray._layouts import stored_values
from graphc.runtime.errors import InvalidTypeError, InvalidValueError


class Accuracy(EvalMetric):
    """The share of right classes.

    With scores along `axis`, the class is that of the highest, and each of n equal ones counts 1 / n. With one
    prediction for each label, a whole number is the class itself, and a probability means class 1 if it is above 0.5.
    """

    _higher_is_better = True

    @checked_keywords
    def __init__(
        self,
        axis: int = 1,
        name: str = "accuracy",
        output_names: Names = None,
        label_names: Names = None,
        *,
        weighted: bool | str = False,
    ) -> None:
        super().__init__(name, output_names, label_names, weighted=weighted)
        self.axis = axis

    def _measure_pair(self, pair: Pair) -> Any:
        label = pair.label
        if pair.head.loss == "LogisticRegressionOutput" and label.size and label.min() >= 0 and label.max() <= 1:
            return self._total(self._measure(label > 0.5, pair.pred), pair.weight)  # the loss takes fractions too
        return super()._measure_pair(pair)

    def _measure_softmax(self, label: numpy.ndarray, scores: numpy.ndarray) -> Terms:
        return _target_hits(label, scores, 1) if label.ndim == 2 else _class_hits(*self._by_class(label, scores, 1), 1)

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Terms:
        if label.size != pred.size:
            return self._measure_softmax(*self._by_class(label, pred, self.axis))
        label, pred = self._paired(label, pred)
        rounded = numpy.rint(pred)
        if not numpy.count_nonzero(rounded != pred):
            return Terms(pred == label)
        if pred.min() < 0 or pred.max() > 1:
            raise InvalidValueError(
                f"{self.name}: the predictions run from {pred.min():g} to {pred.max():g}, so they are neither "
                "probabilities nor classes. For a regression, use a metric such as 'mse'"
            )
        return Terms(rounded == self._positives(label))


class TopKAccuracy(EvalMetric):
    """The share of labels that are among the `top_k` highest scores. Equal scores share the places left."""

    _higher_is_better = True

    @checked_keywords
    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
        *,
        weighted: bool | str = False,
    ) -> None:
        if top_k < 1:
            raise InvalidValueError(f"top_k is {top_k}; it must be at least 1")
        super().__init__(f"{name}_{top_k}", output_names, label_names, weighted=weighted)
        self.top_k = top_k

    def _measure_softmax(self, label: numpy.ndarray, scores: numpy.ndarray) -> Terms:
        return _target_hits(label, scores, self.top_k) if label.ndim == 2 else self._measure(label, scores)

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Terms:
        return _class_hits(*self._by_class(label, pred, -1), self.top_k)


def _class_hits(classes: numpy.ndarray, scores: numpy.ndarray, k: int) -> Terms:
    rows = numpy.arange(len(classes))
    if k == 1:  # `fit` measures this after each step, and most batches have no tie
        best = scores.argmax(axis=1)
        highest = scores[rows, best, None]
        if numpy.count_nonzero(scores == highest) == len(rows) and (highest > -math.inf).all():
            return Terms(best == classes)
    return Terms(_chance_among_best(scores, scores[rows, classes, None], 1, k))


def _target_hits(targets: numpy.ndarray, scores: numpy.ndarray, k: int) -> Terms:
    """Whether one of the best k classes has its row's highest target. A row with no target does not count."""
    highest = targets.max(axis=1, initial=0)
    right = targets == highest[:, None]
    own = numpy.where(right, scores, -math.inf).max(axis=1, keepdims=True, initial=-math.inf)
    chance = _chance_among_best(scores, own, (right & (scores == own)).sum(axis=1), k)
    return Terms(chance * (highest > 0), highest > 0)


def _chance_among_best(scores: numpy.ndarray, own: numpy.ndarray, right: Any, k: int) -> numpy.ndarray:
    """That one of the `right` classes that score `own` is among the best k, if equal scores come in a random order.

    NaN is above every score, and a class that scores minus infinity is excluded.
    """
    tied, above = (scores == own).sum(axis=1), scores.shape[1] - (scores <= own).sum(axis=1)
    missed = numpy.ones(len(scores))
    for place in range(min(k, tied.max(initial=0))):
        left = numpy.maximum(tied - place, 1)
        missed *= numpy.where(above + place < k, numpy.maximum(left - right, 0) / left, 1)
    return (1 - missed) * (own[:, 0] > -math.inf)


class F1(EvalMetric):
    """The harmonic mean of precision and recall over all batches, for labels 0 and 1.

    A prediction is one score, or two of which the second is class 1's. Above `threshold` it means class 1.
    """

    _higher_is_better = True

    @checked_keywords
    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        *,
        threshold: float = 0.5,
        weighted: bool | str = False,
    ) -> None:
        super().__init__(name, output_names, label_names, weighted=weighted)
        self.threshold = threshold

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Terms:
        label, scores = self._paired(label, pred[:, 1] if pred.shape == (label.size, 2) else pred)
        actual, guessed = self._positives(label), scores > self.threshold
        return Terms(2.0 * (actual & guessed), actual.astype(numpy.int64) + guessed)


class MSE(EvalMetric):
    """The mean squared error."""

    _higher_is_better = False

    @checked_keywords
    def __init__(
        self, name: str = "mse", output_names: Names = None, label_names: Names = None, *, weighted: bool | str = False
    ) -> None:
        super().__init__(name, output_names, label_names, weighted=weighted)

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Terms:
        errors = numpy.subtract(*self._paired(label, pred), dtype=numpy.float64)
        return Terms(numpy.square(errors, out=errors))


class RMSE(MSE):
    """The root of the mean squared error over all batches."""

    @checked_keywords
    def __init__(
        self, name: str = "rmse", output_names: Names = None, label_names: Names = None, *, weighted: bool | str = False
    ) -> None:
        super().__init__(name, output_names, label_names, weighted=weighted)

    def _value(self) -> float:
        return math.sqrt(super()._value())


class MAE(EvalMetric):
    """The mean absolute error."""

    _higher_is_better = False

    @checked_keywords
    def __init__(
        self, name: str = "mae", output_names: Names = None, label_names: Names = None, *, weighted: bool | str = False
    ) -> None:
        super().__init__(name, output_names, label_names, weighted=weighted)

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Terms:
        errors = numpy.subtract(*self._paired(label, pred), dtype=numpy.float64)
        return Terms(numpy.abs(errors, out=errors))


class CrossEntropy(EvalMetric):
    """The mean of -log(p + `eps`), where p is the probability given to the label.

    One prediction for each label is the probability of class 1, and the labels may then be fractions.
    """

    _higher_is_better = False

    @checked_keywords
    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
        *,
        weighted: bool | str = False,
    ) -> None:
        super().__init__(name, output_names, label_names, weighted=weighted)
        self.eps = eps

    def _measure_softmax(self, label: numpy.ndarray, scores: numpy.ndarray) -> Terms:
        if label.ndim == 1:
            return self._measure(label, scores)
        return Terms(-(label * numpy.log(scores.astype(numpy.float64) + self.eps)))

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Terms:
        if pred.size and (pred.min() < 0 or pred.max() > 1):
            raise InvalidValueError(
                f"{self.name}: the predictions run from {pred.min():g} to {pred.max():g}; expected probabilities"
            )
        if label.size != pred.size:
            classes, scores = self._by_class(label, pred, -1)
            given = scores[numpy.arange(len(classes)), classes].astype(numpy.float64)
            return Terms(-numpy.log(given + self.eps))
        label, pred = (values.astype(numpy.float64) for values in self._paired(label, pred))
        if not (inside := (label >= 0) & (label <= 1)).all():
            raise self._bad_label(label[~inside][0], "a number from 0 to 1")
        logs = label * numpy.log(pred + self.eps) + (1 - label) * numpy.log(1 - pred + self.eps)
        return Terms(-logs)


class NegativeLogLikelihood(CrossEntropy):
    """The cross-entropy, under MXNet's other name for it."""

    @checked_keywords
    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
        *,
        weighted: bool | str = False,
    ) -> None:
        super().__init__(eps, name, output_names, label_names, weighted=weighted)


class LogLoss(CrossEntropy):
    """The cross-entropy, under the name that it has in click prediction."""

    @checked_keywords
    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "logloss",
        output_names: Names = None,
        label_names: Names = None,
        *,
        weighted: bool | str = False,
    ) -> None:
        super().__init__(eps, name, output_names, label_names, weighted=weighted)


class Loss(EvalMetric):
    """The mean of the outputs themselves, for a model that computes its own loss. Labels are ignored.

    Of a module that has `MakeLoss` outputs, only those count, unless `output_names` says otherwise.
    """

    _higher_is_better = False

    @checked_keywords
    def __init__(
        self, name: str = "loss", output_names: Names = None, label_names: Names = None, *, weighted: bool | str = False
    ) -> None:
        super().__init__(name, output_names, label_names, weighted=weighted)

    def _compared(
        self, label: Mapping[str, Any], pred: Outputs, asked: set[str]
    ) -> tuple[Sequence[str], Sequence[str]]:
        return [], list(pred) if self.output_names is None else self.output_names

    def _add(
        self,
        labels: list[Any],
        preds: list[Any],
        outputs: Sequence[str],
        heads: Mapping[str, Head],
        weights: list[Any],
        groups: Any,
    ) -> None:
        for state in list(map(self._measure_output, preds, weights)):
            self._merge(state)

    def _measure_output(self, pred: Any, weight: Any) -> tuple[float, float]:
        store = existing_store(pred)
        values = dense_values(pred) if store is None or weight is not None else stored_values(store)
        if weight is not None:
            return self._total(Terms(values.ravel()), self._checked_weights(weight, len(values)))
        return float(values.sum(dtype=numpy.float64)), (store or values).size

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        heads = Outputs.of(pred).heads if self.output_names is None else {}
        losses = {name: pred[name] for name, head in heads.items() if head.loss == "MakeLoss" and name in pred}
        pred = Outputs.of(pred).holding(losses or pred)
        names = self._compared(label, pred, set())[1]
        if pred.rows > 1 and not self.weighted and all(x.size == 1 for x in chosen(pred, names)):
            # One number for a whole batch counts once for each row, so a short batch weighs less.
            pred = pred.holding({name: dense_values(pred[name]).repeat(pred.rows) for name in names})
        super().update_dict(label, pred)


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
        if pair.weight is not None:
            raise InvalidValueError(f"{self.name} is a function of labels and predictions, so it takes no weights")
        label, pred = pair.label, pair.pred  # a softmax's too are in the shapes that the function was written for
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
