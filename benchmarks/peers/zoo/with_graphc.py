"""graphc: a model as symbols, bound with its optimizer."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import graphc
from benchmarks.peers.timing import Training
from benchmarks.peers.zoo.data import Data
from benchmarks.peers.zoo.models import EPSILON, LEARNING_RATE, Model, causal_mask
from graphc import nd, sym


def standardize(a: Any) -> Any:
    centred = a - sym.mean(a, axis=-1, keepdims=True)
    return centred * sym.rsqrt(sym.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)


def logsumexp(a: Any) -> Any:
    top = sym.stop_gradient(sym.max(a, axis=-1, keepdims=True))
    return sym.sum(sym.log(sym.sum(sym.exp(a - top), axis=-1, keepdims=True)) + top, axis=-1)


x = SimpleNamespace(
    relu=sym.relu,
    tanh=sym.tanh,
    sigmoid=sym.sigmoid,
    softplus=lambda a: sym.Activation(a, act_type="softrelu"),
    softmax=sym.softmax,
    log_softmax=sym.log_softmax,
    logsumexp=logsumexp,
    standardize=standardize,
    pick=sym.pick,
    broadcast_like=sym.broadcast_like,
    spmm=sym.dot,
    sum=lambda a, axis, keepdims=False: sym.sum(a, axis=axis, keepdims=keepdims),
    concat=lambda parts, axis: sym.concat(*parts, dim=axis),
    reshape=lambda a, shape: sym.reshape(a, shape=shape),
    permute=lambda a, axes: sym.transpose(a, axes=axes),
    causal=causal_mask,
)


def symbol(m: Model) -> Any:
    """Each weight is the variable `p_NAME`."""
    p = {name: sym.Variable(f"p_{name}", shape=shape) for name, shape in (m.tables | m.dense).items()}
    e = {name: p[table][sym.Variable(name)] for name, (table, _) in m.lookups.items()}
    b = {name: sym.Variable(name) for name in m.inputs}
    if m.graph:
        b["graph"] = sym.Variable("graph", shape=(m.graph[0], m.graph[0]), stype="csr")
    return sym.make_loss(m.loss(x, e, {name: p[name] for name in m.dense}, b))


def binding(m: Model) -> dict[str, Any]:
    """The arguments of `simple_bind`: the optimizer, `grad_req` and the shapes. Like `symbol`, it makes no data."""
    optimizer = graphc.optimizer.AdaGrad(learning_rate=LEARNING_RATE, eps=EPSILON)
    return {"optimizer": optimizer, "grad_req": {f"p_{name}": "write" for name in m.tables | m.dense}, **m.shapes()}


def bind(data: Data) -> tuple[Any, list[dict[str, Any]]]:
    """An executor that holds the first weights, and the feeds for its `step`."""
    exe = symbol(data.model).simple_bind(fallback="error", **binding(data.model))
    for name, value in (data.tables | data.dense).items():
        exe.arg_dict[f"p_{name}"][:] = value
    if data.model.graph:
        exe.arg_dict["graph"][:] = nd.sparse.csr_matrix(data.graph)
    return exe, [{name: nd.array(a, dtype=a.dtype) for name, a in batch.items()} for batch in data.batches]


def prepare(data: Data) -> Training:
    exe, feeds = bind(data)
    return lambda feed: exe.step(**feed)[0].asnumpy(), feeds
