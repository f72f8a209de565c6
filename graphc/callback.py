"""Ready-made callbacks for `Module.fit`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from graphc._disk.access import PathLike
from graphc.io._protocol import whole_number
from graphc.metric._progress import figures, say
from graphc.model import BatchEndParam, save_checkpoint

__all__ = ["Speedometer", "do_checkpoint", "log_train_metric", "module_checkpoint"]


def do_checkpoint(prefix: PathLike, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that saves the symbol and parameters, numbered by the epochs done."""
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
        param.eval_metric.reset_local()
