"""Registers with Python's operators, so that a formula reads as one. Each operator emits one instruction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphc.runtime.codegen.function import TYPES, Function, Register, float_bits, type_of
from graphc.runtime.ir.expr import FLOATS

_SAME_SIZE = {"float32": "int32", "float64": "int64", "int32": "float32", "int64": "float64"}


def literal(value: float, dtype: str, width: int = 1) -> Register:
    if dtype in FLOATS:
        text = f"0x{float_bits(value) % 2**64:016X}"
    else:
        text = str(int(value) - 2**64 if value >= 2**63 else int(value))
    return Register(text if width == 1 else f"splat ({TYPES[dtype]} {text})", dtype, width)


@dataclass(frozen=True, eq=False)
class Lanes:
    """A scalar or a vector. A Python number beside it is rounded to its dtype. Comparisons are of floats."""

    f: Function
    register: Register

    @property
    def dtype(self) -> str:
        return self.register.dtype

    def like(self, value: Lanes | float) -> Lanes:
        if isinstance(value, Lanes):
            return value
        rounded = float(np.float32(value)) if self.dtype == "float32" else value
        return Lanes(self.f, literal(rounded, self.dtype, self.register.width))

    def _emit(self, text: str, dtype: str | None = None) -> Lanes:
        return Lanes(self.f, self.f.assign(text, dtype or self.dtype, self.register.width))

    def _binary(self, op: str, other: Lanes | float, dtype: str | None = None) -> Lanes:
        return self._emit(
            f"{'f' * (self.dtype in FLOATS)}{op} {self.register}, {self.like(other).register.name}", dtype
        )

    def __add__(self, other: Lanes | float) -> Lanes:
        return self._binary("add", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self._binary("sub", other)

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self._binary("mul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self._binary("div", other)

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return self._emit(f"fneg {self.register}")

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __and__(self, other: Lanes | int) -> Lanes:
        return self._binary("and", other)

    def __or__(self, other: Lanes | int) -> Lanes:
        return self._binary("or", other)

    def __xor__(self, other: Lanes | int) -> Lanes:
        return self._binary("xor", other)

    def __lshift__(self, count: int) -> Lanes:
        return self._binary("shl", count)

    def __rshift__(self, count: int) -> Lanes:
        """Shifts zeros in."""
        return self._binary("lshr", count)

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self._binary("cmp olt", other, "bool")

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self._binary("cmp ogt", other, "bool")

    def equals(self, other: Lanes | float) -> Lanes:
        return self._binary("cmp oeq", other, "bool")

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        return Lanes(self.f, self.f.intrinsic(name, self.register, *(self.like(a).register for a in others)))

    def times_plus(self, factor: Lanes | float, term: Lanes | float) -> Lanes:
        """Rounded once on a CPU that has fused multiply-add, and twice on others, alike at every width."""
        return self.intrinsic("fmuladd", factor, term)

    def polynomial(self, coefficients: Sequence[float]) -> Lanes:
        """The constant term comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.times_plus(self, coefficient)
        return total

    def unless(self, condition: Lanes, other: Lanes | float) -> Lanes:
        """`other` where the condition holds, and this value elsewhere."""
        return self._emit(f"select {condition.register}, {self.like(other).register}, {self.register}")

    def at_most(self, limit: float) -> Lanes:
        """NaN stays NaN, here and in `at_least`."""
        return self.unless(self > limit, limit)

    def at_least(self, limit: float) -> Lanes:
        return self.unless(self < limit, limit)

    def convert(self, instruction: str, dtype: str) -> Lanes:
        return self._emit(f"{instruction} {self.register} to {type_of(dtype, self.register.width)}", dtype)

    def reinterpreted(self) -> Lanes:
        """A float's bits as an integer, or the float that has an integer's bits."""
        return self.convert("bitcast", _SAME_SIZE[self.dtype])


def library_call(f: Function, name: str, *args: Register) -> Register:
    """The C library's function, lane by lane."""
    dtype, width = args[0].dtype, args[0].width
    if width == 1:
        return f.call(name + "f" * (dtype == "float32"), dtype, 1, *args)
    result = Register("poison", dtype, width)
    for lane in range(width):
        one = library_call(f, name, *(f.assign(f"extractelement {a}, i32 {lane}", dtype) for a in args))
        result = f.assign(f"insertelement {result}, {one}, i32 {lane}", dtype, width)
    return result
