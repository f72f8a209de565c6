"""What all metrics share: pairing labels with outputs, and states that add up over batches."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy

from graphc.metric._heads import UNKNOWN_HEAD, Head, Outputs, Pair, by_class, own_labels, spread
from graphc.ndarray._convert import existing_store
from graphc.ndarray._layouts import to_numpy
from graphc.ndarray._values import as_numpy
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, UnsupportedError, suggestion

Names = Sequence[str] | None


class Terms(NamedTuple):
    """What each label adds to a mean's sum, and to its count if that is not 1. `sums` may have further axes."""

    sums: numpy.ndarray
    counts: numpy.ndarray | None = None


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Both, if their lengths, or with `shape` their shapes, are equal. With `wrap`, an array comes back in a list."""
    sizes = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if sizes[0] != sizes[1]:
        raise ShapeError(f"the labels have {'shape' if shape else 'length'} {sizes[0]}, and the predictions {sizes[1]}")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


class EvalMetric:
    """The base of metrics. A subclass's `update(labels, preds)` adds to `sum_metric` and `num_inst`.

    `output_names` and `label_names` choose what a `Module` passes to it, where the model has several. With
    `weighted=True` it weighs each example by its loss's `weight=` input, and with a name, by that array of the batch.
    """

    sum_metric: Any
    num_inst: Any
    weighted: bool | str = False
    _group_name: str | None = None
    _higher_is_better: bool | None = None
    _allow_extra_outputs = False

    def __init__(
        self,
        name: str,
        output_names: Names = None,
        label_names: Names = None,
        *,
        weighted: bool | str = False,
        **settings: Any,
    ) -> None:
        if settings and type(self).__init__.__module__.startswith("graphc."):  # a user's class may pass on its own
            key, known = next(iter(settings)), inspect.signature(type(self).__init__).parameters
            hint = suggestion(key, [*known, "output_names", "label_names", "weighted"])
            raise InvalidTypeError(f"{type(self).__name__} has no argument {key!r}.{hint}")
        if not isinstance(weighted, bool | str):
            raise InvalidTypeError(
                f"weighted is {weighted!r:.80}; expected True, or the name of an input. Arrays go to update()."
            )
        self.name = str(name)
        if weighted:
            self.weighted = weighted
        self.output_names, self.label_names = (None if n is None else listed(n) for n in (output_names, label_names))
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
        if self._is_users("reset"):
            self.reset()  # only it knows what a user's class keeps, so `get_global` starts again too
            return
        self._earlier.append(self._state())
        self._clear()

    def _start_report(self) -> None:
        """`reset_local` for a progress report, which must not cost an epoch's figure any of its batches."""
        if self._is_users("reset_local") or not self._is_users("reset"):
            self.reset_local()

    def _is_users(self, method: str) -> bool:
        return not getattr(type(self), method).__module__.startswith("graphc.")

    def update(self, labels: Any, preds: Any, *, weights: Any = None, groups: Any = None) -> None:
        """Add a batch: a list of label arrays and a list of predictions, or one array of each.

        `weights` is an array for all predictions or a list with one for each. `groups` is for `GroupAUC`.
        """
        preds = listed(preds)
        weights = list(weights) if isinstance(weights, list | tuple) else [weights] * len(preds)
        if len(weights) != len(preds):
            raise ShapeError(f"{self.name} got {len(weights)} arrays of weights and {len(preds)} outputs")
        self._add(listed(labels), preds, list(map(str, range(len(preds)))), {}, weights, groups)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """As `update`, from arrays by name."""
        if getattr(self.update, "__func__", None) is not EvalMetric.update:  # a subclass's own gets all as it is
            if self.weighted:
                raise UnsupportedError(f"{type(self).__name__} defines its own update(), so it cannot be weighted=")
            self.update(chosen(label, self.label_names), chosen(pred, self.output_names))
            return
        pred = Outputs.of(pred)
        inputs, asked = {**label, **pred.inputs}, self._inputs(pred.heads)
        labels, outputs = self._compared(label, pred, asked)
        names = [*self._weight_names(outputs, pred.heads), self._group_name]
        *weights, groups = (None if name is None else chosen(inputs, [name])[0] for name in names)
        self._add(chosen(label, labels), chosen(pred, outputs), outputs, pred.heads, weights, groups)

    def _inputs(self, heads: Mapping[str, Head]) -> set[str]:
        """The names of the batch's arrays that it may read, other than labels."""
        weights = [head.weight for head in heads.values()] if self.weighted is True else [self.weighted]
        return {name for name in (*weights, self._group_name) if name and isinstance(name, str)}

    def _weight_names(self, outputs: Sequence[str], heads: Mapping[str, Head]) -> list[str | None]:
        if self.weighted is not True:
            return [self.weighted or None] * len(outputs)
        names = [heads.get(output, UNKNOWN_HEAD).weight for output in outputs]
        if "" in names or not any(names):
            problem = "a loss's weight= is computed in the graph" if "" in names else "no loss has a weight= input"
            raise InvalidValueError(
                f"{self.name} has weighted=True, and {problem}. Name an array of the batch: weighted='NAME'."
            )
        return names

    def _compared(
        self, label: Mapping[str, Any], pred: Outputs, asked: set[str]
    ) -> tuple[Sequence[str], Sequence[str]]:
        """The names of the labels and outputs, in pairs. Unless the user gave both, each head gets its own label."""
        others = {*pred.weights, *asked}
        labels = [name for name in label if name not in others] if self.label_names is None else self.label_names
        outputs = list(pred) if self.output_names is None else self.output_names
        if pred.heads and (self.label_names is None or self.output_names is None) and not self._allow_extra_outputs:
            own = own_labels(pred.heads, outputs, labels)
            every_label = self.output_names is None and set(own.values()) == set(labels)
            every_output = self.label_names is None and len(own) == len(outputs)
            if own and (every_label or every_output):
                return list(own.values()), list(own)
        return labels, outputs

    def _add(
        self,
        labels: list[Any],
        preds: list[Any],
        outputs: Sequence[str],
        heads: Mapping[str, Head],
        weights: list[Any],
        groups: Any,
    ) -> None:
        if len(labels) > len(preds) or (len(labels) < len(preds) and not self._allow_extra_outputs):
            raise ShapeError(
                f"{self.name} got {len(labels)} label arrays and {len(preds)} outputs; "
                "its output_names= and label_names= choose which to compare"
            )
        if len(outputs) == 1:  # a sole output is the same one whether it comes by name or by position
            outputs, heads = [""], {"": heads.get(outputs[0], UNKNOWN_HEAD)}
        states = []
        for label, pred, output, weight in zip(labels, preds, outputs, weights, strict=False):
            values, head = self._prediction_values(pred), heads.get(output, UNKNOWN_HEAD)
            extras = self._checked_weights(weight, len(values)), self._by_example(groups, len(values), "groups")
            states.append(self._measure_pair(Pair(self._label_values(label), values, output, head, *extras)))
        for state in states:
            self._merge(state)

    def _prediction_values(self, pred: Any) -> numpy.ndarray:
        return dense_values(pred)

    def _label_values(self, label: Any) -> Any:
        return dense_values(label)

    def _by_example(self, array: Any, rows: int, what: str) -> numpy.ndarray | None:
        values = None if array is None else dense_values(array)
        if values is not None and len(values) != rows:
            raise ShapeError(f"{self.name}: {what} of shape {values.shape} do not fit an output of {rows} rows")
        return values

    def _checked_groups(self, groups: numpy.ndarray) -> numpy.ndarray:
        """Whole numbers become int64, so that joining batches of different dtypes merges no two groups."""
        if numpy.isnan(groups).any():
            raise InvalidValueError(f"{self.name}: a row's group is NaN; expected a number, such as its user's id")
        require_exact(groups, f"{self.name}: a group")
        is_whole = groups.dtype.kind != "f" or (groups == numpy.trunc(groups)).all()
        return groups.astype(numpy.int64) if is_whole else groups

    def _checked_weights(self, array: Any, rows: int) -> numpy.ndarray | None:
        if (values := self._by_example(array, rows, "weights")) is None:
            return None
        if not (valid := numpy.isfinite(values) & (values >= 0)).all():
            raise InvalidValueError(
                f"{self.name}: a weight is {values[~valid][0]:g}; expected a finite number, at least 0"
            )
        return values.astype(numpy.float64)

    def get(self) -> tuple[Any, Any]:
        """The name and the value, which is NaN before the first batch."""
        return self.name, self._value() if self.num_inst else math.nan

    def get_global(self) -> tuple[Any, Any]:
        """As `get`, over every batch since `reset`."""
        return self._whole().get()

    def get_name_value(self) -> list[tuple[str, float]]:
        """`get` as a list of pairs."""
        return list(zip(*map(listed, self.get()), strict=True))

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

    def _measure_pair(self, pair: Pair) -> Any:
        if pair.head.loss == "SoftmaxOutput":
            pair = by_class(pair, self.name)
            return self._total(self._measure_softmax(pair.label, pair.pred), pair.weight)
        return self._total(self._measure(pair.label, pair.pred), pair.weight)

    def _total(self, terms: Terms, weight: numpy.ndarray | None) -> tuple[float, float]:
        sums, counts = terms
        if weight is None:
            total = numpy.count_nonzero(sums) if sums.dtype == bool else sums.sum()
            return float(total), len(sums) if counts is None else int(counts.sum())
        weight = spread(weight, len(sums), self.name)
        total = (weight * sums.sum(axis=tuple(range(1, sums.ndim)))).sum()
        return float(total), float((weight if counts is None else weight * counts).sum())

    def _measure_softmax(self, label: numpy.ndarray, scores: numpy.ndarray) -> Terms:
        """`scores` has a row for each example, and `label` a class or a row of targets."""
        return self._measure(label, scores)

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> Terms:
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


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def require_exact(ids: numpy.ndarray, what: str) -> numpy.ndarray:
    """Refuse floats so large that two whole numbers may have been rounded to one."""
    if ids.dtype.kind == "f" and (large := abs(ids) >= 2.0 ** (numpy.finfo(ids.dtype).nmant + 1)).any():
        raise InvalidValueError(
            f"{what} is {ids[large][0]:.0f}, which is too large for {ids.dtype} to tell from its neighbours. "
            "Keep such numbers in int64 from where they are read."
        )
    return ids


def chosen(arrays: Mapping[str, Any], names: Names) -> list[Any]:
    if names is None:
        return list(arrays.values())
    for name in names:
        if name not in arrays:
            raise InvalidValueError(f"a metric asks for {name!r}, and there is only {list(arrays)}")
    return [arrays[name] for name in names]


def dense_values(array: Any) -> numpy.ndarray:
    """The values, to be read at once: those of a dense array are not copied."""
    store = existing_store(array)
    return numpy.atleast_1d(as_numpy(array, "a metric's input") if store is None else to_numpy(store))
