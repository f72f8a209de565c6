"""Recurrent layers, packed sequences and convolutions train as in PyTorch."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import graphc
from graphc.torch import compile_step
from tests.support.aten import check
from tests.support.twins import Twins, sgd


def histories(seed, rows=5, steps=6, full=True):
    draw = torch.Generator().manual_seed(seed)
    lengths = torch.randint(1, steps, (rows,), generator=draw)
    lengths[seed % rows] += full * (steps - lengths[seed % rows])
    return torch.randint(20, (rows, steps), generator=draw), lengths


class Sessions(nn.Module):
    def __init__(self, layer, read):
        super().__init__()
        self.table, self.layer, self.read = nn.Embedding(20, 3), layer, read

    def forward(self, ids, lengths):
        return self.read(self.layer, self.table(ids), lengths)


def weighted(model, ids, lengths):
    """Each place in each result counts differently."""
    results = torch.utils._pytree.tree_leaves(model(ids, lengths))
    return sum((x * torch.arange(x.numel()).reshape(x.shape).cos()).sum() for x in results) / 10


def packed(layer, x, lengths):
    outputs, last = layer(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(outputs, batch_first=True, total_length=x.shape[1], padding_value=2.0), last


def test_one_capture_of_a_layer_serves_every_batch_and_length():
    twins = Twins(Sessions(nn.GRU(3, 4, batch_first=True), lambda layer, x, _: layer(x)), weighted)
    for seed, (rows, steps) in enumerate([(5, 6), (3, 6), (7, 40)]):
        twins(*histories(seed, rows, steps))
    assert twins.step.captures == 1
    assert twins.step.storage_types()["grad(table.weight)"] == "row_sparse"


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GRU(3, 4),
        pytest.param(lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2, bias=False), marks=pytest.mark.slow),
    ],
)
def test_packed_sequences_stop_at_their_lengths(make):
    twins = Twins(Sessions(make(), packed), weighted)
    for seed, rows in enumerate([5, 5, 8]):
        twins(*histories(seed, rows, full=seed != 1))
    assert twins.step.captures == 1
    ids, lengths = histories(0)
    with pytest.raises(graphc.GraphcError, match="greater than 0"):
        twins.step(ids, lengths * (torch.arange(5) != 2))
    twins.compare()


@pytest.mark.slow
def test_packed_data_has_pytorchs_order_and_is_padded_to_the_longest():
    def read(layer, x, lengths):
        order = torch.argsort(lengths * 100 + torch.arange(len(lengths)), descending=True)
        sequence = pack_padded_sequence(x[order].transpose(0, 1), lengths[order])
        first = x[order, :1, :1].transpose(0, 1).expand(1, -1, 4).contiguous()
        outputs, last = layer(sequence._replace(data=sequence.data.tanh()), first)
        return outputs.data, pad_packed_sequence(outputs), last

    twins = Twins(Sessions(nn.RNN(3, 4), read), weighted)
    for seed in range(4):
        twins(*histories(seed, full=seed % 2))
    assert twins.step.captures == 2


def walked(cell, x, lengths, scale=lambda step: 1):
    data, sizes, *orders = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    gates = pack_padded_sequence(x[..., 0].sigmoid(), lengths, batch_first=True, enforce_sorted=False).data
    state, outputs, start = torch.ones(sizes[0], 4), torch.zeros(data.size(0), 4), 0
    for step, size in enumerate(sizes):
        state = cell(data[start : start + size], state[:size]) * gates[start : start + size].view(-1, 1) * scale(step)
        outputs[start : start + size] = state
        start += size
    return pad_packed_sequence(PackedSequence(outputs, sizes, *orders), batch_first=True, total_length=x.shape[1])[0]


def test_a_models_own_walk_over_a_packed_sequence_is_a_loop():
    twins = Twins(Sessions(nn.GRUCell(3, 4), walked), weighted)
    for seed in range(3):
        twins(*histories(seed, full=seed != 1))
    assert twins.step.captures == 1


def test_a_walk_whose_steps_differ_is_refused():
    model = Sessions(nn.GRUCell(3, 4), lambda *arguments: walked(*arguments, scale=lambda step: step + 2))
    with pytest.raises(graphc.UnsupportedError, match="the same in each step"):
        compile_step(model, weighted, sgd(model))(*histories(0))


def test_cells_convolutions_and_poolings():
    check(
        [
            lambda x, y, z, w3: torch.lstm_cell(x, (y, z), *[w3.reshape(8, 4).repeat(2, 1)] * 2),
            lambda x, y, w3, v: torch.rnn_relu_cell(x, y, w3[0], w3[1], v, v),
            lambda t, w3, v: F.conv1d(t.transpose(1, 2), w3[:, :, :2], v[:2], stride=2, padding=2, dilation=2),
            lambda t, w3: F.conv1d(t.transpose(1, 2), w3[:, :2], padding="same", groups=2),
            lambda t, w3: F.conv2d(t[:, None], w3[:, None, :2]),
            lambda t: F.max_pool1d(t, t.shape[2]),
            lambda t: F.max_pool1d(t, 3, 2, 1, ceil_mode=True),
            lambda t: F.avg_pool2d(t[:, None], (2, 3), (2, 2), (1, 1), ceil_mode=True),
            lambda t: F.avg_pool1d(t, 3, 1, 1, count_include_pad=False),
            lambda t: (F.adaptive_avg_pool1d(t, 2), F.adaptive_max_pool2d(t[:, None], 1)),
        ],
        batches=(5, 7),
    )


def test_a_layer_without_lengths_in_a_model_that_branches_on_a_value():
    def loss_fn(model, x):
        return model(x)[0].sum() * (2 if x.sum() > 0 else 1)

    Twins(nn.GRU(3, 2), loss_fn)(torch.rand(4, 2, 3))


def test_a_recurrent_layer_takes_an_empty_batch():
    Twins(nn.GRU(3, 2, bidirectional=True), lambda model, x: sum(map(torch.sum, model(x))))(torch.rand(4, 0, 3))
