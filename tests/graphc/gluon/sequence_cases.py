"""Recurrent layers, convolutions, poolings and loops, written for either library.

`python sequence_cases.py`, where MXNet 1.9.1 is installed, writes `mxnet_sequences.jsonl`. A line has a case's name,
its outputs and gradients, and for a graph the JSON that MXNet saves.
"""

import json
import tempfile
import zlib
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("mxnet_sequences.jsonl")
LENGTHS = [3, 0, 1]


def values(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype("float32")


def _recurrent(mode, steps=3, layers=1, bidirectional=False):
    def make(sym):
        inputs = [sym.var(name) for name in ("data", "parameters", "state", "cell")[: 3 + (mode == "lstm")]]
        settings = {"state_size": 2, "num_layers": layers, "bidirectional": bidirectional, "mode": mode}
        return sym.RNN(*inputs, state_outputs=True, name="rnn", **settings)

    return make, {"data": (steps, 2, 3)}


def _convolution(shape, **settings):
    return lambda sym: sym.Convolution(sym.var("data"), name="conv", **settings), {"data": shape}


def _pooling(shape, **settings):
    return lambda sym: sym.Pooling(sym.var("data"), **settings), {"data": shape}


def _loop(sym):
    """Two sequences, two states that swap, a weight that the body makes, and a value from outside."""
    outside = sym.tanh(sym.var("scale"))

    def body(x, states):
        output = sym.FullyConnected(x[0], num_hidden=2, name="inner") * states[0]
        return [output, sym.relu(x[1])], [sym.tanh(states[1] + x[1] * outside + output), states[0]]

    outputs, last = sym.contrib.foreach(body, [sym.var("a"), sym.var("b") * 3], [sym.var("s"), sym.var("t")])
    return sym.Group([*outputs, *last])


def _loop_without_states(sym):
    return sym.contrib.foreach(lambda x, _: (sym.square(x), []), sym.var("a"), [])[0]


def _loop_shapes(steps):
    return {"a": (steps, 3, 4), "b": (steps, 3, 2), "inner_weight": (2, 4), "inner_bias": (2,)} | dict.fromkeys(
        ("s", "t", "scale"), (3, 2)
    )


GRAPHS = {
    "gru": _recurrent("gru"),
    "gru_of_one_step": _recurrent("gru", steps=1),
    "lstm": _recurrent("lstm", layers=2, bidirectional=True),
    "lstm_of_one_step": _recurrent("lstm", steps=1),
    "rnn_relu": _recurrent("rnn_relu", bidirectional=True),
    "rnn_tanh": _recurrent("rnn_tanh", layers=2),
    "conv1d": _convolution((2, 4, 7), kernel=(3,), num_filter=6, num_group=2, stride=(2,), pad=(2,), dilate=(2,)),
    "conv1d_of_one_step": _convolution((2, 2, 1), kernel=(3,), num_filter=2, pad=(1,)),
    "conv2d": _convolution((2, 2, 5, 4), kernel=(2, 3), num_filter=3, stride=(2, 1), pad=(0, 1), no_bias=True),
    "max": _pooling((2, 2, 7), kernel=(3,), stride=(2,), pad=(1,)),
    "max_full": _pooling((1, 2, 5, 4), kernel=(2, 3), stride=(2, 2), pooling_convention="full"),
    "max_of_one_step": _pooling((2, 2, 1), kernel=(2,), pad=(1,)),
    "mean_full": _pooling(
        (1, 2, 5, 4), kernel=(2, 3), stride=(2, 2), pad=(0, 1), pool_type="avg", pooling_convention="full"
    ),
    "mean_without_padding": _pooling((2, 2, 5), kernel=(3,), pad=(1,), pool_type="avg", count_include_pad=False),
    "sum": _pooling((2, 2, 5), kernel=(2,), pool_type="sum"),
    "global_mean": _pooling((2, 2, 3, 2), global_pool=True, pool_type="avg"),
    "foreach": (_loop, _loop_shapes(3)),
    "foreach_of_one_step": (_loop, _loop_shapes(1)),
    "foreach_without_states": (_loop_without_states, {"a": (3, 2, 2)}),
}


def graph(mx, symbol, shapes):
    """The outputs, and the gradients of the arguments in the order of their names."""
    names = symbol.list_arguments()
    inferred = zip(names, symbol.infer_shape(**shapes)[0], strict=True)
    arguments = {name: mx.nd.array(values(name, shape)) for name, shape in inferred}
    grads = {name: mx.nd.zeros(x.shape) for name, x in arguments.items()}
    exe = symbol.bind(mx.cpu(), arguments, grads)
    outputs = exe.forward(is_train=True)
    exe.backward([mx.nd.array(values(f"head{k}", y.shape)) for k, y in enumerate(outputs)])
    return [*outputs, *(grads[name] for name in sorted(names))]


def _with_states(layer, x, mx):
    first = [mx.nd.array(values(f"state{k}", s.shape)) for k, s in enumerate(layer.begin_state(3))]
    outputs, last = layer(x, first)
    return [outputs, *last]


def _unrolled(cell, x, mx):
    outputs, last = cell.unroll(3, x, merge_outputs=True, valid_length=mx.nd.array([3, 2, 1]))
    return [outputs, *last]


def _plain(block, x, mx):
    return [block(x)]


def _windows(gluon):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv1D(4, 2, padding=1, activation="tanh"), gluon.nn.AvgPool1D(ceil_mode=True))
    net.add(gluon.nn.MaxPool1D(2, 1, 1), gluon.nn.GlobalMaxPool1D())
    return net


