"""The two suites: their models, and the systems that train them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from benchmarks.peers.lookups import data as lookups_data
from benchmarks.peers.zoo import data as zoo_data
from benchmarks.peers.zoo.models import MODELS
from benchmarks.workloads import WORKLOADS


@dataclass(frozen=True)
class System:
    label: str
    prepare: str  # module:function, in the suite's package
    environment: str | None = None  # None for graphc
    covers: Callable[[Any], bool] = lambda model: True
    peer: bool = False
    reference: bool = False  # graphc's outputs must agree with this system's
    tries_one_thread: bool = False  # its time is the better of one thread and all


@dataclass(frozen=True)
class Suite:
    models: Mapping[str, Any]
    data: ModuleType  # with make, sample and agree
    systems: Mapping[str, System]


def _lookups(label: str, prepare: str, environment: str | None = None, **options: Any) -> System:
    return System(label, prepare, environment, tries_one_thread=True, **options)


SUITES = {
    # PyTorch and FBGEMM are no reference here, since they add AdaGrad's epsilon outside the root.
    "lookups": Suite(WORKLOADS, lookups_data, {
        "mxnet": _lookups("MXNet", "with_symbols:prepare_mxnet", "mxnet", peer=True),
        "torch": _lookups(
            "PyTorch", "with_torch:prepare", "modern", peer=True, covers=lambda w: w.optimizer != "groupadagrad"
        ),
        "fbgemm": _lookups(
            "FBGEMM", "with_fbgemm:prepare", "modern", peer=True, covers=lambda w: w.model in ("bag", "deep")
        ),
        "jax": System("JAX", "with_jax:prepare", "modern", peer=True, reference=True),
        "by_hand": _lookups("by hand", "by_hand:prepare", "modern", covers=lambda w: w.model != "deep"),
        "graphc_unfused": _lookups("graphc, three calls", "with_symbols:prepare_unfused"),
        "graphc": _lookups("graphc", "with_symbols:prepare"),
    }),
    "zoo": Suite(MODELS, zoo_data, {
        "torch": System("PyTorch", "with_torch:prepare", "modern", peer=True, reference=True),
        "compile": System("torch.compile", "with_torch:prepare_compiled", "modern", peer=True, reference=True),
        "jax": System("JAX", "with_jax:prepare", "modern", peer=True, reference=True),
        "graphc": System("graphc", "with_graphc:prepare"),
    }),
}  # fmt: skip
