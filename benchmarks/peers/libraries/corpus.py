"""The list of the models, which needs neither PyTorch nor the libraries. `from_LIBRARY.py` builds each.

The loss and the optimizer are those of the library's own trainer, and Adam where it leaves the choice to its user.
The sizes of layers are the library's defaults where it has any.
"""

from __future__ import annotations

from dataclasses import dataclass

LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class Model:
    library: str
    name: str
    kind: str
    batch: int
    weight_decay: float


_WEIGHT_DECAY = {"torchfm": 1e-6, "rechub": 1e-5, "deepctr": 0.0, "recbole": 0.0}
_BATCH = {"ctr": 1024, "multitask": 1024, "pairs": 1024, "graph": 1024, "kg": 1024, "tower": 256, "sequence": 256}
_NAMES = {
    ("torchfm", "ctr"): "LR FM FFM FNN WideDeep IPNN OPNN DCN NFM DeepFM xDeepFM AFM AFN AutoInt",
    ("rechub", "ctr"): "WideDeep DeepFM DCN DCNv2 EDCN AFM AutoInt FiBiNet",
    ("rechub", "multitask"): "SharedBottom ESMM MMOE PLE AITM",
    ("rechub", "tower"): "DSSM FaceBookDSSM YoutubeDNN",
    ("rechub", "sequence"): "DIN DIEN BST MIND ComirecSA NARM STAMP SASRec",
    ("deepctr", "ctr"): "WDL DeepFM xDeepFM NFM AFM DCN DCNMix AutoInt PNN FiBiNET IFM DIFM AFN CCPM",
    ("deepctr", "multitask"): "SharedBottom ESMM MMOE PLE",
    ("deepctr", "sequence"): "DIN DIEN",
    ("recbole", "ctr"): "FM DeepFM WideDeep DCNV2 xDeepFM AutoInt FwFM EulerNet",
    ("recbole", "sequence"): "DIN DIEN GRU4Rec SASRec Caser NARM STAMP NextItNet SRGNN FPMC HGN TransRec CORE",
    ("recbole", "pairs"): "BPR NeuMF",
    ("recbole", "graph"): "LightGCN NGCF",
    ("recbole", "kg"): "CKE CFKG",
}
MODELS = {
    f"{library}.{name}": Model(library, name, kind, _BATCH[kind], _WEIGHT_DECAY[library])
    for (library, kind), names in _NAMES.items()
    for name in names.split()
}

# graphc is tuned on the main models. The others show whether its speed carries over.
_MAIN = {
    "torchfm": "FM IPNN DeepFM xDeepFM AFM AutoInt",
    "rechub": "DeepFM DCNv2 MMOE YoutubeDNN DIN BST MIND SASRec",
    "deepctr": "DeepFM PLE DIN DIEN",
    "recbole": "DCNV2 GRU4Rec SASRec BPR NeuMF LightGCN",
}
_main = [f"{library}.{name}" for library, names in _MAIN.items() for name in names.split()]
PARTS = {"main": _main, "others": [name for name in MODELS if name not in _main], "all": list(MODELS)}
