"""A machine's frame, kept so that the same sizes can run on other arrays without being planned again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr
from graphc.runtime.memory.buffers import Allocator, address, allocate


class Snapshot:
    """It holds sizes and no scratch. One thread at a time, which is the machine's.

    `run` runs the tasks on a frame, given its address. `scratch` lists the bytes of each block and the slots that point
    to it. `tiles` is the threads' frames, their slot, their slots that point into the tiles' block, and that block.
    """

    def __init__(
        self,
        frame: np.ndarray,
        slots: Mapping[Buffer | Expr, int],
        run: Callable[[int], int],
        memory: Allocator,
        scratch: Sequence[tuple[int, Sequence[int]]],
        tiles: tuple[np.ndarray, int, Sequence[int], np.ndarray] | None,
    ) -> None:
        self._frame, self._slots, self._run, self._memory, self._scratch = _copy(frame), slots, run, memory, scratch
        self._words, self._address = self._frame.data, address(self._frame)
        self._tiles: np.ndarray | None = None
        if tiles is not None:
            frames, slot, pointers, block = tiles
            self._tiles, self._pointers, self._tile_bytes = _copy(frames), np.array(pointers, np.intp), block.size
            self._offsets = frames[:, self._pointers] - address(block)
            self._words[slot] = address(self._tiles)

    def value(self, dim: Dim) -> int:
        return expr.evaluate(dim, lambda size: self._words[self._slots[size]])

    def run(self, keys: Iterable[Buffer], arrays: Iterable[np.ndarray]) -> int:
        """As `Machine.run`, given every array that the machine's caller bound, with room for the same capacities."""
        words, blocks = self._words, []
        for key, array in zip(keys, arrays, strict=True):
            slot = self._slots[key]
            words[slot], words[slot + 1] = address(array), array.size
        for nbytes, slots in self._scratch:
            blocks.append(self._memory([nbytes], np.uint8))
            for slot in slots:
                words[slot] = address(blocks[-1])
        if self._tiles is not None:
            blocks.append(self._memory([self._tile_bytes], np.uint8))
            self._tiles[:, self._pointers] = self._offsets + address(blocks[-1])
        return self._run(self._address)


def _copy(words: np.ndarray) -> np.ndarray:
    copy = allocate(words.shape, np.int64)
    copy[...] = words
    return copy
