"""The models of RecBole."""

from __future__ import annotations

import pathlib
import re
import types
from typing import Any

import numpy as np
import scipy.sparse
import torch

from benchmarks.peers.libraries.data import (
    FIELDS,
    HISTORY,
    ITEMS,
    KINDS,
    USERS,
    WIDTH,
    Batch,
    Built,
    Draw,
    Loss,
    category,
    interactions,
)
from benchmarks.peers.libraries.importing import load


def build(name: str, kind: str) -> Built:
    return _ctr(name) if kind == "ctr" else _items(name, kind)


class _Settings(dict):
    """Has None for a setting that is missing, as RecBole's `Config` has."""

    __getitem__ = __getattr__ = dict.get


def _model(name: str, counts: dict[str, int], **overrides: Any) -> tuple[torch.nn.Module, Loss]:
    """The model with its shipped settings. `Config` needs NumPy 1 and `Dataset` files, so both are faked."""
    utils, yaml = load("recbole.utils"), load("yaml")
    interaction = load("recbole.data.interaction").Interaction
    if not hasattr(scipy.sparse.dok_matrix, "_update"):  # the graph models call this, which SciPy has removed
        scipy.sparse.dok_matrix._update = lambda self, entries: self._dict.update(entries)
    config = _Settings()
    for file in ("overall", "dataset/sample", f"model/{name}"):
        text = (pathlib.Path(str(utils.__file__)).parents[1] / f"properties/{file}.yaml").read_text()
        config.update(yaml.safe_load(re.sub(r"(?<![\w.])(\d+e-\d+)", r"!!float \1", text)))
    config.update(device=torch.device("cpu"), numerical_features=[], **overrides)
    items = torch.arange(ITEMS)

    def inter_matrix(form: str = "coo") -> Any:
        pairs = interactions().numpy()
        return scipy.sparse.coo_matrix((np.ones(pairs.shape[1]), pairs), (USERS, ITEMS)).asformat(form)

    dataset = types.SimpleNamespace(
        config=config, num=counts.get, user_num=USERS, item_num=ITEMS, inter_matrix=inter_matrix,
        fields=lambda source: list(counts), field2type=dict.fromkeys(counts, utils.FeatureType.TOKEN),
        field2seqlen={"item_id_list": HISTORY},
        get_user_feature=lambda: interaction({"user_id": torch.arange(USERS)}),
        get_item_feature=lambda: interaction({"item_id": items, "kind": category(items)}),
    )  # fmt: skip

    def loss_fn(model: Any, batch: Batch) -> torch.Tensor:
        loss = model.calculate_loss(batch)
        total: Any = sum(loss) if isinstance(loss, tuple) else loss
        return total.squeeze()

    cls = utils.get_model(name)
    torch.autograd.set_detect_anomaly(False)  # importing the sequential models turns it on, and slows every later step
    return cls(config, dataset), loss_fn


def _ctr(name: str) -> Built:
    counts = {f"c{k}": count for k, count in enumerate(FIELDS)}
    model, loss_fn = _model(name, counts, embedding_size=WIDTH)
    return model, loss_fn, lambda draw: {key: draw.ids(n) for key, n in counts.items()} | {"label": draw.labels()}


def _items(name: str, kind: str) -> Built:
    counts = {"user_id": USERS, "item_id": ITEMS, "kind": KINDS}
    counts |= {"entity_id": ITEMS, "relation_id": KINDS}

    def columns(draw: Draw) -> Batch:
        batch = {"user_id": draw.ids(USERS), "item_id": draw.ids(ITEMS)}
        batch |= {"neg_item_id": draw.uniform(ITEMS), "label": draw.labels()}
        if kind == "sequence":
            history, length = draw.history(ITEMS, HISTORY)
            batch |= {"item_id_list": history, "item_length": length}
            batch["neg_item_id_list"] = draw.uniform(ITEMS, HISTORY) * (history > 0)
        if kind == "kg":
            batch |= {"head_id": draw.ids(ITEMS), "relation_id": draw.ids(KINDS)}
            batch |= {"tail_id": draw.ids(ITEMS), "neg_tail_id": draw.uniform(ITEMS)}
        return batch

    return *_model(name, counts, MAX_ITEM_LIST_LENGTH=HISTORY), columns
