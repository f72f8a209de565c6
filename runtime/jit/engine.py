"""From LLVM IR to the address of machine code, through the cache."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import hashlib
import os
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from graphc._version import __version__
from graphc.runtime.jit import cache
from graphc.runtime.memory.buffers import require_room
from graphc.runtime.process import counters
from graphc.runtime.process.target import Target, host, llvm_lock

ENTRY = "graphc_entry"  # the one function that a module exports

# LLVM aborts the process when it runs out of memory, so there has to be room for each byte of source or of code.
_BYTES_TO_COMPILE, _BYTES_TO_LOAD, _LEAST_TO_LOAD = 200, 8, 2 << 20

_C_LIBRARY = ctypes.CDLL(
    ctypes.util.find_library("m") if not hasattr(ctypes.CDLL(None), "tgamma") else None, os.RTLD_GLOBAL
)
_addresses: dict[str, int] = {}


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
    with llvm_lock:
        return str(_machine(target).emit_assembly(_optimized(source, target)))


def cache_key(identity: str, target: Target) -> str:
    versions = (__version__, llvmlite.__version__, llvm.llvm_version_info)
    return hashlib.sha256(repr((versions, target, identity)).encode()).hexdigest()[:40]


def _compiled(source: str) -> bytes:
    require_room(_BYTES_TO_COMPILE * len(source), "compile a kernel")
    counters.totals["compilations"] += 1
    module = _optimized(source, host())
    # The cached code must load in any process, and LLVM aborts on a name that it cannot find.
    for function in module.functions:
        needed = function.is_declaration and not function.name.startswith("llvm.")
        assert not needed or hasattr(_C_LIBRARY, function.name), f"{function.name} is not the C library's"
    return _machine(host()).emit_object(module)


def _installed(key: str, code: bytes) -> int:
    require_room(_BYTES_TO_LOAD * len(code), "load a kernel", more=_LEAST_TO_LOAD)
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return _addresses.setdefault(key, _engine().get_function_address(f"{ENTRY}_{key}"))


def find(key: str) -> int | None:
    """The address of the entry of the code with that key, if this process or the cache has it."""
    with llvm_lock:
        if key not in _addresses and (code := cache.load(key)) is not None:
            return _installed(key, code)
        return _addresses.get(key)


def load(identity: str, source: Callable[[], str]) -> int:
    """The address of the entry of `source()`. `identity` determines the source, which is made only on a miss."""
    key = cache_key(identity, host())
    with llvm_lock:
        if (address := find(key)) is not None:
            return address
        code = _compiled(source().replace(ENTRY, f"{ENTRY}_{key}"))
        cache.save(key, code)
        return _installed(key, code)
