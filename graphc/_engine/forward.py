"""What a backward pass has to know of its forward pass, so that it never mixes old values with new ones."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from graphc._running.runner import Runner
from graphc.passes.pipeline import ModelPlan
from graphc.runtime.errors import InvalidValueError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store

_LARGEST_COPY = 1 << 24  # bytes


class ForwardPass:
    """Made when `runner` has just run it. `names` are the inputs to watch."""

    def __init__(self, runner: Runner, training: bool, keyed: Mapping[str, KeyedStore], names: Collection[str]) -> None:
        self._runner, self.training = runner, training
        self.fact = runner.plan.request.fact if isinstance(runner.plan, ModelPlan) else ""
        self._stores = {name: runner.stores[name] for name in names}
        self._counts = _counts(self._stores)
        self._outputs = {x: x.writes - x.shares for key, x in runner.results.items() if names and key[0] == "output"}  # type: ignore[index]
        self._versions = [table.index.version for table in keyed.values()]
        self._shared = {  # NumPy, or the rest of a larger array, may change these unseen
            name: store.buffers[0].tobytes() if name in runner.reads["backward"] and _is_small(store) else None
            for name, store in self._stores.items()
            if store.exports or store.base
        }

    def resume(self, runner: Runner, keyed: Mapping[str, KeyedStore]) -> None:
        """Make `runner` ready for the backward pass. It is an error if a value that it needs has changed."""
        versions = [table.index.version for table in keyed.values()]
        if runner is not self._runner or versions != self._versions:  # the slots may be other keys' by now
            runner.forget_forward()
        self._runner, self._versions = runner, versions
        if (counts := _counts(self._stores)) == self._counts and not self._shared:
            return
        read, doubted = runner.reads["backward"] | (set() if runner.has_forward() else runner.reads["forward"]), []
        for (name, store), (writes, shares), (now, shared) in zip(
            self._stores.items(), self._counts, counts, strict=True
        ):
            if name not in read:
                continue
            if (copy := self._shared.get(name)) is not None:
                if copy != store.buffers[0].tobytes():
                    raise _changed(name)
            elif now - writes > shared - shares:
                raise _changed(name)
            elif shared > shares or name in self._shared:
                doubted.append(name)
        if doubted and not _repeats(runner, [x for x, count in self._outputs.items() if x.writes - x.shares == count]):
            raise _changed(" or ".join(doubted))


def _counts(stores: Mapping[str, Store]) -> list[tuple[int, int]]:
    return [((owner := store.base or store).writes, owner.shares) for store in stores.values()]


def _is_small(store: Store) -> bool:
    return store.buffers[0].nbytes <= _LARGEST_COPY


def _repeats(runner: Runner, outputs: list[Store]) -> bool:
    """Run the forward pass again, and say whether it gave the same outputs."""
    before = [store.read()[0].copy() for store in outputs]
    runner.run("forward")
    return all(np.allclose(a.read()[0], b, 1e-5, 0, equal_nan=True) for a, b in zip(outputs, before, strict=True))


def _changed(name: str) -> InvalidValueError:
    return InvalidValueError(
        f"{name} was changed between forward() and backward(), which needs its old values. Call backward() first, or "
        "forward() again."
    )
