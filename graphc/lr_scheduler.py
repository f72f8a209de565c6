"""Learning-rate schedules. Each is a pure function of the number of updates, so it can be asked in any order."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence

from graphc._calling.keyword_checks import checked_keywords
from graphc.runtime.errors import InvalidValueError

__all__ = ["CosineScheduler", "FactorScheduler", "LRScheduler", "MultiFactorScheduler", "PolyScheduler"]


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise InvalidValueError(message)


class LRScheduler:
    """The base of schedules. A subclass defines `__call__(num_update)`, which returns the learning rate.

    The first `warmup_steps` updates rise in a line from `warmup_begin_lr` to `base_lr`, or stay at
    `warmup_begin_lr` if `warmup_mode` is "constant". An optimizer given a `learning_rate` sets `base_lr` to it.
    """

    @checked_keywords
    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        _require(base_lr >= 0, f"base_lr is {base_lr}; it cannot be negative")
        _require(warmup_steps >= 0, f"warmup_steps is {warmup_steps}; it cannot be negative")
        _require(warmup_begin_lr <= base_lr, f"warmup_begin_lr ({warmup_begin_lr}) is above base_lr ({base_lr})")
        _require(warmup_mode in ("linear", "constant"), f"warmup_mode is {warmup_mode!r}; use 'linear' or 'constant'")
        self.base_lr = base_lr
        self.warmup_steps = warmup_steps
        self.warmup_begin_lr = warmup_begin_lr
        self.warmup_mode = warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        """The rate of an update that comes before `warmup_steps`."""
        if self.warmup_mode == "constant":
            return self.warmup_begin_lr
        return self.warmup_begin_lr + (self.base_lr - self.warmup_begin_lr) * num_update / self.warmup_steps

    def __call__(self, num_update: int) -> float:
        return self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self._decayed(num_update)

    def _decayed(self, num_update: int) -> float:
        return self.base_lr


class FactorScheduler(LRScheduler):
    """Multiplies the rate by `factor` after every `step` updates, down to `stop_factor_lr`."""

    @checked_keywords
    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _require(step >= 1, f"step is {step}; it must be at least 1")
        _require(0 <= factor <= 1, f"factor is {factor}; it must be between 0 and 1")
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr

    def _decayed(self, num_update: int) -> float:
        drops = math.ceil(num_update / self.step) - 1
        return max(self.base_lr * self.factor**drops, self.stop_factor_lr) if drops > 0 else self.base_lr


class MultiFactorScheduler(LRScheduler):
    """Multiplies the rate by `factor` after each of the updates listed in `step`."""

    @checked_keywords
    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        rising = hasattr(step, "__len__") and len(step) > 0 and all(a < b for a, b in itertools.pairwise([0, *step]))
        _require(rising, f"step is {step}; expected a rising list of positive update counts")
        _require(0 <= factor <= 1, f"factor is {factor}; it must be between 0 and 1")
        self.step, self.factor = list(step), factor

    def _decayed(self, num_update: int) -> float:
        return self.base_lr * self.factor ** bisect.bisect_left(self.step, num_update)


class _Annealing(LRScheduler):
    """Goes from `base_lr` at the end of the warm-up to `final_lr` at `max_update`, and stays there."""

    @checked_keywords
    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _require(max_update > warmup_steps, f"max_update is {max_update}; it must be above {warmup_steps=}")
        self.max_update, self.final_lr = max_update, final_lr

    def _decayed(self, num_update: int) -> float:
        progress = min(1, (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps))
        return self.final_lr + (self.base_lr - self.final_lr) * self._remaining(progress)

    def _remaining(self, progress: float) -> float:
        raise NotImplementedError


class PolyScheduler(_Annealing):
    """Falls from `base_lr` to `final_lr` as (1 - t) ** `pwr`, where t reaches 1 at `max_update`."""

    @checked_keywords
    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _require(pwr >= 0, f"pwr is {pwr}; it cannot be negative")
        self.power = pwr

    def _remaining(self, progress: float) -> float:
        return (1 - progress) ** self.power


class CosineScheduler(_Annealing):
    """Falls from `base_lr` to `final_lr` along half a cosine that ends at `max_update`."""

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
