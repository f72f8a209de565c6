"""The sizes of the tables, and the random columns of a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

# The ids in each categorical field of a click log.
FIELDS = (
    300_000, 250_000, 200_000, 120_000, 60_000, 30_000, 15_000, 12_000, 6_000, 5_000, 3_000, 2_000, 1_500,
    600, 300, 100, 30, 25, 20, 18, 15, 12, 10, 4, 4, 3,
)  # fmt: skip
USERS = 50_000
ITEMS = 100_000  # also the entities of a knowledge graph
KINDS = 500  # categories of items, and relations
HISTORY, EDGES = 50, 500_000
WIDTH, NUMERIC, NEGATIVES = 16, 13, 4


class Draw:
    """Random columns of one batch. Id 0 is padding, and is never drawn."""

    def __init__(self, seed: int, rows: int) -> None:
        self.rng, self.rows = np.random.default_rng(seed), rows

    def ids(self, count: int, *shape: int) -> Tensor:
        """Zipf ranks with exponent 1, scattered over the table."""
        ranks = (count ** self.rng.random((self.rows, *shape))).astype(np.int64) - 1
        return torch.from_numpy(ranks * 1_000_003 % (count - 1) + 1)

    def uniform(self, count: int, *shape: int) -> Tensor:
        return torch.from_numpy(self.rng.integers(1, count, (self.rows, *shape)))

    def fields(self, counts: Sequence[int]) -> Tensor:
        return torch.stack([self.ids(count) for count in counts], 1)

    def floats(self, *shape: int) -> Tensor:
        return torch.from_numpy(self.rng.random((self.rows, *shape), np.float32))

    def labels(self, *shape: int) -> Tensor:
        return (self.floats(*shape) < 0.25).float()

    def history(self, count: int, length: int) -> tuple[Tensor, Tensor]:
        """Padded ids and their log-normal lengths: the median is a quarter of `length`, and 8% are full."""
        lengths = torch.from_numpy(self.rng.lognormal(np.log(length / 4), 1, self.rows).clip(2, length).astype("int64"))
        lengths[0] = length  # as a collator pads to the longest, which Torch-RecHub's NARM relies on
        return self.ids(count, length) * (torch.arange(length) < lengths[:, None]), lengths


Batch = dict[str, Tensor]  # the first axis of each is the batch
Loss = Callable[[Any, Batch], Tensor]  # of a model on a batch
Columns = Callable[[Draw], Batch]
Built = tuple[torch.nn.Module, Loss, Columns]


def category(items: Tensor) -> Tensor:
    return torch.where(items > 0, items % (KINDS - 1) + 1, 0)


def interactions() -> Tensor:
    draw = Draw(0, EDGES)
    return torch.stack([draw.uniform(USERS), draw.ids(ITEMS)]).unique(dim=1)
