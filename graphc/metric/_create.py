"""Metrics by name, and several as one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from graphc._calling.keyword_checks import checked_keywords
from graphc.metric._auc import AUC, GroupAUC
from graphc.metric._base import EvalMetric, Names, chosen
from graphc.metric._heads import Head, Outputs
from graphc.metric._means import (
    F1,
    MAE,
    MSE,
    RMSE,
    Accuracy,
    CrossEntropy,
    CustomMetric,
    LogLoss,
    Loss,
    NegativeLogLikelihood,
    TopKAccuracy,
)
from graphc.metric._ranking import MAP, MRR, NDCG, HitRate, Precision, Recall
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, suggestion

M = TypeVar("M", bound="type[EvalMetric]")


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

    def _start_report(self) -> None:
        for metric in self.metrics:
            metric._start_report()

    def update(self, labels: Any, preds: Any, *, weights: Any = None, groups: Any = None) -> None:
        given = {key: value for key, value in (("weights", weights), ("groups", groups)) if value is not None}
        for metric in self.metrics:  # a subclass's own `update` may take neither
            metric.update(labels, preds, **given)

    def _inputs(self, heads: Mapping[str, Head]) -> set[str]:
        return {name for metric in self.metrics for name in metric._inputs(heads)}

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        if self.label_names is not None:
            label = dict(zip(self.label_names, chosen(label, self.label_names), strict=True))
        if self.output_names is not None:
            pred = Outputs.of(pred).holding(dict(zip(self.output_names, chosen(pred, self.output_names), strict=True)))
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


_RANKING = {kind._title: kind for kind in (Recall, Precision, HitRate, MAP, NDCG, MRR)}
_BY_NAME: dict[str, Callable[..., EvalMetric]] = {
    "acc": Accuracy, "accuracy": Accuracy, "top_k_acc": TopKAccuracy, "top_k_accuracy": TopKAccuracy,
    "mse": MSE, "rmse": RMSE, "mae": MAE, "auc": AUC, "loss": Loss, "composite": CompositeEvalMetric,
    "ce": CrossEntropy, "cross-entropy": CrossEntropy, "crossentropy": CrossEntropy,
    "nll_loss": NegativeLogLikelihood, "nll-loss": NegativeLogLikelihood,
    "logloss": LogLoss, "f1": F1, "group_auc": GroupAUC, **_RANKING,
}  # fmt: skip


def register(metric_class: M) -> M:
    """A class decorator that lets `create` find a metric by its class's name."""
    _BY_NAME[metric_class.__name__.lower()] = metric_class
    return metric_class


def alias(*names: str) -> Callable[[M], M]:
    """A class decorator that lets `create` find a metric by those names."""

    def named(metric_class: M) -> M:
        _BY_NAME.update(dict.fromkeys(map(str.lower, names), metric_class))
        return metric_class

    return named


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
    kind, _, k = metric.lower().partition("@")
    if kind in _RANKING and k.isdecimal():
        return _BY_NAME[kind](int(k), *args, **kwargs)
    if metric.lower() not in _BY_NAME:
        raise InvalidValueError(f"there is no metric named {metric!r}.{suggestion(metric.lower(), _BY_NAME)}")
    return _BY_NAME[metric.lower()](*args, **kwargs)


def np(numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False) -> CustomMetric:
    """A `CustomMetric`, as MXNet spells it."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
