"""From LLVM IR to the address of machine code, through the cache."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import hashlib
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from graphc._version import __version__
from graphc.runtime.errors import InvalidValueError
from graphc.runtime.jit import cache
from graphc.runtime.process import counters, settings
from graphc.runtime.process.forking import new_lock

ENTRY = "graphc_entry"  # the one function that a module exports

_C_LIBRARY = ctypes.CDLL(
    ctypes.util.find_library("m") if not hasattr(ctypes.CDLL(None), "tgamma") else None, os.RTLD_GLOBAL
)
# What each level of x86-64 adds to the one before.
_X86_LEVELS = {
    "x86-64": (),
    "x86-64-v2": ("cx16", "popcnt", "sahf", "sse4.2", "ssse3"),
    "x86-64-v3": ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"),
    "x86-64-v4": ("avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"),
}
_addresses: dict[str, int] = {}
_lock = new_lock()  # around every call of llvmlite, whose own lock a forked child could inherit held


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


@functools.cache
def host() -> Target:
    with _lock:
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


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=2, jit=True)


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # the pool's threads run its code until the process ends
    return engine


def _optimized(source: str, target: Target) -> Any:
    machine = _machine(target)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and not value.name.startswith((ENTRY, "llvm.")):
            value.linkage = "internal"
    module.verify()
    # The source is vectorised already, and LLVM's own vectorisers and unroller would only add compile time.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def assembly(source: str, target: Target) -> str:
    with _lock:
        return str(_machine(target).emit_assembly(_optimized(source, target)))


def cache_key(identity: str, target: Target) -> str:
    versions = (__version__, llvmlite.__version__, llvm.llvm_version_info)
    return hashlib.sha256(repr((versions, target, identity)).encode()).hexdigest()[:40]


def _compiled(source: str) -> bytes:
    counters.totals["compilations"] += 1
    module = _optimized(source, host())
    # The cached code must load in any process, and LLVM aborts on a name that it cannot find.
    for function in module.functions:
        needed = function.is_declaration and not function.name.startswith("llvm.")
        assert not needed or hasattr(_C_LIBRARY, function.name), f"{function.name} is not the C library's"
    return _machine(host()).emit_object(module)


def load(identity: str, source: Callable[[], str]) -> int:
    """The address of the entry of `source()`. `identity` determines the source, which is made only on a miss."""
    key = cache_key(identity, host())
    with _lock:
        if key not in _addresses:
            name = f"{ENTRY}_{key}"
            code = cache.load(key)
            if code is None:
                code = _compiled(source().replace(ENTRY, name))
                cache.save(key, code)
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _addresses[key] = _engine().get_function_address(name)
        return _addresses[key]
