"""What is known of a packed batch. Its tensors have PyTorch's layout, and each has a padded twin that loops read."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class Facts(Generic[T]):
    """Something about some tensors, which holds until each is edited in place."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Tensor, int, T]] = {}

    def note(self, tensor: Tensor, fact: T) -> Tensor:
        self._known[id(tensor)] = tensor, tensor._version, fact
        return tensor

    def of(self, tensor: Any) -> T | None:
        found = self._known.get(id(tensor))
        return found[2] if found and found[1] == tensor._version else None


class Sorting:
    """`pack_padded_sequence` sorts the examples, and its inverse puts them back. graphc's loops need neither."""

    def __init__(self) -> None:
        self.sorted: Facts[tuple[Tensor, int, Tensor]] = Facts()  # a tensor that is `source.index_select(axis, order)`
        self.orders: Facts[bool] = Facts()
        self.inverses: Facts[Tensor] = Facts()

    def sort(self, x: Tensor, axis: int, order: Tensor | None) -> Tensor:
        return x if order is None else self.sorted.note(x.index_select(axis, order), (x.clone(), axis, order))

    def undone(self, x: Tensor, axis: int, order: Tensor | None) -> Tensor:
        if order is None:
            return x
        if (known := self.sorted.of(x)) and known[1] == axis and known[2] is order:
            return known[0].clone()
        return x.index_select(axis, order.argsort())


class Batch:
    """`lengths` are in the order of the padded twins, and `order` sorts them, if they are not sorted already."""

    def __init__(self, lengths: Tensor, steps: int, order: Tensor | None, sorting: Sorting) -> None:
        self.lengths, self.order, self._sorting = lengths, order, sorting
        self.stored = torch.arange(steps)[:, None] < sorting.sort(lengths, 0, order)
        counts = self.stored.sum(1)
        self.sizes = counts[counts > 0]
        torch._check(self.sizes.shape[0] <= steps)

    def packed(self, padded: Tensor, twins: Facts[Tensor]) -> Tensor:
        return twins.note(self._sorting.sort(padded, 1, self.order)[self.stored], padded.clone())

    def padded(self, data: Tensor, twins: Facts[Tensor]) -> Tensor:
        """Its padding may hold anything."""
        if (twin := twins.of(data)) is not None:
            return twin
        spread = data.new_zeros(*self.stored.shape, *data.shape[1:]).index_put((self.stored,), data)
        return self._sorting.undone(spread, 1, self.order)
