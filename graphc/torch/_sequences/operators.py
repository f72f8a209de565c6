"""The operators that stand for loops in a captured graph. Their sequences are padded, with the steps first."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils import rnn


@torch.library.custom_op("graphc::recurrent", mutates_args=(), tags=[torch.Tag.nondeterministic_seeded])
def recurrent(
    x: Tensor,
    lengths: Tensor | None,
    states: Sequence[Tensor],
    parameters: Sequence[Tensor],
    kind: str,
    has_biases: bool,
    count: int,
    dropout: float,
    directions: int,
) -> list[Tensor]:
    """The outputs, and then the last states. A capture runs it where it needs to know a tensor's values."""
    layers, settings = getattr(torch, kind), (list(parameters), has_biases, count, dropout, True, directions == 2)
    if lengths is None:
        return list(layers(x, list(states) if kind == "lstm" else states[0], *settings, False))
    packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    first = [state[:, packed.sorted_indices] for state in states]
    data, *last = layers(packed.data, packed.batch_sizes, first if kind == "lstm" else first[0], *settings)
    outputs, _ = rnn.pad_packed_sequence(packed._replace(data=data), total_length=len(x))
    return [outputs, *(state[:, packed.unsorted_indices].contiguous() for state in last)]


@recurrent.register_fake
def _(x: Tensor, lengths: Tensor | None, states: Sequence[Tensor], *settings: object) -> list[Tensor]:
    width = states[0].shape[2] * settings[-1]  # type: ignore[operator]
    return [x.new_empty(*x.shape[:2], width), *(x.new_empty(state.shape) for state in states)]


def _first_step(x: Tensor, is_sequence: bool) -> Tensor:
    return x.new_zeros(x.shape[is_sequence:])


def _all_steps(
    lengths: Tensor,
    sequences: Sequence[Tensor],
    states: Sequence[Tensor],
    inputs: Sequence[Tensor],
    current: Sequence[Tensor],
    outputs: Sequence[Tensor],
    following: Sequence[Tensor],
) -> list[Tensor]:
    return [x.new_zeros(sequences[0].shape[0], *x.shape) for x in outputs]


# The two ends of a loop whose body is the nodes between them. Only graphc can run it: to PyTorch they are shapes.
step = torch.library.custom_op("graphc::step", _first_step, mutates_args=())
step.register_fake(_first_step)
loop = torch.library.custom_op("graphc::loop", _all_steps, mutates_args=())
loop.register_fake(_all_steps)
