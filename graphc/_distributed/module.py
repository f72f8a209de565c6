"""What a front end does differently with `comm=`: `Alone` is one process, and `Ranks` one of several."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from graphc._disk.access import PathLike
from graphc._distributed import checkpoint
from graphc._distributed.compiled import Sharded, sharded
from graphc._distributed.team import Team, tag
from graphc._engine.compiled import Compiled
from graphc._files import arrays, changes, container, shards, writing
from graphc._files.container import Contents
from graphc._files.headers import Header
from graphc._files.shards import Unread
from graphc.io import DataBatch
from graphc.io._rows import joined
from graphc.metric import CompositeEvalMetric, EvalMetric
from graphc.metric._base import dense_values
from graphc.metric._heads import Outputs
from graphc.ndarray._convert import as_store, wrap
from graphc.ndarray._padded import PaddedArray, masked_at_padding, moved, padded_array
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.keyed import shares
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store

Arrays = Mapping[str, Any]
Method = TypeVar("Method", bound=Callable[..., Any])


def collective(method: Method) -> Method:
    """A method of a module that all ranks call, and that raises on all if it does on any."""

    @functools.wraps(method)
    def wrapper(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._ranks.together(method.__name__):
            return method(self, *arguments, **keywords)

    return cast(Method, wrapper)


class Alone:
    shards = False
    leads = True  # whether this is the rank that reports progress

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

    def split(self, setup: Compiled) -> Compiled:
        """This rank's share of a binding."""
        return setup

    def mark(self, arrays: Arrays, setup: Compiled) -> None:
        """Have each table that is split say so, wherever it is saved."""

    def own(self, values: Arrays, setup: Compiled, grow: bool = False) -> Arrays:
        """Of each parameter's value, or each saved state, this rank's rows. With `grow`, a saved one may be short."""
        return values

    def widened(self, arrays: dict[str, Any], lists: Collection[str]) -> dict[str, Any]:
        """The arrays as the joined batch has them: `lists`, which are padded with 0, are as wide as any rank's."""
        return arrays

    def replicate(self, parameters: Arrays, setup: Compiled) -> None:
        """Make the ranks' copies of the dense parameters equal."""

    def labelled(self, arg_params: dict[str, Any], setup: Compiled | None) -> dict[str, Any]:
        """The parameters, in a form that tells `model.save_checkpoint` whether they are whole."""
        return arg_params

    def batches(self, batches: Iterable[DataBatch], empty: Callable[[], DataBatch]) -> Iterable[DataBatch]:
        """The batches, and then empty ones for as long as any other rank has more."""
        return batches

    def measure(
        self, metric: EvalMetric, labels: Arrays | None, outputs: Arrays | None, rows: int, by: Compiled
    ) -> None:
        """Add the joined batch to a metric, unless its labels or its outputs could not be told from padding."""
        if labels is not None and outputs is not None and rows:
            metric.update_dict(labels, outputs)

    def read(self, path: PathLike, part: str) -> Contents:
        """The "params" or the "states" of a checkpoint. With several ranks, `own` then reads the rows."""
        return arrays.read(path, part)

    def checksum(self, stores: Arrays) -> int:
        return container.checksum(stores)

    def base(self, path: PathLike) -> Header | None:
        """The parameters that `since=` builds on. None if another number of processes split them otherwise."""
        return None if shards.KEY in (header := changes.base(path)).notes else header

    def saving(
        self, setup: Compiled | None, earlier: Header | None
    ) -> contextlib.AbstractContextManager[writing.Write]:
        return writing.saving()


def ranks_of(comm: Any) -> Alone:
    return Alone() if comm is None else Ranks(comm)


def _sharded(setup: Compiled | None) -> Sharded:
    if not isinstance(setup, Sharded):
        raise InvalidValueError("with comm=, loaded parameters are read when the module is bound: call bind first")
    return setup


def _sent(array: Any) -> Any:
    """A csr matrix, such as each user's relevant items among millions, travels as it is."""
    if type(array) is PaddedArray:
        return array
    is_csr = getattr(array, "stype", None) == "csr" or hasattr(array, "tocsr")
    return wrap(as_store(array)) if is_csr else dense_values(array)


def _with_zeros(count: int, lists: Any) -> Any:
    return wrap(as_store(np.pad(dense_values(lists), [(0, 0)] * (np.ndim(lists) - 1) + [(0, count)])))


def _batch_axis(shape: expr.Shape, setup: Compiled) -> int | None:
    """The first axis that counts this rank's examples, and not those of the joined batch."""
    sizes = {setup.main.shapes[name][0] for name in _sharded(setup).sharding.inputs}
    return next((k for k, n in enumerate(shape) if not sizes.isdisjoint(expr.walk(expr.as_index(n)))), None)


def _joined(parts: Sequence[Any], axis: int | None) -> Any:
    """The ranks' parts as one array. With no batch axis, as after a mean, all have the same value."""
    if axis == 0 and all(type(part) is PaddedArray for part in parts):
        width = max(part.shape[-1] for part in parts)  # a label that the graph does not read has not been widened
        wide = (moved(part, functools.partial(_with_zeros, width - part.shape[-1])) for part in parts)
        lists = np.ma.concatenate(list(map(masked_at_padding, wide)))
        return padded_array(as_store(lists.data), ~np.ma.getmaskarray(lists))
    if axis == 0 and not any(isinstance(part, np.ndarray) for part in parts):
        return wrap(joined([as_store(part) for part in parts]))
    return wrap(as_store(parts[0] if axis is None else np.concatenate(list(map(dense_values, parts)), axis)))


