"""Takes the place of PyTorch's functions for recurrent layers and packed sequences, while a model is captured."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.overrides import TorchFunctionMode

from graphc.passes.operators.recurrent import GATES
from graphc.runtime.errors import UnsupportedError
from graphc.torch._sequences import operators
from graphc.torch._sequences.packing import Batch, Facts, Sorting
from graphc.torch._sequences.walking import Walk, walk_of

_LAYERS = {getattr(torch, kind): kind for kind in GATES}
_TAKE_SIZES = ("zeros", "ones", "empty", "full", "new_zeros", "new_ones", "new_empty", "new_full", "expand", "item")


class _Sequences(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._sorting, self._twins = Sorting(), Facts[Tensor]()
        self._batches: Facts[Batch] = Facts()  # by their `batch_sizes`
        self._counts: Facts[int] = Facts()  # `batch_sizes[0]`, which is the number of examples

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if function in _LAYERS:
            return self._layers(_LAYERS[function], *args, **kwargs)
        if name in ("_pack_padded_sequence", "_pad_packed_sequence"):
            return (self._pack if name == "_pack_padded_sequence" else self._pad)(*args, **kwargs)
        if name in ("__getitem__", "__setitem__") and (walk := walk_of(args[1])):
            return (walk.read if name == "__getitem__" else walk.write)(*args)
        if args and (batch := self._batches.of(args[0])):
            if name in ("unbind", "tolist"):
                return Walk(batch, self._twins, self._sorting).steps()
            if name == "__getitem__" and type(args[1]) is int and args[1] == 0:
                return self._counts.note(function(*args), batch.lengths.shape[0])
        if name in ("__int__", "__index__", "item") and (count := self._counts.of(args[0])) is not None:
            return count if name == "item" else int(count)
        if name in _TAKE_SIZES:
            args = torch.utils._pytree.tree_map(lambda x: x if (n := self._counts.of(x)) is None else n, args)
        return self._noting_orders(name, function, args, kwargs)

    def _noting_orders(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        sorting = self._sorting
        if name == "index_select" and len(args) == 3 and args[1] in (0, 1):
            if sorting.orders.of(args[2]):
                return sorting.sort(*args)
            if (order := sorting.inverses.of(args[2])) is not None:
                return sorting.undone(args[0], args[1], order)
        result = function(*args, **kwargs)
        if name == "sort" and args and args[0].dim() == 1 and not args[0].is_floating_point():
            sorting.sorted.note(result[0], (args[0].clone(), 0, sorting.orders.note(result[1], True)))
        elif name == "to" and sorting.orders.of(args[0]) and result.dtype == args[0].dtype:
            return args[0]
        return result

    def inverted(self, order: Tensor | None) -> Tensor | None:
        """In place of `invert_permutation`."""
        if order is None:
            return None
        return self._sorting.inverses.note(order.argsort(), order)

    def _pack(self, padded: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        known, axis = self._sorting.sorted.of(lengths), int(not batch_first)
        torch._assert_async((lengths > 0).all(), "Every packed sequence needs a length above 0.")
        if known is None:
            torch._assert_async(
                (lengths[1:] <= lengths[:-1]).all(), "The lengths have to fall, or enforce_sorted=False."
            )
        order = known[2] if known else None
        padded = self._sorting.undone(padded, axis, order).transpose(axis, 1)
        batch = Batch(known[0] if known else lengths.clone(), padded.shape[0], order, self._sorting)
        return batch.packed(padded, self._twins), self._batches.note(batch.sizes, batch)

    def _batch(self, sizes: Tensor) -> Batch:
        if (batch := self._batches.of(sizes)) is None:
            raise UnsupportedError("a packed sequence has to be made inside the function, by pack_padded_sequence")
        return batch

    def _pad(self, data: Tensor, sizes: Tensor, batch_first: bool, value: float, length: int) -> tuple[Tensor, Tensor]:
        batch = self._batch(sizes)
        padded = batch.padded(data, self._twins)
        within = torch.arange(steps := padded.shape[0])[:, None] < batch.lengths
        padded = torch.where(within.reshape(*within.shape, *[1] * (padded.dim() - 2)), padded, value).to(data.dtype)
        if statically_known_true(length == sizes.shape[0]):  # it is as long as the longest, which is often full
            padded = padded if bool(batch.lengths.max() == steps) else padded[:length]
        elif length > steps:
            padded = torch.cat([padded, padded.new_full((length - steps, *padded.shape[1:]), value)])
        else:
            padded = padded[:length]
        padded = padded.transpose(0, 1) if batch_first else padded
        sort = self._sorting.sort
        return sort(padded, int(not batch_first), batch.order), sort(batch.lengths.clone(), 0, batch.order)

    def _layers(self, kind: str, x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        is_packed = isinstance(rest[2], Sequence)  # the parameters come after batch_sizes and the states
        batch = self._batch(rest[0]) if is_packed else None
        states, parameters, has_biases, count, dropout, training, bidirectional, *batch_first = rest[is_packed:]
        states = list(states) if kind == "lstm" else [states]
        settings = parameters, kind, has_biases, count, dropout if training else 0.0, 1 + bidirectional
        if batch is None:
            outputs, *last = operators.recurrent(x.transpose(0, int(batch_first[0])), None, states, *settings)
            return outputs.transpose(0, int(batch_first[0])), *last
        states = [self._sorting.undone(state, 1, batch.order) for state in states]
        outputs, *last = operators.recurrent(batch.padded(x, self._twins), batch.lengths, states, *settings)
        return batch.packed(outputs, self._twins), *(self._sorting.sort(state, 1, batch.order) for state in last)


@contextmanager
def capturing_sequences() -> Iterator[None]:
    """A layer's own check of its arguments would fix the batch size. The eager run has made that check."""
    with ExitStack() as stack:
        mode = stack.enter_context(_Sequences())
        stack.enter_context(mock.patch.object(torch.nn.utils.rnn, "invert_permutation", mode.inverted))
        for layer in (torch.nn.RNNBase, torch.nn.LSTM):
            stack.enter_context(mock.patch.object(layer, "check_forward_args", lambda *_: None))
        yield
