"""Ten models that people train today, each written once for every system.

A loss takes `x`, the few functions in which the systems differ; `e`, the looked-up rows; `p`, the dense parameters;
and `b`, the other inputs. It returns one loss for each example, and AdaGrad minimises their sum.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

LEARNING_RATE, EPSILON = 0.01, 1e-2
Shape = tuple[int, ...]
Named = dict[str, Any]
Loss = Callable[[Any, Named, Named, Named], Any]


@dataclass(frozen=True)
class Model:
    loss: Loss
    batch: int
    tables: dict[str, tuple[int, int]] = field(default_factory=dict)  # rows and width
    lookups: dict[str, tuple[str, Shape]] = field(default_factory=dict)  # a table, and the shape of one example's ids
    dense: dict[str, Shape] = field(default_factory=dict)
    inputs: dict[str, tuple[str, Shape]] = field(default_factory=dict)  # a kind in data.py, and one example's shape
    graph: tuple[int, int] | None = None  # the nodes and edges of a constant csr matrix, b["graph"]

    def shapes(self) -> dict[str, Shape]:
        """Of the arrays of a batch. An input of the kind "class" is one id, and its shape counts the classes."""
        described = self.lookups | {
            name: (kind, () if kind == "class" else shape) for name, (kind, shape) in self.inputs.items()
        }
        return {name: (self.batch, *shape) for name, (_, shape) in described.items()}

    def readers(self, table: str) -> list[str]:
        return [name for name, (source, _) in self.lookups.items() if source == table]


MODELS: dict[str, Model] = {}


def model(**parts: Any) -> Callable[[Loss], Model]:
    return lambda loss: MODELS.setdefault(loss.__name__, Model(loss, **parts))


def causal_mask(length: int) -> np.ndarray:
    return np.triu(np.full((length, length), -1e9, np.float32), 1)


def layers(name: str, *widths: int) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for k, (inner, outer) in enumerate(pairwise(widths)):
        shapes[f"{name}{k}_w"], shapes[f"{name}{k}_b"] = (inner, outer), (outer,)
    return shapes


def mlp(x: Any, p: Named, name: str, h: Any, last: Callable[[Any], Any] = lambda h: h) -> Any:
    depth = sum(key.startswith(name) and key.endswith("_w") for key in p)
    for k in range(depth):
        h = (x.relu if k + 1 < depth else last)(h @ p[f"{name}{k}_w"] + p[f"{name}{k}_b"])
    return h


def log_loss(x: Any, score: Any, label: Any) -> Any:
    return x.sum(x.softplus(score) - label * score, 1)


def attention(x: Any, q: Any, k: Any, v: Any, heads: int, length: int, width: int, bias: Any = 0) -> Any:
    q, k, v = (x.permute(x.reshape(a, (-1, length, heads, width // heads)), (0, 2, 1, 3)) for a in (q, k, v))
    weights = x.softmax(q @ x.permute(k, (0, 1, 3, 2)) * (width // heads) ** -0.5 + bias)
    return x.reshape(x.permute(weights @ v, (0, 2, 1, 3)), (-1, length, width))


CLICK = dict(label=("binary", (1,)))
CRITEO = dict(
    tables=dict(t=(2_600_000, 16)), lookups=dict(fields=("t", (26,))), inputs=dict(numbers=("normal", (13,)), **CLICK)
)


@model(batch=1024, **CRITEO, dense=layers("bottom", 13, 64, 16) | layers("top", 16 + 27 * 27, 128, 64, 1))
def dlrm(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Naumov et al. 2019: every pair of fields interacts by a dot product."""
    bottom = mlp(x, p, "bottom", b["numbers"], x.relu)
    fields = x.concat([bottom[:, None], e["fields"]], 1)
    pairs = x.reshape(fields @ x.permute(fields, (0, 2, 1)), (-1, 27 * 27))
    return log_loss(x, mlp(x, p, "top", x.concat([bottom, pairs], 1)), b["label"])


