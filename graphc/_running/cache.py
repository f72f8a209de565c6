"""Finds a program whose guards pass, or has one planned."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping
from typing import Generic, TypeVar

from graphc._running import seeds
from graphc._running.runner import Runner
from graphc.passes.ir.mode import SEED
from graphc.runtime.memory.store import Store

R = TypeVar("R", bound=Runner)


class RunnerCache(Generic[R]):
    """Runners by key. Those of one key compute the same thing, and differ in the shapes that they serve.

    It holds the `keys` keys that were used last, and the newest `each` runners of each. None is no limit.
    """

    def __init__(self, keys: int | None = None, each: int | None = None) -> None:
        self.runners: Callable[[Hashable], list[R]] = functools.lru_cache(maxsize=keys)(lambda key: [])
        self._each = each

    def find(self, key: Hashable, serves: Callable[[R], bool], new: Iterable[R]) -> R | None:
        """The first runner that `serves`: one held already, or else one of `new`, which should make them on demand."""
        runners = self.runners(key)
        for runner in runners:
            if serves(runner):
                return runner
        for runner in new:
            runners.append(runner)
            if self._each:
                del runners[: -self._each]
            if serves(runner):
                return runner
        return None

    def attached(
        self,
        key: Hashable,
        inputs: Mapping[str, Store],
        results: MutableMapping[Hashable, Store],
        make: Callable[[], R],
    ) -> R:
        """A runner that is loaded with these stores, and with a fresh seed if it needs one. `make` plans for them."""
        given = dict(inputs)

        def serves(runner: R) -> bool:
            if SEED in runner.plan.inputs and SEED not in given:
                given[SEED] = Store.zeros("dense", (1,), "int64")
                given[SEED].buffers[0][0] = seeds.next_seed()
            runner.attach({**given, **runner.plan.constants}, results)
            fits = False
            try:
                fits = runner.load() and not runner.misfits
            finally:
                if not fits:
                    runner.detach()
            return fits

        runner = self.find(key, serves, (make() for _ in range(1)))
        assert runner is not None, "a program does not serve the shapes that it was made for"
        return runner
