"""The rows of a parameter that one store holds, and how first values get into them without a second copy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from graphc._running import seeds
from graphc.ndarray._convert import assign, existing_store, fitted, wrap
from graphc.ndarray._layouts import check_memory
from graphc.runtime.errors import InvalidTypeError, ShapeError
from graphc.runtime.memory.store import Store
from graphc.runtime.process import settings
from graphc.runtime.process.forking import cached_property
from graphc.runtime.routines.uniform import fill_centred

# Each run of rows of about this many elements has a generator of its own. Changing it changes every seeded model.
_BLOCK = 1 << 17
_BLOCKS_PER_THREAD = 8
_COMPILED_FROM = 1 << 20  # elements. NumPy draws fewer in the time that it takes to load a routine


@dataclass(frozen=True)
class Shard:
    """`store` holds rows `first_row`, `first_row + row_step`, ... of the parameter `name`, of shape `full_shape`."""

    name: str
    store: Store
    first_row: int
    row_step: int
    full_shape: tuple[int, ...]

    @staticmethod
    def of(
        name: str, store: Store, first_row: int = 0, row_step: int = 1, full_shape: Sequence[int] | None = None
    ) -> Shard:
        shard = Shard(str(name), store, first_row, row_step, store.shape if full_shape is None else tuple(full_shape))
        height, *row = shard.full_shape or (1,)
        if not shard.is_whole and store.shape != (len(range(first_row, height, row_step)), *row):
            raise ShapeError(f"{name}: rows {first_row}::{row_step} of {shard.full_shape} are not {store.shape}")
        return shard

    @property
    def is_whole(self) -> bool:
        return (self.first_row, self.row_step, self.full_shape) == (0, 1, self.store.shape)

    def copy(self, value: Any) -> None:
        """Take this shard's rows of `value`, which broadcasts to the whole parameter."""
        if not self.is_whole:
            rows, source = slice(self.first_row, None, self.row_step), existing_store(value)
            if source is not None and source.layout != "dense" and source.shape == self.full_shape:
                value = wrap(source)[rows]
            else:
                value = fitted(value, self.full_shape, self.store.dtype, self.name)
                value = value if len(value) == 1 else value[rows]
        assign(self.store, value, self.name)

    def uniform(self, scale: float) -> None:
        def write(generator: np.random.Generator, out: np.ndarray) -> None:
            generator.random(dtype=out.dtype, out=out)
            out -= 0.5
            out *= 2 * scale

        is_large = math.prod(self.full_shape) >= _COMPILED_FROM
        self.draw(partial(fill_centred, width=2 * scale) if is_large else write)

    def normal(self, sigma: float) -> None:
        def write(generator: np.random.Generator, out: np.ndarray) -> None:
            generator.standard_normal(dtype=out.dtype, out=out)
            out *= sigma

        self.draw(write)

    def blocks(self) -> Iterator[tuple[np.random.Generator, int]]:
        """The generator and the height of each block of the whole parameter, as `draw` has them."""
        starts, generator = self._starts, self._generators
        return ((generator(start), min(starts.step, starts.stop - start)) for start in starts)

    @property
    def _starts(self) -> range:
        height, *row = self.full_shape or (1,)
        return range(0, height, max(1, _BLOCK // max(1, math.prod(row))))

    @cached_property
    def _generators(self) -> Callable[[int], np.random.Generator]:
        """The generator of the block that starts at a row. Only a shard that draws counts as an initialization."""
        seed, name, repeat = seeds.current_seed(), self.name, seeds.next_initialization("blocks", self.name)
        return lambda start: np.random.Generator(np.random.SFC64(seeds.derive(seed, name, start, *repeat)))

    def draw(self, write: Callable[[np.random.Generator, np.ndarray], None]) -> None:
        """Keep this shard's rows of the blocks, each a matrix, that `write` fills with random numbers."""
        store = self.store
        if not store.dtype.startswith("float"):
            raise InvalidTypeError(f"{self.name!r} is {store.dtype}, and a random initializer gives floats")
        check_memory(store.shape, store.dtype)
        # Only a dense store or a table can be written in place and keep its layout.
        target = store if store.layout in ("dense", "table") else Store.zeros("dense", store.shape, store.dtype)
        # A rank that holds no rows draws too, so that all ranks count the same initializations.
        self._draw_rows(write, target.fill().reshape(math.prod(store.shape[:1]), math.prod(store.shape[1:])))
        assign(store, wrap(target), self.name)

    def _draw_rows(self, write: Callable[[np.random.Generator, np.ndarray], None], values: np.ndarray) -> None:
        starts, generators = self._starts, self._generators

        def write_block(start: int) -> None:
            stop = min(start + starts.step, starts.stop)
            low, high = (len(range(self.first_row, row, self.row_step)) for row in (start, stop))
            if low == high:
                return
            generator = generators(start)
            if high - low == stop - start:
                write(generator, values[low:high])
            else:
                block = np.empty((stop - start, values.shape[1]), values.dtype)
                write(generator, block)
                values[low:high] = block[self.first_row + low * self.row_step - start :: self.row_step]

        def write_blocks(starts: range) -> None:
            for start in starts:
                write_block(start)

        threads = min(settings.threads(), len(starts) // _BLOCKS_PER_THREAD) if len(starts) > 1 else 1
        if threads < 2:
            write_blocks(starts)
            return
        # Threads take runs of blocks, so that two of them do not fault in the same huge page, where one would wait.
        runs = [starts[k : k + _BLOCKS_PER_THREAD] for k in range(0, len(starts), _BLOCKS_PER_THREAD)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(write_blocks, runs))
