"""One record for each dtype. Everywhere else a dtype is its name, which is NumPy's."""

from __future__ import annotations

from typing import Literal, NamedTuple


class DType(NamedTuple):
    name: str
    kind: Literal["bool", "unsigned", "signed", "float"]
    nbytes: int  # in memory, where a bool is a byte that holds 0 or 1
    llvm: str  # in a register
    digits: int  # it holds every whole number below 2**digits


# From the narrowest to the widest.
RECORDS = {
    dtype.name: dtype
    for dtype in (
        DType("bool", "bool", 1, "i1", 1),
        DType("uint8", "unsigned", 1, "i8", 8),
        DType("int8", "signed", 1, "i8", 7),
        DType("int32", "signed", 4, "i32", 31),
        DType("int64", "signed", 8, "i64", 63),
        DType("uint64", "unsigned", 8, "i64", 64),  # only generated code has it
        DType("index", "signed", 8, "i64", 63),  # a size or a position, kept as a polynomial
        DType("float32", "float", 4, "float", 24),
        DType("float64", "float", 8, "double", 53),
    )
}

FLOATS = tuple(name for name, dtype in RECORDS.items() if dtype.kind == "float")
# From here up, two whole numbers can round to one float.
EXACT_BELOW = {name: 2 ** RECORDS[name].digits for name in FLOATS}


def limits(name: str) -> tuple[int, int]:
    """The least and the greatest value of a dtype that is no float."""
    dtype = RECORDS[name]
    return -(2**dtype.digits) if dtype.kind == "signed" else 0, 2**dtype.digits - 1


def is_signed(name: str) -> bool:
    return RECORDS[name].kind in ("signed", "float")
