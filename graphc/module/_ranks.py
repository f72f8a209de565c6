"""What a module does differently with `comm=`. This is the side of one process; `_distributed.module` has the other."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from graphc._disk.access import PathLike
from graphc._files import arrays, checkpoints, container
from graphc._files.container import Contents
from graphc.executor import Executor
from graphc.executor._setup import Compiled, Setup
from graphc.io import DataBatch
from graphc.metric import EvalMetric

Arrays = Mapping[str, Any]
Method = TypeVar("Method", bound=Callable[..., Any])


def ranks_of(comm: Any) -> Alone:
    if comm is None:
        return Alone()
    from graphc._distributed.module import Ranks

    return Ranks(comm)


def collective(method: Method) -> Method:
    """A method of a module that all ranks call, and that raises on all if it does on any."""

    @functools.wraps(method)
    def wrapper(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._ranks.together(method.__name__):
            return method(self, *arguments, **keywords)

    return cast(Method, wrapper)


class Alone:
    shards = False
    leads = True  # it reports progress

    def together(self, purpose: str) -> contextlib.AbstractContextManager[None]:
        """If the block raises on any rank, it does on all."""
        return contextlib.nullcontext()

    def agree(self) -> None:
        """Go on only if no rank has failed so far."""

    def total(self, count: int) -> int:
        """The sum over the ranks."""
        return count

    def leading(self, seed: int) -> int:
        """The first rank's seed."""
        return seed

    def split(self, setup: Setup) -> Setup:
        """This rank's share of a binding."""
        return setup

    def executor(self, symbol: Any, setup: Setup, main: Compiled, bound: Arrays) -> Executor:
        return Executor(symbol, setup, main, bound, {})

    def own(self, values: Arrays, setup: Setup) -> Arrays:
        """Of each parameter's value, or each saved state, the rows that this rank holds."""
        return values

    def replicate(self, parameters: Arrays, setup: Setup) -> None:
        """Make the ranks' copies of the dense parameters equal."""

    def labelled(self, arg_params: dict[str, Any], executor: Executor | None) -> dict[str, Any]:
        """The parameters, in a form that tells `model.save_checkpoint` whether they are whole."""
        return arg_params

    def batches(self, batches: Iterable[DataBatch], empty: Callable[[], DataBatch]) -> Iterable[DataBatch]:
        """The batches, and then empty ones for as long as any other rank has more."""
        return batches

    def measure(
        self, metric: EvalMetric, labels: Arrays | None, outputs: Arrays | None, rows: int, by: Executor
    ) -> None:
        """Add the joined batch to a metric, unless its labels or its outputs could not be told from padding."""
        if labels is not None and outputs is not None and rows:
            metric.update_dict(labels, outputs)

    def read(self, path: PathLike, part: str) -> Contents:
        """The "params" or the "states" of a checkpoint. With several ranks, `own` then reads the rows."""
        return arrays.read(path, part)

    def checksum(self, stores: Arrays) -> int:
        return container.checksum(stores)

    def write(
        self, parts: Mapping[str, tuple[PathLike, Contents]], texts: Mapping[Any, str], by: Executor | None
    ) -> None:
        checkpoints.write({**dict(parts.values()), **texts})
