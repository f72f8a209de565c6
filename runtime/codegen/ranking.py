"""The compiled loops that `routines/retrieval.py` calls by address."""

from __future__ import annotations

import functools

from graphc.runtime.codegen import arithmetic, microkernels
from graphc.runtime.codegen.arithmetic import literal
from graphc.runtime.codegen.function import TYPES, Callee, Function, Register, type_of
from graphc.runtime.ir.dtypes import RECORDS
from graphc.runtime.ir.loops import RegisterTile
from graphc.runtime.process.target import Target

_COLUMNS = 64  # one for each bit of a mask


def _above(target: Target, dtype: str) -> Callee:
    """Sets bit j of `masks[i]` unless `scores[i, j] + bias[j] <= bars[i]`, for m rows. So a NaN sets it."""
    f, vector, align = Function(), type_of(dtype, _COLUMNS), RECORDS[dtype].nbytes
    bias = f.assign(f"load {vector}, ptr %bias, align {align}", dtype, _COLUMNS)
    with f.loop(literal(0, "index"), Register("%m", "index"), 1) as i:
        start = f.element("%scores", dtype, arithmetic.binary(f, "mul", i, literal(_COLUMNS, "index")))
        row = arithmetic.binary(f, "add", f.assign(f"load {vector}, ptr {start}, align {align}", dtype, _COLUMNS), bias)
        bar = arithmetic.splat(f, f.assign(f"load {TYPES[dtype]}, ptr {f.element('%bars', dtype, i)}", dtype), _COLUMNS)
        passed = f.assign(f"fcmp ugt {row}, {bar.name}", "bool", _COLUMNS)
        mask = f.assign(f"bitcast {passed} to i64", "int64")
        f.line(f"store {mask}, ptr {f.element('%masks', 'int64', i)}")
    return f.callee("i64 %m, ptr %scores, ptr %bias, ptr %bars, ptr %masks", 8 * target.vector_bytes)


@functools.cache
def loops(target: Target, dtype: str) -> tuple[Callee | int, ...]:
    """The transposition, the product of one panel, the comparison, and the number of columns in a panel."""
    tile = RegisterTile(6, 4 if target.registers >= 32 else 2)
    pack, panel = microkernels.transpose(target, dtype), microkernels.panel(target, dtype, tile, True)
    return pack, panel, _above(target, dtype), tile.vectors * target.lanes(dtype)
