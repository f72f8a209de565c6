"""What 0.3.0 stored beyond 0.2.0, and how each thing is put to use once it is read back.

Only names that its manual shows appear here, so that the same code runs on the release and on every later version.
"""

import dataclasses

import numpy as np
import pyarrow as pa

import graphc
from graphc import gluon, init, io, metric, nd, sym
from graphc.gluon import nn, rnn
from tests.release.v0_1_0 import samples as first
from tests.release.v0_1_0.samples import Sample, waves
from tests.release.v0_2_0 import samples as second

OPTIMIZERS, documents = second.OPTIMIZERS, second.documents

# Graphs with loops and windows

STEPS = waves(8, 3).reshape(2, 4, 3)


def sequence_symbol():
    """Operators that 0.2.0 lacked."""
    x, lengths = sym.Variable("x"), sym.Variable("lengths", dtype="int64")
    steps = sym.swapaxes(x, 0, 1)
    decayed, _ = sym.contrib.foreach(lambda step, s: (0.5 * s + step, 0.5 * s + step), steps, x[:, 0], lengths=lengths)
    states = sym.RNN(steps, sym.Variable("weights"), sym.zeros((1, 2, 2)), state_size=2, num_layers=1, mode="gru")
    windows = sym.Convolution(x, kernel=(2,), num_filter=2, name="windows")
    pooled = sym.Pooling(windows, kernel=(2,), pool_type="avg")
    return sym.Group([decayed, states, pooled, np.tril(x[0]), np.any(x > 0.9, axis=1), x[x > 0.5]])


def evaluated(symbol):
    exe = symbol.simple_bind(fallback="ignore", x=STEPS.shape, lengths=(2,))
    shapes = {name: x.shape for name, x in exe.arg_dict.items() if name not in ("x", "lengths")}
    exe.copy_params_from({name: waves(np.prod(shape), 1).reshape(shape) for name, shape in shapes.items()})
    return {"names": [symbol.list_arguments(), symbol.list_outputs()], "outputs": exe.forward(x=STEPS, lengths=[4, 2])}


def sequence_block():
    graphc.random.seed(0)
    block = nn.HybridSequential(prefix="sequences_")
    with block.name_scope():
        block.add(nn.Embedding(11, 4, padding_id=0), nn.MultiHeadAttention(4, num_heads=2, causal=True))
        block.add(rnn.LSTM(2, layout="NTC", bidirectional=True), nn.GlobalMaxPool1D("NWC"))
    block.initialize(init.Normal(0.5))
    return block


# Columns


def frame():
    """For 0.2.0's model. Version 2 of the hash refuses numbers in columns whose spelling counted in training."""
    table = second.frame().drop_columns(["app", "item"])
    return table.append_column("app", [["7", None, "1e10"]]).append_column("item", [["123", "7", None]])


def columns():
    return {
        "seen": io.Keys("seen"),
        "old": io.Keys("code", version=1),
        "code": io.Keys("code"),
        "count": io.Numbers("count", dtype="int64"),
        "size": io.Categories("size", {"small": -1.0, "large": 1.0}, unknown=0.5),
    }


def list_frame():
    cells = {"seen": [["a", "007"], [], ["7"]], "code": ["007", "7", None], "count": [1, 2, 3]}
    return pa.table(cells | {"size": ["small", "huge", "large"], "y": [1.0, 0.0, 2.0]})


def trained_on_frame():
    graphc.random.seed(0)
    x, table = {name: sym.Variable(name) for name in columns()}, sym.KeyedTable("table", 1, init=init.Normal(0.5))
    keyed = table[x["seen"]].sum(axis=1) + table[x["old"]] + table[x["code"]]
    score = keyed.reshape((-1,)) + sym.cast(x["count"], dtype="float32") * x["size"]
    module = graphc.mod.Module(sym.LinearRegressionOutput(score, sym.Variable("y"), name="output"), list(x), ["y"])
    module.fit(io.FrameIter(list_frame(), columns(), label="y"), num_epoch=1, progress=False)
    return module


# Pickles


def on_steps(make, shape=STEPS.shape):
    return second.layer(make, lambda: [nd.array(STEPS.reshape(shape), dtype="float32")])


def cell(cls):
    def initialized():
        graphc.random.seed(0)
        (made := cls(2)).initialize()
        unrolled(made)
        return made

    def unrolled(made):
        return made.unroll(4, nd.array(STEPS, dtype="float32"))

    return Sample(initialized, unrolled)


def sampled_loss_inputs():
    return [nd.array(waves(3, 2)), nd.array(waves(4, 2)[1:]), nd.array([2, 0, 1], dtype="int64")]


_POOLS = [f"{reach}{kind}Pool" for reach in ("", "Global") for kind in ("Max", "Avg")]

PICKLES = second.PICKLES | {
    "Symbol-sequences": Sample(sequence_symbol, evaluated),
    **{name: on_steps(lambda name=name: getattr(rnn, name)(2)) for name in ("GRU", "LSTM", "RNN")},
    **{cls.__name__: cell(cls) for cls in (rnn.GRUCell, rnn.LSTMCell, rnn.RNNCell)},
    "Conv1D": on_steps(lambda: nn.Conv1D(2, 2)),
    "Conv2D": on_steps(lambda: nn.Conv2D(2, 2), (1, 2, 4, 3)),
    **{f"{name}1D": on_steps(getattr(nn, f"{name}1D")) for name in _POOLS},
    **{f"{name}2D": on_steps(getattr(nn, f"{name}2D"), (1, 2, 4, 3)) for name in _POOLS},
    "MultiHeadAttention": on_steps(lambda: nn.MultiHeadAttention(4, num_heads=2)),
    "SampledSoftmaxLoss": second.layer(lambda: gluon.loss.SampledSoftmaxLoss(np.arange(1, 4)), sampled_loss_inputs),
    **{
        name: second.measuring(lambda name=name: getattr(metric, name)(3), second.ranked, (1, 3))
        for name in ("MAP", "HitRate", "Precision")
    },
    "Index": Sample(
        lambda: graphc.Index(waves(3, 2), ids=["pen", "mug", "hat"]),
        lambda index: [found.tolist() for found in index.search(waves(2, 2), k=2)],
    ),
    "columns": Sample(second.columns, lambda described: second.encoded(frame(), described)),
    "new columns": Sample(columns, lambda described: second.encoded(list_frame(), described)),
    "WaveTiming": Sample(lambda: first.profile().waves[0], dataclasses.asdict),
    "Location": Sample(lambda: graphc.base.Location("model.py", 14), str),
}
# The record of sharding is written by a job on two ranks, and has a test of its own.
WITHOUT_PICKLES = second.WITHOUT_PICKLES | {"RecurrentCell", "KeyedParameter", "Explanation", "ShardRecord"}

# Names

CREATED_BY_NAME = second.CREATED_BY_NAME | {"metric": f"{second.CREATED_BY_NAME['metric']} precision@5 map@5 hit@5"}


def instances():
    """One of each thing that users hold, for the names of its attributes."""
    return second.instances() | {name: PICKLES[name].make() for name in PICKLES if name not in second.PICKLES}
