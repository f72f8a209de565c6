"""Layers, losses and training loops, written for either library.

`python peer_cases.py`, where MXNet 1.9.1 is installed, writes `mxnet_values.json` and `mxnet_block.params`.
"""

import json
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
LAYERS = {
    "dense": lambda nn: nn.Dense(2, activation="tanh"),
    "batch_norm": lambda nn: nn.BatchNorm(momentum=0.8),
    "layer_norm": lambda nn: nn.LayerNorm(),
    "leaky": lambda nn: nn.LeakyReLU(0.2),
    "prelu": lambda nn: nn.PReLU(),
    "elu": lambda nn: nn.ELU(0.7),
    "selu": lambda nn: nn.SELU(),
    "gelu": lambda nn: nn.GELU(),
    "swish": lambda nn: nn.Swish(1.5),
}
LOSSES = {
    "l1": (lambda loss: loss.L1Loss(weight=3), "real"),
    "l2": (lambda loss: loss.L2Loss(), "real"),
    "huber": (lambda loss: loss.HuberLoss(rho=0.6), "real"),
    "hinge": (lambda loss: loss.HingeLoss(margin=0.5), "signed"),
    "squared_hinge": (lambda loss: loss.SquaredHingeLoss(), "signed"),
    "logistic": (lambda loss: loss.LogisticLoss(), "signed"),
    "sigmoid": (lambda loss: loss.SigmoidBCELoss(), "binary"),
    "positive_weight": (lambda loss: loss.SigmoidBCELoss(), "binary"),
    "from_sigmoid": (lambda loss: loss.SigmoidBCELoss(from_sigmoid=True), "binary"),
    "softmax": (lambda loss: loss.SoftmaxCELoss(), "class"),
    "softmax_of_distribution": (lambda loss: loss.SoftmaxCELoss(sparse_label=False), "binary"),
}
TRAINERS = {
    "sgd": ("sgd", {"learning_rate": 0.3, "momentum": 0.9, "wd": 0.05}, True),
    "dense_sgd": ("sgd", {"learning_rate": 0.3, "momentum": 0.9, "wd": 0.05}, False),
    "adam": ("adam", {"learning_rate": 0.05, "wd": 0.01, "clip_gradient": 0.2}, True),
    "adagrad": ("adagrad", {"learning_rate": 0.1}, True),
}


def _filled(mx, block, x, rng):
    block.initialize()
    block(x)
    params = list(block.collect_params().values())
    for param in params:
        param.set_data(mx.nd.array(rng.uniform(0.2, 1, param.shape)))
    return params


def layer(mx, name):
    rng, block = np.random.RandomState(1), LAYERS[name](mx.gluon.nn)
    x, head = (mx.nd.array(rng.randn(4, n)) for n in (3, 2 if name == "dense" else 3))
    params = _filled(mx, block, x, rng)
    x.attach_grad()
    with mx.autograd.record():
        y = block(x)
    y.backward(head)
    return [y, x.grad, *(p.data() if p.grad_req == "null" else p.grad() for p in params), block(x)]


def loss(mx, name):
    rng, (make, kind) = np.random.RandomState(2), LOSSES[name]
    pred, bits = mx.nd.array(rng.rand(4, 3) if name == "from_sigmoid" else rng.randn(4, 3)), rng.rand(4, 3) > 0.5
    label = {"real": rng.randn(4, 3), "signed": bits * 2.0 - 1, "binary": bits * 1.0, "class": [2, 0, 1, 2]}[kind]
    weights = [mx.nd.array(rng.rand(4, 1)), *([mx.nd.array([[2, 3, 0.5]])] if name == "positive_weight" else [])]
    pred.attach_grad()
    with mx.autograd.record():
        value = make(mx.gluon.loss)(pred, mx.nd.array(label), *weights)
    value.backward()
    return [value, pred.grad]


def model(mx, sparse=True):
    nn = mx.gluon.nn
    net = nn.HybridSequential()
    net.add(nn.Embedding(8, 2, sparse_grad=sparse), nn.Dense(3, activation="tanh"), nn.Dense(1))
    return net


def trainer(mx, name, read_gradients=False):
    rng, (optimizer, options, sparse) = np.random.RandomState(3), TRAINERS[name]
    net, losses = model(mx, sparse), []
    params = _filled(mx, net, mx.nd.zeros((1, 2)), rng)
    params[1].lr_mult, params[2].wd_mult = 0.5, 0.0
    stepper = mx.gluon.Trainer(net.collect_params(), optimizer, dict(options))
    for size in (3, 3, 2, 3):
        with mx.autograd.record():
            value = mx.gluon.loss.L2Loss()(net(mx.nd.array(rng.randint(0, 8, (size, 2)))), mx.nd.array(rng.randn(size)))
        value.backward()
        if read_gradients:
            params[0].grad().asnumpy()
        stepper.step(size)
        losses.append(value)
    return [*losses, *(p.data() for p in params), params[0].grad()]


CASES = [(run, name) for run, names in ((layer, LAYERS), (loss, LOSSES), (trainer, TRAINERS)) for name in names]

if __name__ == "__main__":
    import mxnet

    found = {name: run(mxnet, name) for run, name in CASES}
    net, ids = model(mxnet), mxnet.nd.array([[1, 7], [3, 3]])
    _filled(mxnet, net, ids, np.random.RandomState(4))
    net.save_parameters(str(HERE / "mxnet_block.params"))
    found["saved"] = [net(ids)]
    values = {name: [x.asnumpy().astype(float).round(7).tolist() for x in xs] for name, xs in found.items()}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(xs)}" for name, xs in values.items())
    (HERE / "mxnet_values.json").write_text(f"{{\n{lines}\n}}\n")