BLOCKS = {
    "GRU": (lambda gluon: gluon.rnn.GRU(2, 2, "NTC", bidirectional=True), _with_states),
    "LSTM": (lambda gluon: gluon.rnn.LSTM(2), _with_states),
    "RNN": (lambda gluon: gluon.rnn.RNN(2), _plain),
    "GRUCell": (lambda gluon: gluon.rnn.GRUCell(2), _unrolled),
    "LSTMCell": (lambda gluon: gluon.rnn.LSTMCell(2), _unrolled),
    "RNNCell": (lambda gluon: gluon.rnn.RNNCell(2), _unrolled),
    "windows": (_windows, _plain),
}


def _filled(mx, net, call, x):
    """The parameters by the names under which they are saved."""
    net.initialize()
    call(net, x, mx)
    params = {name.removeprefix(net.prefix): param for name, param in net.collect_params().items()}
    params = {name.rpartition("_")[2] if name.startswith("conv") else name: param for name, param in params.items()}
    for name, param in params.items():
        param.set_data(mx.nd.array(values(name, param.shape)))
    return [params[name] for name in sorted(params)]


def block(mx, name):
    (make, call), x = BLOCKS[name], mx.nd.array(values("x", (3, 3, 4)))
    params = _filled(mx, net := make(mx.gluon), call, x)
    x.attach_grad()
    with mx.autograd.record():
        outputs = call(net, x, mx)
        loss = sum((y * mx.nd.array(values(f"head{k}", y.shape))).sum() for k, y in enumerate(outputs))
    loss.backward()
    return [*outputs, x.grad, *(param.grad() for param in params)]


def stopping(mx, mode):
    """MXNet takes lengths only on a GPU, so there each example runs alone. One of length 0 keeps its first states."""
    nd, settings = mx.nd, {"state_size": 2, "num_layers": 1, "bidirectional": True, "mode": mode, "state_outputs": True}
    size = 2 * {"gru": 3, "lstm": 4}[mode] * 2 * (4 + 2 + 2)
    shapes = {"x": (3, 3, 4), "weights": (size,), "state": (2, 3, 2)} | ({"cell": (2, 3, 2)} if mode == "lstm" else {})
    x, weights, *states = inputs = [nd.array(values(name, shape)) for name, shape in shapes.items()]
    for array in inputs:
        array.attach_grad()

    def alone(b, length):
        first, zeros = [s[:, b : b + 1] for s in states], [nd.zeros((1, 1, 4))] * (3 - length)
        if not length:
            return [nd.concat(*zeros, dim=0), *first]
        outputs, *last = nd.RNN(x[:length, b : b + 1], weights, *first, **settings)
        return [nd.concat(outputs, *zeros, dim=0), *last]

    with mx.autograd.record():
        if mx.__name__ == "mxnet":
            outputs = [nd.concat(*parts, dim=1) for parts in zip(*map(alone, range(3), LENGTHS), strict=True)]
        else:
            outputs = nd.RNN(*inputs, sequence_length=nd.array(LENGTHS), use_sequence_length=True, **settings)
        loss = sum((y * nd.array(values(f"head{k}", y.shape))).sum() for k, y in enumerate(outputs))
    loss.backward()
    return [*outputs, *(array.grad for array in inputs)]


def _exported(mx):
    """A block's export joins the weights of its layer inside the graph, and makes its own first states."""
    net, x = mx.gluon.nn.HybridSequential(), mx.nd.array(values("data", (3, 2, 4)))
    net.add(mx.gluon.rnn.LSTM(2, layout="NTC"), mx.gluon.rnn.GRU(2, bidirectional=True), _windows(mx.gluon))
    net.initialize()
    net.hybridize()
    net(x)
    with tempfile.TemporaryDirectory() as folder:
        net.export(f"{folder}/net")
        symbol = mx.sym.load(f"{folder}/net-symbol.json")
    return symbol, {"data": x.shape} | {name: param.shape for name, param in net.collect_params().items()}


if __name__ == "__main__":
    import mxnet

    graphs = {name: (make(mxnet.sym), shapes) for name, (make, shapes) in GRAPHS.items()} | {"export": _exported(mxnet)}
    lines = [
        {"name": name, "shapes": shapes, "json": json.loads(symbol.tojson()), "values": graph(mxnet, symbol, shapes)}
        for name, (symbol, shapes) in graphs.items()
    ]
    lines += [{"name": name, "values": block(mxnet, name)} for name in BLOCKS]
    lines += [{"name": f"stopping_{mode}", "values": stopping(mxnet, mode)} for mode in ("gru", "lstm")]
    with RECORD.open("w") as file:
        for line in lines:
            line["values"] = [x.asnumpy().astype(float).round(6).tolist() for x in line["values"]]
            print(json.dumps(line, separators=(",", ":")), file=file)
