"""Early stopping within one call of `fit`: the best epoch so far, and its parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphc.callback import EarlyStopping
from graphc.metric import CompositeEvalMetric, EvalMetric
from graphc.runtime.errors import InvalidValueError, suggestion


class Best:
    def __init__(self, rule: EarlyStopping | int, metric: EvalMetric) -> None:
        rule = rule if isinstance(rule, EarlyStopping) else EarlyStopping(rule)
        self.rule: EarlyStopping = rule
        metrics = list(_parts(metric))
        if not metrics:
            raise InvalidValueError("early_stopping needs a metric, and the validation metric is empty")
        name = rule.monitor or metrics[0].name
        # A metric with a figure for each output adds the output's name to its own.
        found = [m for m in metrics if m.name == name] or [m for m in metrics if name.startswith(f"{m.name}_")]
        if not found:
            raise _unknown(name, [m.name for m in metrics])
        higher = found[0]._higher_is_better if rule.mode is None else rule.mode == "max"
        if higher is None:
            raise InvalidValueError(
                f"early_stopping cannot tell whether a higher {name} is better: give EarlyStopping mode='max' or 'min'"
            )
        self._sign, self._score, self._waited = 1 if higher else -1, -math.inf, 0
        self.epoch: int | None = None
        self.parameters: dict[str, Any] = {}

    def should_stop(self, epoch: int, figures: Sequence[tuple[str, float]], parameters: Mapping[str, Any]) -> bool:
        """Take in an epoch's validation figures. NaN is no improvement."""
        name = self.rule.monitor or figures[0][0]
        if (value := next((value for key, value in figures if key == name), None)) is None:
            raise _unknown(name, [key for key, _ in figures])
        if self._sign * value > self._score + self.rule.min_delta:
            self.epoch, self._score, self._waited = epoch, self._sign * value, 0
            if self.rule.restore_best:
                self.parameters.clear()  # first, so that there are never two copies of a table
                self.parameters.update((key, array.copy()) for key, array in parameters.items())
        else:
            self._waited += 1
        return self._waited >= self.rule.patience


def _parts(metric: EvalMetric) -> Iterator[EvalMetric]:
    if isinstance(metric, CompositeEvalMetric):
        for part in metric.metrics:
            yield from _parts(part)
    else:
        yield metric


def _unknown(name: str, known: Sequence[str]) -> InvalidValueError:
    return InvalidValueError(
        f"early_stopping monitors {name!r}, and validation gives {known}.{suggestion(name, known)}"
    )
