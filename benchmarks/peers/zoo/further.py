"""Five models that no schedule was tuned on. Pass this file to `--more-models`."""

from __future__ import annotations

from typing import Any

from benchmarks.peers.zoo.models import CLICK, Named, attention, layers, log_loss, mlp, model


@model(
    batch=2048,
    tables=dict(v=(1_000_000, 10), w=(1_000_000, 1)),
    lookups=dict(vectors=("v", (39,)), weights=("w", (39,))),
    dense=layers("top", 390, 100, 50, 1),
    inputs=CLICK,
)
def deepfm(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Guo et al. 2017: a factorization machine beside an MLP."""
    v = e["vectors"]
    pairs = x.sum(x.sum(v, 1) * x.sum(v, 1) - x.sum(v * v, 1), 1, True) * 0.5
    return log_loss(x, x.sum(e["weights"], 1) + pairs + mlp(x, p, "top", x.reshape(v, (-1, 390))), b["label"])


@model(
    batch=512,
    tables=dict(t=(1_000_000, 16)),
    lookups=dict(fields=("t", (24,))),
    dense={f"{part}{k}": (16, 16) for k in range(2) for part in "qkvr"} | layers("top", 24 * 16, 1),
    inputs=CLICK,
)
def autoint(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Song et al. 2019: two layers of self-attention between the fields."""
    h = e["fields"]
    for k in range(2):
        h = x.relu(attention(x, h @ p[f"q{k}"], h @ p[f"k{k}"], h @ p[f"v{k}"], 2, 24, 16) + h @ p[f"r{k}"])
    return log_loss(x, mlp(x, p, "top", x.reshape(h, (-1, 24 * 16))), b["label"])


@model(
    batch=2048,
    tables=dict(u=(500_000, 48), i=(200_000, 48)),
    lookups=dict(user=("u", ()), item=("i", ())),
    dense=layers("deep", 64, 64, 32, 16) | layers("top", 32, 1),
    inputs=CLICK,
)
def neumf(x: Any, e: Named, p: Named, b: Named) -> Any:
    """He et al. 2017: a part of each vector is multiplied, and the rest goes through an MLP."""
    user, item = e["user"], e["item"]
    deep = mlp(x, p, "deep", x.concat([user[:, 16:], item[:, 16:]], 1), x.relu)
    return log_loss(x, mlp(x, p, "top", x.concat([user[:, :16] * item[:, :16], deep], 1)), b["label"])


@model(
    batch=1024,
    tables=dict(t=(1_000_000, 12)),
    lookups=dict(fields=("t", (20,))),
    dense=layers("mask", 240, 60, 240) | layers("top", 240, 96, 1),
    inputs=CLICK,
)
def masknet(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Wang et al. 2021: the example gates its own normalised fields."""
    gate = mlp(x, p, "mask", x.reshape(e["fields"], (-1, 240)), x.sigmoid)
    return log_loss(x, mlp(x, p, "top", gate * x.reshape(x.standardize(e["fields"]), (-1, 240))), b["label"])


@model(
    batch=1024,
    tables=dict(entity=(500_000, 128), relation=(1_000, 128)),
    lookups=dict(head=("entity", ()), link=("relation", ()), tail=("entity", ()), noise=("entity", (8,))),
)
def transe(x: Any, e: Named, p: Named, b: Named) -> Any:
    """Bordes et al. 2013: a relation moves its head to its tail, against eight wrong tails."""
    moved = e["head"] + e["link"]
    near, far = moved - e["tail"], moved[:, None] - e["noise"]
    return x.sum(x.softplus(1 + x.sum(near * near, 1, True) - x.sum(far * far, 2)), 1)
