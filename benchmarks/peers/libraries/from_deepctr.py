"""The models of DeepCTR-Torch."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.peers.libraries.data import (
    FIELDS,
    HISTORY,
    ITEMS,
    KINDS,
    NUMERIC,
    USERS,
    WIDTH,
    Batch,
    Built,
    Draw,
    category,
)
from benchmarks.peers.libraries.importing import load


def build(name: str, kind: str) -> Built:
    return _history(name) if kind == "sequence" else _clicks(name, tasks=2 if kind == "multitask" else 1)


def _loss(model: Any, batch: Batch) -> torch.Tensor:
    loss = F.binary_cross_entropy(model(batch["x"]), batch["y"], reduction="sum")
    return (loss + model.get_regularization_loss() + model.aux_loss).squeeze()


def _clicks(name: str, tasks: int) -> Built:
    inputs = load("deepctr_torch.inputs")
    numeric = 0 if name in ("AFM", "CCPM") else NUMERIC
    features = [inputs.SparseFeat(f"c{k}", count, WIDTH) for k, count in enumerate(FIELDS)]
    features += [inputs.DenseFeat(f"d{k}", 1) for k in range(numeric)]
    model = getattr(load("deepctr_torch.models"), name)(*[features] * (1 if tasks == 2 or name == "PNN" else 2))

    def columns(draw: Draw) -> Batch:  # the library takes one float matrix, ids included
        return {"x": torch.cat([draw.fields(FIELDS).float(), draw.floats(numeric)], 1), "y": draw.labels(tasks)}

    return model, _loss, columns


def _history(name: str) -> Built:
    inputs = load("deepctr_torch.inputs")
    counts = {"user": USERS, "item": ITEMS, "kind": KINDS}
    features = [inputs.SparseFeat(key, count, WIDTH) for key, count in counts.items()]
    for key in ("item", "kind"):
        feature = inputs.SparseFeat(f"hist_{key}", counts[key], WIDTH, embedding_name=key)
        features.append(inputs.VarLenSparseFeat(feature, HISTORY, length_name="length"))
    model = getattr(load("deepctr_torch.models"), name)(features, ["item", "kind"])

    def columns(draw: Draw) -> Batch:
        item, (history, length) = draw.ids(ITEMS), draw.history(ITEMS, HISTORY)
        named = {"user": draw.ids(USERS), "item": item, "kind": category(item), "length": length}
        named |= {"hist_item": history, "hist_kind": category(history)}
        return {"x": torch.column_stack([named[key] for key in model.feature_index]).float(), "y": draw.labels(1)}

    return model, _loss, columns
