"""Teaches numba the functions of `intrinsics`, and takes LLVM IR from it that needs none of numba's runtime."""

from __future__ import annotations

import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numba.extending
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload, register_jitable

from graphc.runtime.ir.frame import OUT_OF_BOUNDS
from graphc.runtime.jit import engine, intrinsics
from graphc.runtime.process import settings

_OPTIONS: Any = {"error_model": "numpy", "boundscheck": settings.checked()}
intrinsic: Any = numba.extending.intrinsic  # its stubs count the typing context as an argument of the call
_I64 = ir.IntType(64)
_registered: set[Callable[..., Any]] = set()


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), emit


@overload(intrinsics.array, jit_options=_OPTIONS)
def _array(address, length, dtype):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 (numba compares signatures)
    return lambda address, length, dtype: numba.carray(_pointer(address), length, dtype)


def _atomic(stub: Callable[..., Any], operation: str) -> None:
    @intrinsic
    def update(_: Any, address: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, builder.inttoptr(args[0], _I64.as_pointer()), args[1], "seq_cst")

        return types.int64(types.int64, types.int64), emit

    overload(stub, jit_options=_OPTIONS, strict=False)(lambda a, b: lambda a, b: update(a, b))


_atomic(intrinsics.atomic_add, "add")
_atomic(intrinsics.atomic_swap, "xchg")


@intrinsic
def _load(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], _I64.as_pointer()), "seq_cst", 8)

    return types.int64(types.int64), emit


@intrinsic
def _call(_: Any, function: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        wide = [context.cast(builder, v, t, types.int64) for v, t in zip(values, arguments, strict=True)]
        return builder.call(builder.inttoptr(args[0], ir.FunctionType(_I64, [_I64] * len(wide)).as_pointer()), wide)

    return types.int64(types.int64, arguments), emit


@intrinsic
def _pause(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if platform.machine() == "x86_64":
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), [])
        elif platform.machine() in ("aarch64", "arm64"):  # `yield` takes no time on most cores, and waits are counted
            i32 = ir.IntType(32)
            kind = ir.FunctionType(ir.VoidType(), [i32])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.aarch64.isb"), [i32(15)])
        return context.get_dummy_value()

    return types.none(), emit


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        i32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, i32, i32, i32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), i32(0), i32(3), i32(1)])
        return context.get_dummy_value()

    return types.none(types.int64), emit


overload(intrinsics.prefetch, jit_options=_OPTIONS)(lambda address: lambda address: _prefetch(address))
overload(intrinsics.atomic_load, jit_options=_OPTIONS)(lambda address: lambda address: _load(address))
overload(intrinsics.call, jit_options=_OPTIONS)(lambda function, arguments: lambda function, arguments: _call(function, arguments))  # fmt: skip  # noqa: E501
overload(intrinsics.pause, jit_options=_OPTIONS)(lambda: lambda: _pause())


@contextmanager
def _own_configuration() -> Iterator[None]:
    """NUMBA_DISABLE_JIT and NUMBA_BOUNDSCHECK are meant for the user's functions."""
    config: Any = numba.config
    config.reload_config()
    saved = config.DISABLE_JIT, config.BOUNDSCHECK
    config.DISABLE_JIT, config.BOUNDSCHECK = False, None
    try:
        yield
    finally:
        config.DISABLE_JIT, config.BOUNDSCHECK = saved


def llvm_source(function: Callable[..., Any], n_args: int, checked: bool) -> str:
    """A module whose entry calls the function, and turns an exception into `OUT_OF_BOUNDS`."""
    for helper in set(intrinsics.helpers) - _registered:
        register_jitable(**_OPTIONS, forceinline=True)(helper)
        _registered.add(helper)
    with _own_configuration():
        compiled = numba.cfunc(types.int64(*[types.int64] * n_args), **{**_OPTIONS, "boundscheck": checked})(function)
    arguments = "".join(f", i64 %a{k}" for k in range(n_args))
    # Arrays over raw memory have no owner, so the call that would free one is never reached.
    source = re.sub(
        r"declare (void @NRT_MemInfo_call_dtor\(ptr\)).*", r"define \1 { ret void }", compiled.inspect_llvm()
    )
    return f"""{source}
define i64 @{engine.ENTRY}({arguments[2:]}) {{
  %result = alloca i64
  %exception = alloca ptr
  %status = call i32 @"{compiled.native_name.removeprefix("cfunc.")}"(ptr %result, ptr %exception{arguments})
  %value = load i64, ptr %result
  %fine = icmp eq i32 %status, 0
  %answer = select i1 %fine, i64 %value, i64 {OUT_OF_BOUNDS}
  ret i64 %answer
}}
"""