@model(
    batch=1024,
    **CRITEO,
    dense=layers("top", 429, 128, 1)
    | {f"cross{k}_{part}": shape for k in range(3) for part, shape in dict(u=(429, 32), v=(32, 429), b=(429,)).items()},
)
def dcn(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Wang et al. 2021: three low-rank cross layers."""
    h = first = x.concat([x.reshape(e["fields"], (-1, 416)), b["numbers"]], 1)
    for k in range(3):
        h = first * (h @ p[f"cross{k}_u"] @ p[f"cross{k}_v"] + p[f"cross{k}_b"]) + h
    return log_loss(x, mlp(x, p, "top", h), b["label"])


@model(
    batch=512,
    tables=dict(t=(1_000_000, 32)),
    lookups=dict(history=("t", (50,)), target=("t", ())),
    dense=layers("unit", 128, 36, 1) | layers("top", 64, 80, 1),
    inputs=dict(seen=("prefix", (50,)), **CLICK),
)
def din(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Zhou et al. 2018: the target attends to a padded history."""
    history = e["history"]
    target = x.broadcast_like(e["target"][:, None], history)
    scores = mlp(x, p, "unit", x.concat([history, target, history - target, history * target], 2))
    weights = x.softmax(x.reshape(scores, (-1, 50)) + (b["seen"] - 1) * 1e9)
    interest = x.sum(history * weights[:, :, None], 1)
    return log_loss(x, mlp(x, p, "top", x.concat([interest, e["target"]], 1)), b["label"])


@model(
    batch=128,
    tables=dict(t=(1_000_000, 64)),
    lookups={name: ("t", (50,)) for name in ("items", "next", "other")},
    dense=dict(position=(50, 64), q=(64, 64), k=(64, 64), v=(64, 64)) | layers("feed", 64, 64, 64),
    inputs=dict(seen=("prefix", (50,))),
)
def sasrec(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Kang and McAuley 2018: one block of causal self-attention, with two heads."""
    h = e["items"] + p["position"]
    n = x.standardize(h)
    h = h + attention(x, n @ p["q"], n @ p["k"], n @ p["v"], 2, 50, 64, x.causal(50))
    h = h + mlp(x, p, "feed", x.standardize(h))
    return x.sum((x.softplus(-x.sum(h * e["next"], 2)) + x.softplus(x.sum(h * e["other"], 2))) * b["seen"], 1)


@model(
    batch=1024,
    tables=dict(u=(1_000_000, 32), i=(1_000_000, 32)),
    lookups=dict(user=("u", (4,)), item=("i", (4,))),
    dense=layers("left", 128, 128, 64) | layers("right", 128, 128, 64),
)
def two_tower(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Yi et al. 2019: a softmax over the other items of the batch."""
    user, item = (
        mlp(x, p, tower, x.reshape(e[side], (-1, 128))) for tower, side in (("left", "user"), ("right", "item"))
    )
    user, item = (a * (x.sum(a * a, 1, True) + 1e-6) ** -0.5 for a in (user, item))
    scores = user @ x.permute(item, (1, 0)) * 10
    return x.logsumexp(scores) - x.sum(user * item, 1) * 10


@model(batch=1024, tables=dict(t=(200_000, 22 * 4)), lookups=dict(fields=("t", (22,))), inputs=CLICK)
def ffm(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Juan et al. 2016: each feature has a vector for every other field."""
    v = x.reshape(e["fields"], (-1, 22, 22, 4))
    return log_loss(x, x.sum(x.reshape(v * x.permute(v, (0, 2, 1, 3)), (-1, 22 * 22 * 4)), 1, True) * 0.5, b["label"])


@model(
    batch=4096,
    tables=dict(w=(300_000, 100), c=(300_000, 100)),
    lookups=dict(word=("w", ()), near=("c", ()), noise=("c", (5,))),
)
def skipgram(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Mikolov et al. 2013: five negative samples."""
    noise = x.sum(e["word"][:, None] * e["noise"], 2)
    return x.softplus(-x.sum(e["word"] * e["near"], 1)) + x.sum(x.softplus(noise), 1)


@model(
    batch=256,
    tables=dict(t=(2_000_000, 50)),
    lookups=dict(grams=("t", (100,))),
    dense=layers("top", 50, 1000),
    inputs=dict(label=("class", (1000,))),
)
def fasttext(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Joulin et al. 2016: the mean of a text's n-grams, and a softmax over 1,000 classes."""
    return -x.pick(x.log_softmax(mlp(x, p, "top", x.sum(e["grams"], 1) / 100)), b["label"])


@model(
    batch=2048,
    graph=(30_000, 600_000),
    dense=dict(nodes=(30_000, 64)),
    inputs={name: ("class", (30_000,)) for name in ("user", "liked", "other")},
)
def lightgcn(x: Any, e: Named, p: Named, b: Named) -> Any:
    """He et al. 2020: two rounds of averaging over the whole graph, and a pairwise loss."""
    once = x.spmm(b["graph"], p["nodes"])
    nodes = (p["nodes"] + once + x.spmm(b["graph"], once)) / 3
    return x.softplus(x.sum(nodes[b["user"]] * (nodes[b["other"]] - nodes[b["liked"]]), 1))


@model(
    batch=256,
    tables={f"t{k}": (50_000, 8) for k in range(20)},
    lookups={f"f{k}": (f"t{k}", ()) for k in range(20)},
    inputs=dict(label=("binary", (2,))),
    dense={n: s for k in range(4) for n, s in layers(f"expert{k}_", 160, 64, 32).items()}
    | layers("tower0_", 32, 16, 1)
    | layers("tower1_", 32, 16, 1)
    | dict(gate0=(160, 4), gate1=(160, 4)),
)
def mmoe(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Ma et al. 2018: twenty tables, four experts and two tasks."""
    h = x.concat([e[f"f{k}"] for k in range(20)], 1)
    experts = x.concat([mlp(x, p, f"expert{k}_", h, x.relu)[:, None] for k in range(4)], 1)
    scores = [mlp(x, p, f"tower{k}_", x.sum(experts * x.softmax(h @ p[f"gate{k}"])[:, :, None], 1)) for k in range(2)]
    return log_loss(x, x.concat(scores, 1), b["label"])
