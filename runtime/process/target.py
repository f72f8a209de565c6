"""The CPU that code is scheduled and generated for."""

from __future__ import annotations

import contextlib
import functools
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from graphc.runtime.errors import InvalidValueError
from graphc.runtime.process import settings
from graphc.runtime.process.forking import new_lock

# What each level of x86-64 adds to the one before.
_X86_LEVELS = {
    "x86-64": (),
    "x86-64-v2": ("cx16", "popcnt", "sahf", "sse4.2", "ssse3"),
    "x86-64-v3": ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"),
    "x86-64-v4": ("avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"),
}
llvm_lock = new_lock()  # around every call of llvmlite, whose own lock a forked child could inherit held


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str = ""

    @property
    def vector_bytes(self) -> int:
        if "+avx512f" in self.features or self.cpu == "x86-64-v4":
            return 64
        return 32 if "+avx2" in self.features or self.cpu == "x86-64-v3" else 16

    @property
    def registers(self) -> int:
        """How many vectors the CPU can hold."""
        return 32 if self.vector_bytes == 64 or not self.triple.startswith("x86_64") else 16

    def lanes(self, dtype: str) -> int:
        """Narrow integers are taken no more at a time than float32, with which they mostly mix."""
        return self.vector_bytes // (8 if dtype in ("float64", "int64", "uint64", "index") else 4)


class Caches(NamedTuple):
    """The bytes of one core's first two levels of data cache."""

    first: int = 32 << 10
    second: int = 512 << 10


class Hardware(NamedTuple):
    """All that the passes know of the machine."""

    cpu: Target
    caches: Caches


@functools.cache
def caches() -> Caches:
    sizes = list(Caches())
    for level, index in enumerate(("index0", "index2")):
        with contextlib.suppress(OSError, ValueError):
            text = Path("/sys/devices/system/cpu/cpu0/cache", index, "size").read_text()
            sizes[level] = min(max(int(text.strip().removesuffix("K")) << 10, sizes[level] // 2), 4 * sizes[level])
    return Caches(*sizes)


@functools.cache
def host() -> Target:
    with llvm_lock:
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:
            features = ""
        own = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    cpu = settings.cpu()
    if cpu is None:
        return own
    if cpu not in (names := older_cpus(own)):
        raise InvalidValueError(f"GRAPHC_CPU is {cpu!r}; this machine runs code for {', '.join(names)}")
    return Target(own.triple, cpu)


def older_cpus(target: Target) -> list[str]:
    """The CPUs whose code runs on the target. LLVM aborts on an unknown name, and a CPU on unknown instructions."""
    if not target.triple.startswith("x86_64"):
        return ["generic"]
    has = set(target.features.split(","))
    return list(itertools.takewhile(lambda name: has.issuperset(f"+{f}" for f in _X86_LEVELS[name]), _X86_LEVELS))
