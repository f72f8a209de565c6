"""Ready-made callbacks and early stopping for `Module.fit`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from numbers import Real
from typing import Any

from graphc._calling.keyword_checks import checked_keywords
from graphc._disk.access import PathLike
from graphc.io._protocol import whole_number
from graphc.metric._progress import figures, say
from graphc.model import BatchEndParam, save_checkpoint
from graphc.runtime.errors import InvalidValueError

__all__ = ["EarlyStopping", "Speedometer", "do_checkpoint", "log_train_metric", "module_checkpoint"]


class EarlyStopping:
    """For `fit(early_stopping=...)`: stop after `patience` epochs in a row that do not beat the best by `min_delta`.

    `monitor` names a validation figure, by default the first. `mode` is "max" or "min", for a metric of one's own.
    With `restore_best`, `fit` ends with the parameters of the best epoch, of which it keeps a copy.
    """

    patience: int
    monitor: str | None
    mode: str | None
    min_delta: float
    restore_best: bool

    @checked_keywords
    def __init__(
        self,
        patience: int = 3,
        *,
        monitor: str | None = None,
        mode: str | None = None,
        min_delta: float = 0.0,
        restore_best: bool = True,
    ) -> None:
        if mode not in (None, "max", "min"):
            raise InvalidValueError(f"mode is {mode!r}; expected 'max' or 'min'")
        if not isinstance(monitor, str | None):
            raise InvalidValueError(f"monitor is {monitor!r}; expected the name of a metric, such as 'auc'")
        if not isinstance(min_delta, Real) or not 0 <= float(min_delta) < math.inf:
            raise InvalidValueError(f"min_delta is {min_delta!r}; expected a number, at least 0")
        self.patience, self.min_delta = whole_number("patience", patience, 1), float(min_delta)
        self.monitor, self.mode, self.restore_best = monitor, mode, restore_best


def do_checkpoint(prefix: PathLike, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that saves the symbol, parameters and columns, numbered by the epochs done."""
    whole_number("period", period, 1)

    def save(epoch: int, symbol: Any, arg_params: Any, aux_params: Any) -> None:
        if (epoch + 1) % period == 0:
            save_checkpoint(prefix, epoch + 1, symbol, arg_params, aux_params)

    return save


def module_checkpoint(
    mod: Any, prefix: PathLike, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """As `do_checkpoint`, through a module, which can save its optimizer's state too."""
    whole_number("period", period, 1)

    def save(epoch: int, *_: Any) -> None:
        if (epoch + 1) % period == 0:
            mod.save_checkpoint(prefix, epoch + 1, save_optimizer_states)

    return save


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    """A `batch_end_callback` that logs the metric. With `auto_reset`, each line covers the batches since the last."""
    whole_number("period", period, 1)

    def log(param: BatchEndParam) -> None:
        if param.nbatch % period == 0:
            _report(param, "", auto_reset)

    return log


class Speedometer:
    """As `log_train_metric`, with the samples per second since the last line."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, whole_number("frequent", frequent, 1), auto_reset
        self._since: tuple[int, float] | None = None

    def __call__(self, param: BatchEndParam) -> None:
        now = time.perf_counter()
        if self._since is not None and param.nbatch > self._since[0]:
            if param.nbatch % self.frequent:
                return
            speed = (param.nbatch - self._since[0]) * self.batch_size / max(now - self._since[1], 1e-9)
            _report(param, f" {speed:,.0f} samples/s", self.auto_reset)
        self._since = param.nbatch, now


def _report(param: BatchEndParam, speed: str, reset: bool) -> None:
    pairs = [] if param.eval_metric is None else param.eval_metric.get_name_value()
    say(None, f"Epoch[{param.epoch}] Batch[{param.nbatch}]{speed}{figures(pairs)}")
    if reset and pairs:
        getattr(param.eval_metric, "_start_report", param.eval_metric.reset_local)()
