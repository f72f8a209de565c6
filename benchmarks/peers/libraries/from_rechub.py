"""The models of Torch-RecHub."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.peers.libraries.data import (
    FIELDS,
    HISTORY,
    ITEMS,
    NEGATIVES,
    NUMERIC,
    USERS,
    WIDTH,
    Batch,
    Built,
    Columns,
    Draw,
)
from benchmarks.peers.libraries.importing import load


def build(name: str, kind: str) -> Built:
    return {"ctr": _ctr, "multitask": _multitask, "tower": _history, "sequence": _history}[kind](name)


def _clicks(tasks: tuple[int, ...] = ()) -> tuple[list[Any], list[Any], Columns]:
    features = load("torch_rechub.basic.features")
    sparse = [features.SparseFeature(f"c{k}", count, WIDTH) for k, count in enumerate(FIELDS)]
    dense = [features.DenseFeature(f"d{k}") for k in range(NUMERIC)]

    def columns(draw: Draw) -> Batch:
        batch = {feature.name: draw.ids(feature.vocab_size) for feature in sparse}
        return batch | {feature.name: draw.floats() for feature in dense} | {"y": draw.labels(*tasks)}

    return sparse, dense, columns


def _bce(model: Any, batch: Batch) -> torch.Tensor:
    score = model(batch)
    score, extra = score if isinstance(score, tuple) else (score, 0)
    return F.binary_cross_entropy(score, batch["y"]) + extra


def _ctr(name: str) -> Built:
    sparse, dense, columns = _clicks()
    mlp = {"dims": [256, 128], "dropout": 0.2, "activation": "relu"}
    arguments: dict[str, tuple[Any, ...]] = {
        "WideDeep": (dense, sparse, mlp),
        "DeepFM": (dense + sparse, sparse, mlp),
        "DCN": (dense + sparse, 3, mlp),
        "DCNv2": (dense + sparse, 3, mlp),
        "EDCN": (sparse, 3, mlp),
        "AFM": (sparse, WIDTH),
        "AutoInt": (sparse, dense, 3, 2, 0.0, mlp),
        "FiBiNet": (sparse, mlp),
    }
    return getattr(load("torch_rechub.models.ranking"), name)(*arguments[name]), _bce, columns


def _multitask(name: str) -> Built:
    sparse, dense, columns = _clicks(tasks=(2,))
    tasks, expert, towers = ["classification"] * 2, {"dims": [128, 64]}, [{"dims": [32]}, {"dims": [32]}]
    arguments: dict[str, tuple[Any, ...]] = {
        "SharedBottom": (dense + sparse, tasks, expert, towers),
        "ESMM": (sparse[::2], sparse[1::2], expert, expert),
        "MMOE": (dense + sparse, tasks, 4, expert, towers),
        "PLE": (dense + sparse, tasks, 1, 2, 1, expert, towers),
        "AITM": (dense + sparse, 2, expert, towers),
    }

    def loss_fn(model: Any, batch: Batch) -> torch.Tensor:
        scores = model(batch)[:, -2:]  # ESMM's first column is not trained
        total: Any = sum(F.binary_cross_entropy(scores[:, k], batch["y"][:, k]) for k in range(2))
        return total if name == "ESMM" else total / 2

    return getattr(load("torch_rechub.models.multi_task"), name)(*arguments[name]), loss_fn, columns


def _history(name: str) -> Built:
    features = load("torch_rechub.basic.features")
    user, item = features.SparseFeature("user", USERS, WIDTH), features.SparseFeature("item", ITEMS, WIDTH)
    other = features.SparseFeature("other", ITEMS, WIDTH, shared_with="item")

    def items(key: str, pooling: str = "concat", shared_with: str | None = "item") -> Any:
        return features.SequenceFeature(key, ITEMS, WIDTH, pooling, shared_with, padding_idx=0)

    seq, pooled, own, negs = items("seq"), items("seq", "mean"), items("seq", shared_with=None), items("negs")
    mlp = {"dims": [256, 128, WIDTH]}
    arguments: dict[str, tuple[Any, ...]] = {
        "DIN": ([user], [seq], [item], {"dims": [256, 128]}, {"dims": [64, 32]}),
        "DIEN": ([user], [seq], [items("neg")], [item], {"dims": [256, 128]}),
        "BST": ([user], [seq], [item], {"dims": [256, 128]}, 4),
        "DSSM": ([user, pooled], [item], mlp, mlp),
        "FaceBookDSSM": ([user, pooled], [item], [other], mlp, mlp),
        "YoutubeDNN": ([user, pooled], [item], [negs], mlp),
        "MIND": ([user], [seq], [item], [negs], HISTORY),
        "ComirecSA": ([user], [seq], [item], [negs]),
        "NARM": (own, 50, 0.25, 0.5),
        "STAMP": (own, 0.05, 0.002),
        "SASRec": ([own, items("pos", shared_with="seq"), items("neg", shared_with="seq")], HISTORY),
    }
    package = load("torch_rechub.models." + ("ranking" if name in ("DIN", "DIEN", "BST") else "matching"))

    def loss_fn(model: Any, batch: Batch) -> torch.Tensor:
        if name in ("DIN", "DIEN", "BST", "DSSM"):
            return _bce(model, batch)
        if name in ("FaceBookDSSM", "SASRec"):
            positive, negative = model(batch)
            return -(positive - negative).sigmoid().log().mean()
        target = batch["item"] if name in ("NARM", "STAMP") else torch.zeros_like(batch["item"])
        return F.cross_entropy(model(batch), target)

    def columns(draw: Draw) -> Batch:
        history, _ = draw.history(ITEMS, HISTORY)
        return {
            "user": draw.ids(USERS), "item": draw.ids(ITEMS), "other": draw.uniform(ITEMS),
            "seq": history, "pos": draw.ids(ITEMS, HISTORY) * (history > 0),
            "neg": draw.uniform(ITEMS, HISTORY) * (history > 0),
            "negs": draw.uniform(ITEMS, NEGATIVES), "y": draw.labels(),
        }  # fmt: skip

    return getattr(package, name)(*arguments[name]), loss_fn, columns
