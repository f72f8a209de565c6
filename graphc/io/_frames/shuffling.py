"""Blocks of rows, grouped anew and shuffled."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from graphc.io._frames.description import joined
from graphc.io._frames.tables import BLOCK_ROWS
from graphc.runtime.errors import Location

Arrays = list[Any]  # the same rows of every input, and then of every label

_FEWEST_WATCHED = 200  # rows, below which a window may hold one label by chance


def regrouped(blocks: Iterator[Arrays], size: int | None) -> Generator[Arrays, None, None]:
    """The same rows in blocks of `size`, and then what is left, which with None is all."""
    waiting: list[Arrays] = []
    missing = size = size or sys.maxsize
    for block in blocks:
        while rows := min(len(block[0]), missing):
            waiting.append([array[:rows] for array in block])
            block, missing = [array[rows:] for array in block], missing - rows
            if not missing:
                missing = size
                yield _drained(waiting)
    if waiting:
        yield _drained(waiting)


def _drained(waiting: list[Arrays]) -> Arrays:
    """The blocks as one. The list is emptied, so that their memory goes."""
    group = list(map(joined, zip(*waiting, strict=True)))
    waiting.clear()
    return group


def shuffled(windows: Iterator[Arrays], random: np.random.Generator) -> Generator[Arrays, None, None]:
    for window in windows:
        order = random.permutation(len(window[0]))
        for rows in np.split(order, range(BLOCK_ROWS, len(order), BLOCK_ROWS)):
            yield [array.take(rows, axis=0) if isinstance(array, np.ndarray) else array.take(rows) for array in window]


def watched(windows: Iterator[Arrays], place: int, source: str, location: Location) -> Generator[Arrays, None, None]:
    """The same windows, with a warning if one holds a single label that is not nearly all of another."""
    alone: set[float] = set()  # the labels that have filled a window
    usual: set[float | None] = set()  # each window's label if nine rows in ten have it, and else None
    warned = False
    for window in windows:
        labels = window[place]
        if not warned and isinstance(labels, np.ndarray) and len(labels) >= _FEWEST_WATCHED:
            labels = labels.reshape(len(labels), -1)[:, 0]
            middle = np.partition(labels, len(labels) // 2)[len(labels) // 2].item()
            share = np.mean(labels == middle)
            usual.add(middle if share >= 0.9 else None)
            alone |= {middle} if share == 1 else set()
            if warned := bool(alone) and len(usual) > 1:
                message = (
                    f"{source} seems to be sorted by its label: a whole window of rows has the label {alone.pop()}, "
                    "and a model would learn most from the last. Raise shuffle_window to the number of rows, or "
                    "shuffle the source once."
                )
                warnings.warn_explicit(message, UserWarning, location.file, location.line)
        yield window
