"""The model's own tensors as stores: parameters, buffers and constants. They stay where PyTorch has them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from operator import attrgetter

import numpy as np
import torch
import xxhash

from graphc.runtime.errors import UnsupportedError
from graphc.runtime.memory.store import Store
from graphc.torch._tensors import copied, shared, span

_data_ptr, _is_contiguous = torch.Tensor.data_ptr, torch.Tensor.is_contiguous
_facts = attrgetter("shape", "requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


def _kind(x: torch.Tensor) -> tuple[object, ...]:
    """What a capture relies on."""
    hooked = bool(x._backward_hooks or x._post_accumulate_grad_hooks)
    return x.shape, x.dtype, x.layout, x.device, x.requires_grad, hooked


def _digests(matrix: torch.Tensor) -> list[object]:
    """Of a sparse matrix's parts. PyTorch counts no write through `.data` or NumPy, and none in inference mode."""
    if matrix.is_sparse:
        parts = [matrix._values(), matrix._indices()]
    else:
        parts = [matrix.values(), matrix.col_indices(), matrix.crow_indices()]
    arrays = map(np.from_dlpack, parts)  # after `numpy()`, PyTorch would refuse to resize them
    # Indices are often a transposed list of pairs. In the order of their memory, they are read without a copy.
    return [(x.strides, xxhash.xxh3_128_digest(x.ravel("K").data)) for x in arrays]


class Held:
    """The program reads the tensors whose names are in `read`, and writes those in `written`."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], read: Collection[str], written: Collection[str]) -> None:
        self.tensors, self._read, self._written = dict(tensors), read, written
        self._kinds = {name: _kind(x) for name, x in tensors.items()}
        self._converted: dict[str, tuple[list[object], Store]] = {}  # the sparse ones
        self.bind({})

    def holds(self) -> bool:
        """Whether `stores` still are the tensors. If not, `changed` says whether `bind` can mend that."""
        dense = self._dense
        return (
            list(map(_data_ptr, dense)) == self._addresses
            and list(map(_facts, dense)) == self._seen
            and all(map(_is_contiguous, self._shared))
            and not any(map(any, self._hooks))
            and all(map(self._is_converted, self._converted))
        )

    def _is_converted(self, name: str) -> bool:
        x = self.tensors[name]
        return _kind(x) == self._kinds[name] and _digests(x) == self._converted[name][0]

    def changed(self, replaced: Mapping[int, torch.Tensor]) -> str | None:
        """The name of a tensor for which the capture would be wrong, with those replaced by their ids."""
        seen = set()
        for name, old in self.tensors.items():
            new = replaced.get(id(old), old)
            if _kind(new) != self._kinds[name] or id(new) in seen or (new is not old and old.requires_grad):
                return name
            seen.add(id(new))
        return None

    def bind(self, replaced: Mapping[int, torch.Tensor]) -> None:
        self._addresses: list[int] | None = None  # until this has succeeded
        self.tensors = tensors = {name: replaced.get(id(x), x) for name, x in self.tensors.items()}
        dense = {name: x for name, x in tensors.items() if x.layout is torch.strided}
        self._dense = list(dense.values())
        self.written = [tensors[name] for name in self._written]
        for x in self.written:
            if not x.is_contiguous():
                x.data = x.detach().contiguous()
        # What is strided, or is a view of something that the program writes, is copied in each call.
        overlapping = self._overlapping({name: x for name, x in dense.items() if name in self._read})
        self.copied = [n for n, x in dense.items() if n in overlapping or (n in self._read and not x.is_contiguous())]
        self.stores = {n: shared(x) for n, x in dense.items() if n in self._read and n not in self.copied}
        self._shared = [tensors[name] for name in self.stores]
        for name in tensors.keys() - dense.keys():
            digests, before = _digests(tensors[name]), self._converted.get(name)
            if before is None or before[0] != digests:
                before = self._converted[name] = digests, copied(tensors[name]).frozen()
            self.stores[name] = before[1]
        self.overwritten = {x.untyped_storage().data_ptr() for x in self.written}
        self._seen = list(map(_facts, self._dense))
        self._hooks = [hooks.values() for facts in self._seen for hooks in facts[2:] if hooks is not None and not hooks]
        self._addresses = list(map(_data_ptr, self._dense))

    def _overlapping(self, tensors: Mapping[str, torch.Tensor]) -> set[str]:
        found, reaching = set(), list[tuple[int, str]]()
        for (start, end), name in sorted((span(x), name) for name, x in tensors.items() if x.numel()):
            reaching = [(stop, other) for stop, other in reaching if stop > start]
            for _, other in reaching:
                if name in self._written and other in self._written:
                    raise UnsupportedError(
                        f"{other} and {name} are two tensors in the same memory, and the step would write both. To tie "
                        "weights, use one Parameter in both places."
                    )
                if name in self._written or other in self._written:
                    found.add(other if name in self._written else name)
            reaching.append((end, name))
        return found
