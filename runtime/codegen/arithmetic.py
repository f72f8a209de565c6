"""Instructions for arithmetic on scalars and vectors.

LLVM may not reorder instructions or choose which to fuse, so a value has the same bits wherever it is recomputed.
"""

from __future__ import annotations

from graphc.runtime.codegen import elementary
from graphc.runtime.codegen.function import TYPES, Function, Register, suffix, type_of
from graphc.runtime.codegen.lanes import Lanes, library_call, literal
from graphc.runtime.ir.dtypes import RECORDS, is_signed
from graphc.runtime.ir.expr import FLOATS

_UNSIGNED = tuple(name for name in RECORDS if not is_signed(name))
_INSTRUCTIONS = ("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "round")


def _is_literal(x: Register) -> bool:
    return not x.name.startswith("%")


def splat(f: Function, x: Register, width: int) -> Register:
    if x.width == width:
        return x
    if _is_literal(x):
        return Register(f"splat ({x})", x.dtype, width)
    kind = type_of(x.dtype, width)
    first = f.assign(f"insertelement {kind} poison, {x}, i32 0", x.dtype, width)
    return f.assign(f"shufflevector {first}, {kind} poison, <{width} x i32> zeroinitializer", x.dtype, width)


def select(f: Function, condition: Register, a: Register, b: Register) -> Register:
    return f.assign(f"select {condition}, {a}, {b}", a.dtype, a.width)


def compare(f: Function, op: str, a: Register, b: Register) -> Register:
    if a.dtype in FLOATS:
        test = "fcmp une" if op == "ne" else f"fcmp o{op}"
    else:
        test = f"icmp {op}" if op in ("eq", "ne") else f"icmp {'u' if a.dtype in _UNSIGNED else 's'}{op}"
    return f.assign(f"{test} {a}, {b.name}", "bool", a.width)


def binary(f: Function, op: str, a: Register, b: Register) -> Register:
    floating = a.dtype in FLOATS
    if op in ("lt", "le", "eq", "ne"):
        return compare(f, op, a, b)
    if op in ("min", "max"):
        return _extreme(f, op, a, b)
    if op in ("floordiv", "mod"):
        return _floored(f, op, a, b)
    if op == "shr":
        op = "lshr" if a.dtype in _UNSIGNED else "ashr"
    return f.assign(f"{'f' * floating}{op} {a}, {b.name}", a.dtype, a.width)


def _extreme(f: Function, op: str, a: Register, b: Register) -> Register:
    """min or max: NaN if either is NaN, and `b` if they are equal."""
    test = "lt" if op == "min" else "gt"
    if a.dtype in FLOATS and _is_literal(b):
        # One comparison that holds for a NaN `a` is enough, unless `b` is NaN, which LLVM settles as it compiles.
        better = select(f, f.assign(f"fcmp u{test} {a}, {b.name}", "bool", a.width), a, b)
        return select(f, compare(f, "ne", b, b), b, better)
    better = select(f, compare(f, test, a, b), a, b)
    return select(f, compare(f, "ne", a, a), a, better) if a.dtype in FLOATS else better


def _floored(f: Function, op: str, a: Register, b: Register) -> Register:
    """Python's // and %. An integer divided by zero gives zero, as in NumPy, and never traps."""
    zero, one = literal(0, a.dtype, a.width), literal(1, a.dtype, a.width)
    if a.dtype == "index":
        return binary(f, "udiv", a, binary(f, "max", b, one))
    if a.dtype in FLOATS:
        remainder = math(f, "fmod", a, b)
        quotient = math(f, "rint", binary(f, "div", binary(f, "sub", a, remainder), b))
    elif a.dtype in _UNSIGNED:
        safe = binary(f, "udiv" if op == "floordiv" else "urem", a, binary(f, "max", b, one))
        return select(f, compare(f, "eq", b, zero), zero, safe)
    else:
        traps = binary(f, "or", compare(f, "eq", b, zero), compare(f, "eq", b, literal(-1, a.dtype, a.width)))
        divisor = select(f, traps, one, b)
        remainder = binary(f, "srem", a, divisor)
        quotient = select(f, traps, binary(f, "mul", a, b), binary(f, "sdiv", a, divisor))
    opposed = binary(f, "xor", compare(f, "lt", remainder, zero), compare(f, "lt", b, zero))
    off = binary(f, "and", opposed, compare(f, "ne", remainder, zero))
    if op == "mod":
        return select(f, off, binary(f, "add", remainder, b), remainder)
    quotient = select(f, off, binary(f, "sub", quotient, one), quotient)
    return select(f, compare(f, "eq", b, zero), binary(f, "div", a, b), quotient) if a.dtype in FLOATS else quotient


def cast(f: Function, x: Register, dtype: str) -> Register:
    source, target = TYPES[x.dtype], TYPES[dtype]
    if source == target:
        return x._replace(dtype=dtype)
    if dtype == "bool":
        return compare(f, "ne", x, literal(0, x.dtype, x.width))
    wider = x.dtype == "bool" or RECORDS[dtype].nbytes > RECORDS[x.dtype].nbytes
    if x.dtype in FLOATS and dtype not in FLOATS:
        name = f"llvm.fpto{'u' if dtype in _UNSIGNED else 's'}i.sat.{suffix(dtype, x.width)}.{suffix(x.dtype, x.width)}"
        return f.call(name, dtype, x.width, x)
    if x.dtype in FLOATS:
        op = "fpext" if wider else "fptrunc"
    elif dtype in FLOATS:
        op = "uitofp" if x.dtype in _UNSIGNED else "sitofp"
    else:
        op = ("zext" if x.dtype in _UNSIGNED else "sext") if wider else "trunc"
    return f.assign(f"{op} {x} to {type_of(dtype, x.width)}", dtype, x.width)


def math(f: Function, name: str, *args: Register) -> Register:
    """An instruction where there is one, else inline code, else the C library's function."""
    if name in _INSTRUCTIONS:
        return f.intrinsic(name, *args)
    if is_library_call(name, args[0].dtype):
        return library_call(f, name, *args)
    return elementary.FUNCTIONS[args[0].dtype][name](*(Lanes(f, a) for a in args)).register


def is_library_call(name: str, dtype: str) -> bool:
    return name not in _INSTRUCTIONS and name not in elementary.FUNCTIONS[dtype]


def _lanes_from(f: Function, x: Register, first: int, count: int) -> Register:
    if count == 1:
        return f.assign(f"extractelement {x}, i32 {first}", x.dtype)
    chosen = ", ".join(f"i32 {first + k}" for k in range(count))
    return f.assign(f"shufflevector {x}, {x.type} poison, <{count} x i32> <{chosen}>", x.dtype, count)


def padded(f: Function, x: Register, filling: Register) -> Register:
    """`x`, widened to a power of two with the lanes of `filling`."""
    width = 1 << (x.width - 1).bit_length()
    chosen = ", ".join(f"i32 {k}" for k in range(width))
    return f.assign(f"shufflevector {x}, {filling}, <{width} x i32> <{chosen}>", x.dtype, width)


def halved(f: Function, op: str, x: Register, width: int) -> Register:
    """Combine the halves of a vector until it has that width."""
    while x.width > width:
        half = x.width // 2
        x = binary(f, op, _lanes_from(f, x, 0, half), _lanes_from(f, x, half, half))
    return x


def across(f: Function, op: str, x: Register) -> Register:
    """Combine the lanes of a vector."""
    if x.width == 1:
        return x
    kind = suffix(x.dtype, x.width)
    if x.dtype in FLOATS and op == "add":
        return f.call(f"llvm.vector.reduce.fadd.{kind}", x.dtype, 1, literal(-0.0, x.dtype), x, flags="reassoc")
    if x.dtype in FLOATS:
        half = (x.width + 1) // 2  # the halves of an odd width share a lane, which changes no min or max
        return across(f, op, binary(f, op, _lanes_from(f, x, 0, half), _lanes_from(f, x, x.width - half, half)))
    if op != "add":
        op = ("u" if x.dtype in _UNSIGNED else "s") + op
    return f.call(f"llvm.vector.reduce.{op}.{kind}", x.dtype, 1, x)