class Ranks(Alone):
    shards = True

    def __init__(self, comm: Any) -> None:
        self.team = Team.of(comm)
        self.leads = self.team.rank == 0

    def together(self, purpose: str) -> contextlib.AbstractContextManager[None]:
        return self.team.together(purpose)

    def agree(self) -> None:
        self.team.meet(tag("agree"))

    def total(self, count: int) -> int:
        return int(self.team.meet(tag("total"), count).sum())

    def leading(self, seed: int) -> int:
        return self.team.gather("leading", seed)[0]

    def split(self, setup: Compiled) -> Compiled:
        return sharded(setup, self.team)

    def mark(self, arrays: Arrays, setup: Compiled) -> None:
        for name, shape in _sharded(setup).sharding.tables.items():
            if shape[0] > 1 and self.team.size > 1:
                checkpoint.marked(arrays[name], _sharded(setup))

    def widened(self, arrays: dict[str, Any], lists: Collection[str]) -> dict[str, Any]:
        shapes = {name: np.shape(array) for name, array in arrays.items()}
        everyones, found = self.team.gather("widths", shapes), dict(arrays)
        for name, shape in shapes.items():
            theirs = [of_rank[name][1:] for of_rank in everyones if name in of_rank and of_rank[name][:1] > (0,)]
            if (widest := max(theirs, default=shape[1:])) == shape[1:]:
                continue
            if shape[:1] == (0,):
                own = as_store(arrays[name], name)
                found[name] = wrap(Store.zeros(own.layout, (0, *widest), own.dtype))
            elif name in lists and len(shape) == 2 and len(widest) == 1:
                found[name] = moved(arrays[name], functools.partial(_with_zeros, widest[0] - shape[1]))
        return found

    def own(self, values: Arrays, setup: Compiled, grow: bool = False) -> Arrays:
        return {key: self._own(key, value, _sharded(setup), grow) for key, value in values.items()}

    def _own(self, key: str, value: Any, setup: Sharded, grow: bool) -> Any:
        table = key if key in setup.specs else checkpoint.table_of(key, setup)
        if table is None or table not in setup.sharding.tables:
            return wrap(value.rows()) if isinstance(value, Unread) else value
        rank, size, height = self.team.rank, self.team.size, setup.sharding.tables[table][0]
        if isinstance(value, Unread):
            if value.shape[0] > height or (value.shape[0] < height and not grow) or value.stype == "csr":
                raise ShapeError(f"{key} was saved with shape {value.shape}, and the model needs {height} rows")
            return wrap(value.rows(rank, size))
        store = value if isinstance(value, Store) else as_store(value, key)
        if isinstance(store, KeyedStore):
            whole = store.index.share != (rank, size)
            return wrap(KeyedStore.of(*shares.share(store.snapshot(), rank, size)) if whole else store)
        whole = grow or store.shape[:1] == (height,) != setup.specs[table].shape[:1]  # what grows comes from a file
        return wrap(store)[rank::size] if whole else wrap(store)

    def replicate(self, parameters: Arrays, setup: Compiled) -> None:
        self.agree()
        layout = _sharded(setup).sharding
        for name, array in parameters.items():
            if name not in layout.tables and name not in layout.inputs and array.stype == "default":
                self.team.broadcast(name, array._store.write()[0])

    def labelled(self, arg_params: dict[str, Any], setup: Compiled | None) -> dict[str, Any]:
        return checkpoint.Shares(arg_params, _sharded(setup))

    def batches(self, batches: Iterable[DataBatch], empty: Callable[[], DataBatch]) -> Iterator[DataBatch]:
        for batch in batches:
            self.total(1)
            yield batch
        while self.total(0):
            yield empty()

    def measure(
        self, metric: EvalMetric, labels: Arrays | None, outputs: Arrays | None, rows: int, by: Compiled
    ) -> None:
        """Every rank sees the whole batch, so any metric, a user's own too, has the value that one process finds."""
        if isinstance(metric, CompositeEvalMetric) and not metric.metrics:
            return
        own = None
        if labels is not None and outputs is not None:
            own = [list(map(_sent, group.values())) for group in (labels, outputs, Outputs.of(outputs).inputs)]
        batches = self.team.gather("measure", (rows, own))
        gathered = [parts for count, parts in batches if count]
        if labels is None or outputs is None or not gathered or any(parts is None for parts in gathered):
            return
        axes = [_batch_axis(by.main.results["output", k].shape, by) for k in range(len(outputs))]
        label_parts, output_parts, input_parts = (zip(*group, strict=True) for group in zip(*gathered, strict=True))
        whole = Outputs.of(outputs).holding(dict(zip(outputs, map(_joined, output_parts, axes), strict=True)))
        whole.rows = sum(count for count, _ in batches)
        whole.inputs = {name: _joined(parts, 0) for name, parts in zip(whole.inputs, input_parts, strict=False)}
        metric.update_dict({name: _joined(parts, 0) for name, parts in zip(labels, label_parts, strict=False)}, whole)

    def read(self, path: PathLike, part: str) -> Contents:
        return arrays.unread(path, part)

    def checksum(self, stores: Arrays) -> int:
        unread = all(isinstance(store, Unread) for store in stores.values())
        return shards.checksum(stores) if unread else super().checksum(stores)

    def base(self, path: PathLike) -> Header | None:
        return checkpoint.base(self.team, path)

    def saving(
        self, setup: Compiled | None, earlier: Header | None
    ) -> contextlib.AbstractContextManager[writing.Write]:
        return checkpoint.saving(_sharded(setup), earlier)
