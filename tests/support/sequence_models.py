"""Ways to sum up a history of ids as four numbers. `weight(name, shape)` gives a parameter, as a symbol or an array."""

from graphc import nd, sym


def _library(x):
    return nd if isinstance(x, nd.NDArray) else sym


def recurrent(ids, lengths, table, weight):
    F, x = _library(table), table[ids].swapaxes(0, 1)
    settings = {"state_size": 2, "num_layers": 1, "mode": "gru", "bidirectional": True, "use_sequence_length": True}
    first = F.zeros_like(x[:2, :, :2])
    return F.RNN(x, weight("gates", (96,)), first, sequence_length=lengths, **settings).sum(axis=0)


def looped(ids, lengths, table, weight):
    F, mix = _library(table), weight("mix", (4, 4))

    def body(step, state):
        state = F.tanh(F.dot(state, mix) + table[step])
        return state, state

    return F.contrib.foreach(body, ids.swapaxes(0, 1), table[ids[:, 0]], lengths=lengths)[1]


def windowed(ids, lengths, table, weight):
    F, x = _library(table), table[ids]
    x = F.SequenceMask(x, lengths, use_sequence_length=True, axis=1)
    x = F.Convolution(x, weight("filters", (4, 2, 4)), kernel=(2,), pad=(1,), num_filter=4, no_bias=True, layout="NWC")
    return F.Pooling(F.tanh(x), kernel=(2,), layout="NWC").mean(axis=1)


SUMMARIES = {summary.__name__: summary for summary in (recurrent, looped, windowed)}
