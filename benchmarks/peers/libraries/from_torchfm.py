"""The models of torchfm, which all predict clicks."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch.nn.functional as F

from benchmarks.peers.libraries.data import FIELDS, WIDTH, Built
from benchmarks.peers.libraries.importing import load

_MLP: dict[str, Any] = {"mlp_dims": (400, 400)}
_MODELS: dict[str, tuple[str, str, dict[str, Any]]] = {  # name: (module, class, arguments)
    "LR": ("lr", "LogisticRegressionModel", {}),
    "FM": ("fm", "FactorizationMachineModel", {}),
    "FFM": ("ffm", "FieldAwareFactorizationMachineModel", {"embed_dim": 4}),
    "FNN": ("fnn", "FactorizationSupportedNeuralNetworkModel", _MLP | {"dropout": 0.2}),
    "WideDeep": ("wd", "WideAndDeepModel", _MLP | {"dropout": 0.2}),
    "IPNN": ("pnn", "ProductNeuralNetworkModel", _MLP | {"dropout": 0.2, "method": "inner"}),
    "OPNN": ("pnn", "ProductNeuralNetworkModel", _MLP | {"dropout": 0.2, "method": "outer"}),
    "DCN": ("dcn", "DeepCrossNetworkModel", _MLP | {"dropout": 0.2, "num_layers": 3}),
    "NFM": ("nfm", "NeuralFactorizationMachineModel", {"mlp_dims": (64,), "dropouts": (0.2, 0.2)}),
    "DeepFM": ("dfm", "DeepFactorizationMachineModel", _MLP | {"dropout": 0.2}),
    "xDeepFM": ("xdfm", "ExtremeDeepFactorizationMachineModel", _MLP | {"dropout": 0.2, "cross_layer_sizes": (16, 16)}),
    "AFM": ("afm", "AttentionalFactorizationMachineModel", {"attn_size": 16, "dropouts": (0.2, 0.2)}),
    "AFN": ("afn", "AdaptiveFactorizationNetwork", _MLP | {"LNN_dim": 64, "dropouts": (0, 0, 0)}),
    "AutoInt": (
        "afi", "AutomaticFeatureInteractionModel",
        _MLP | {"atten_embed_dim": 64, "num_heads": 2, "num_layers": 3, "dropouts": (0, 0, 0)},
    ),
}  # fmt: skip


def build(name: str, kind: str) -> Built:
    module, cls, options = _MODELS[name]
    options = options if name == "LR" else {"embed_dim": WIDTH} | options
    model = getattr(load(f"torchfm.model.{module}"), cls)(np.array(FIELDS), **options)
    return (
        model,
        lambda model, batch: F.binary_cross_entropy(model(batch["x"]), batch["y"]),
        lambda draw: {"x": draw.fields(FIELDS), "y": draw.labels()},
    )
