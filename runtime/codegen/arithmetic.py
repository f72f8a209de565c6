"""Instructions for arithmetic on scalars and vectors.

No instruction may be reordered or contracted, so a value has the same bits wherever it is recomputed.
"""

from __future__ import annotations

import numpy as np

from graphc.runtime.codegen.function import BYTES, TYPES, Function, Register, float_bits, suffix, type_of
from graphc.runtime.ir.expr import FLOATS

_UNSIGNED = ("bool", "uint8", "uint64")
_INSTRUCTIONS = ("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "round")


def literal(value: float, dtype: str, width: int = 1) -> Register:
    if dtype in FLOATS:
        text = f"0x{float_bits(value) % 2**64:016X}"
    else:
        text = str(int(value) - 2**64 if value >= 2**63 else int(value))
    if width > 1:
        text = "<" + ", ".join([f"{TYPES[dtype]} {text}"] * width) + ">"
    return Register(text, dtype, width)


def splat(f: Function, x: Register, width: int) -> Register:
    if x.width == width:
        return x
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
        better = select(f, compare(f, "lt", *((a, b) if op == "min" else (b, a))), a, b)
        return select(f, compare(f, "ne", a, a), a, better) if floating else better
    if op in ("floordiv", "mod"):
        return _floored(f, op, a, b)
    if op == "shr":
        op = "lshr" if a.dtype in _UNSIGNED else "ashr"
    return f.assign(f"{'f' * floating}{op} {a}, {b.name}", a.dtype, a.width)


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
    wider = source == "i1" or BYTES[target] > BYTES[source]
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
    """An instruction where there is one, else the C library's function, lane by lane."""
    dtype, width = args[0].dtype, args[0].width
    if name in _INSTRUCTIONS:
        return f.intrinsic(name, *args)
    if dtype == "float32" and name in _INLINE:
        return _INLINE[name](f, *args)
    if width == 1:
        return f.call(name + "f" * (dtype == "float32"), dtype, 1, *args)
    result = Register("poison", dtype, width)
    for lane in range(width):
        one = math(f, name, *(f.assign(f"extractelement {a}, i32 {lane}", dtype) for a in args))
        result = f.assign(f"insertelement {result}, {one}, i32 {lane}", dtype, width)
    return result


def _number(x: Register, value: float) -> Register:
    return literal(float(np.float32(value)), "float32", x.width)


def _reduced(f: Function, x: Register) -> tuple[Register, Register]:
    """n and e**r - 1, where x = n ln 2 + r. ln 2 comes in two parts, of which n times the first is exact."""
    n = math(f, "rint", binary(f, "mul", x, _number(x, 1 / np.log(2))))
    r = binary(f, "sub", x, binary(f, "mul", n, _number(x, 0.693359375)))
    r = binary(f, "sub", r, binary(f, "mul", n, _number(x, np.log(2) - 0.693359375)))
    series = _number(x, 1 / 40320)
    for factorial in (5040, 720, 120, 24, 6, 2):
        series = binary(f, "add", binary(f, "mul", series, r), _number(x, 1 / factorial))
    return n, binary(f, "add", r, binary(f, "mul", binary(f, "mul", r, r), series))


def _power_of_two(f: Function, n: Register) -> Register:
    """For a whole n from -126 to 127. Adding 2**23 leaves a small whole number in the lowest bits."""
    bits = f.assign(
        f"bitcast {binary(f, 'add', n, _number(n, 2**23 + 127))} to {type_of('int32', n.width)}", "int32", n.width
    )
    return f.assign(f"bitcast {binary(f, 'shl', bits, literal(23, 'int32', n.width))} to {n.type}", "float32", n.width)


def _exp(f: Function, x: Register) -> Register:
    """The scale is applied in two halves, so that the result may overflow or be subnormal."""
    n, rest = _reduced(f, binary(f, "max", binary(f, "min", x, _number(x, 90)), _number(x, -105)))
    half = math(f, "floor", binary(f, "mul", n, _number(x, 0.5)))
    scaled = binary(f, "mul", binary(f, "add", rest, _number(x, 1)), _power_of_two(f, half))
    return binary(f, "mul", scaled, _power_of_two(f, binary(f, "sub", n, half)))


def _tanh(f: Function, x: Register) -> Register:
    """t / (t + 2), with t = e**(2|x|) - 1 formed without cancellation."""
    n, rest = _reduced(f, binary(f, "mul", binary(f, "min", math(f, "fabs", x), _number(x, 10)), _number(x, 2)))
    scale = _power_of_two(f, n)
    t = binary(f, "add", binary(f, "mul", scale, rest), binary(f, "sub", scale, _number(x, 1)))
    return f.intrinsic("copysign", binary(f, "div", t, binary(f, "add", t, _number(x, 2))), x)


_INLINE = {"exp": _exp, "tanh": _tanh}  # the activations, which the C library would take one lane at a time


def is_library_call(name: str, dtype: str) -> bool:
    return name not in _INSTRUCTIONS and not (dtype == "float32" and name in _INLINE)


def across(f: Function, op: str, x: Register) -> Register:
    """Combine the lanes of a vector."""
    if x.width == 1:
        return x
    kind = suffix(x.dtype, x.width)
    if x.dtype in FLOATS and op == "add":
        return f.call(f"llvm.vector.reduce.fadd.{kind}", x.dtype, 1, literal(-0.0, x.dtype), x, flags="reassoc")
    if op != "add":
        op = f"f{op}imum" if x.dtype in FLOATS else ("u" if x.dtype in _UNSIGNED else "s") + op
    return f.call(f"llvm.vector.reduce.{op}.{kind}", x.dtype, 1, x)
