"""Hands the tensors of a call to a program, as stores."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import torch

from graphc.runtime.errors import InvalidValueError
from graphc.runtime.memory.store import Store
from graphc.torch._aten import DTYPES
from graphc.torch._tensors import copied, shared

_MOST_COPIED = 1 << 17  # bytes. A smaller tensor is copied sooner than a program is pointed at it


class Feeder:
    """`names` has one for each tensor. The program reads those in `read`, and edits those in `written` in place."""

    def __init__(self, names: Sequence[str], read: Collection[str], written: Collection[str]) -> None:
        self._read = [(k, name) for k, name in enumerate(names) if name in read]
        self._written = written
        self._rooms: dict[str, Store] = {}

    def resize(self, batch: Sequence[torch.Tensor]) -> None:
        """Prepare for tensors of these shapes."""
        self._copied, self._others, self._edited = list[int](), list[tuple[int, str]](), list[tuple[int, int]]()
        self._targets, self._stores = list[torch.Tensor](), dict[str, Store]()
        for k, name in self._read:
            tensor = batch[k]
            if tensor.layout is not torch.strided or (tensor.nbytes > _MOST_COPIED and name not in self._written):
                self._others.append((k, name))
                continue
            if name not in self._rooms:
                self._rooms[name] = Store.zeros("dense", tensor.shape, DTYPES[tensor.dtype])
            (room := self._rooms[name]).make_room("dense", tuple(tensor.shape))
            self._edited += [(k, len(self._targets))] if name in self._written else []
            self._copied.append(k)
            self._targets.append(torch.from_numpy(room.buffers[0]))
            self._stores[name] = room

    def feed(self, batch: Sequence[torch.Tensor], overwritten: Collection[int]) -> dict[str, Store]:
        """`overwritten` has the addresses of the storages that the program writes, which a batch must not be."""
        for k, _ in self._edited:
            self._require_alone(batch, k)
        if self._targets:
            torch._foreach_copy_(self._targets, [batch[k] for k in self._copied])
        for k, name in self._others:
            tensor = batch[k]
            in_place = tensor.layout is torch.strided and tensor.is_contiguous()
            in_place = in_place and tensor.untyped_storage().data_ptr() not in overwritten
            self._stores[name] = shared(tensor) if in_place else copied(tensor)
        return self._stores

    def _require_alone(self, batch: Sequence[torch.Tensor], edited: int) -> None:
        values = batch[edited].detach().numpy()
        for k, name in self._read:
            is_other = k != edited and batch[k].layout is torch.strided
            if is_other and np.shares_memory(values, batch[k].detach().numpy()):
                raise InvalidValueError(
                    f"the model edits {dict(self._read)[edited]} in place, and {name} shares its memory. Pass a clone."
                )

    def write_back(self, batch: Sequence[torch.Tensor]) -> None:
        for k, position in self._edited:
            batch[k].copy_(self._targets[position])
