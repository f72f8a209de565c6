"""The three suites: their models, and the systems that train them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from benchmarks.peers.libraries import corpus
from benchmarks.peers.lookups import data as lookups_data
from benchmarks.peers.zoo import data as zoo_data
from benchmarks.peers.zoo.models import MODELS
from benchmarks.workloads import WORKLOADS


@dataclass(frozen=True)
class System:
    label: str
    prepare: str  # module:function, in the suite's package
    environment: str | None = None  # None for this interpreter, which has graphc
    covers: Callable[[Any], bool] = lambda model: True
    peer: bool = False
    reference: bool = False  # graphc's outputs must agree with this system's
    tries_one_thread: bool = False  # its time is the better of one thread and all
    variables: Mapping[str, str] = field(default_factory=dict)  # for its process

    @property
    def ours(self) -> bool:
        return self.environment is None and not self.peer


@dataclass(frozen=True)
class Suite:
    models: Mapping[str, Any]
    data: ModuleType | None  # with make, sample and agree; None where the models bring their own batches
    systems: Mapping[str, System]


def _lookups(label: str, prepare: str, environment: str | None = None, **options: Any) -> System:
    return System(label, prepare, environment, tries_one_thread=True, **options)


_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}  # spares PyTorch its page faults

SUITES = {
    # There is no reference here, since each system draws its own dropout.
    "libraries": Suite(corpus.MODELS, None, {
        "shipped": System("PyTorch as shipped", "steps:shipped", peer=True),
        "tuned": System("PyTorch tuned", "steps:tuned", peer=True, variables=_KEEP_MEMORY),
        "compile": System("torch.compile", "steps:compiled", peer=True, variables=_KEEP_MEMORY),
        "graphc": System("graphc", "steps:with_graphc"),
    }),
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
