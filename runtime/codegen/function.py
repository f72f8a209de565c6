"""One LLVM function under construction: its text, its control flow, and the parameters that it is given."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphc.runtime.ir.dtypes import RECORDS
from graphc.runtime.ir.expr import Buffer, Expr
from graphc.runtime.jit import engine

TYPES = {name: dtype.llvm for name, dtype in RECORDS.items()}


class Register(NamedTuple):
    name: str
    dtype: str
    width: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Length(NamedTuple):
    """The number of elements that a buffer really has, for checked mode."""

    buffer: Buffer


class Callee(NamedTuple):
    """A function that many kernels call, and that is compiled once. `text` is its module."""

    text: str


# What an entry of a kernel's `slots` stands for: a word of the frame, or a number in the entry itself.
Parameter = Buffer | Length | Expr | Callee | int


class Generated(NamedTuple):
    text: str
    parameters: list[Parameter]


def type_of(dtype: str, width: int) -> str:
    return TYPES[dtype] if width == 1 else f"<{width} x {TYPES[dtype]}>"


def float_bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


class Function:
    def __init__(self) -> None:
        self.parameters: list[Parameter] = []
        self._named: dict[object, str] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._serials = itertools.count()

    def fresh(self, stem: str = "v") -> str:
        return f"{stem}{next(self._serials)}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def assign(self, text: str, dtype: str, width: int = 1) -> Register:
        name = "%" + self.fresh()
        self._lines.append(f"{name} = {text}")
        return Register(name, dtype, width)

    def parameter(self, parameter: Parameter) -> str:
        """An address or an i64 from the slots. A number gets its own slot each time, whatever its value."""
        key = object() if isinstance(parameter, int) else parameter
        if key not in self._named:
            self._named[key] = f"%p{len(self.parameters)}"
            self.parameters.append(parameter)
        return self._named[key]

    def on_entry(self, text: str) -> str:
        name = "%" + self.fresh()
        self._entry.append(f"{name} = {text}")
        return name

    def call(self, name: str, dtype: str, width: int, *arguments: Register, flags: str = "") -> Register:
        result = type_of(dtype, width)
        kinds = ", ".join(a.type for a in arguments)
        # LLVM would fold a library function that it knows by rules of its own, and gets fmod of a NaN wrong.
        own = "" if name.startswith("llvm.") else " nobuiltin"
        self.declare(f"{result} @{name}({kinds}) nounwind willreturn memory(none){own}")
        return self.assign(f"call {flags} {result} @{name}({', '.join(map(str, arguments))})", dtype, width)

    def intrinsic(self, name: str, *arguments: Register) -> Register:
        first = arguments[0]
        return self.call(f"llvm.{name}.{suffix(first.dtype, first.width)}", first.dtype, first.width, *arguments)

    def declare(self, signature: str) -> None:
        self._declarations[f"declare {signature}"] = None

    def element(self, pointer: str, dtype: str, at: Register) -> str:
        return self.assign(f"getelementptr {TYPES[dtype]}, ptr {pointer}, {at}", "index").name

    def load(self, pointer: str, dtype: str, width: int = 1) -> Register:
        if dtype == "bool":
            byte = self.load(pointer, "uint8", width)
            return self.assign(f"icmp ne {byte}, zeroinitializer", dtype, width)
        return self.assign(f"load {type_of(dtype, width)}, ptr {pointer}, align {RECORDS[dtype].nbytes}", dtype, width)

    def store(self, pointer: str, value: Register) -> None:
        if value.dtype == "bool":
            value = self.assign(f"zext {value} to {type_of('uint8', value.width)}", "uint8", value.width)
        self.line(f"store {value}, ptr {pointer}, align {RECORDS[value.dtype].nbytes}")

    def masked_load(self, pointer: str, dtype: str, mask: Register) -> Register:
        """The lanes that `mask` leaves out are zero, and their memory is not touched."""
        kind, name = type_of(dtype, mask.width), f"llvm.masked.load.{suffix(dtype, mask.width)}.p0"
        self.declare(f"{kind} @{name}(ptr, i32, {mask.type}, {kind})")
        return self.assign(
            f"call {kind} @{name}(ptr {pointer}, i32 1, {mask}, {kind} zeroinitializer)", dtype, mask.width
        )

    def masked_store(self, pointer: str, value: Register, mask: Register) -> None:
        name = f"llvm.masked.store.{suffix(value.dtype, value.width)}.p0"
        self.declare(f"void @{name}({value.type}, ptr, i32, {mask.type})")
        self.line(f"call void @{name}({value}, ptr {pointer}, i32 1, {mask})")

    def cell(self, initial: Register) -> Register:
        """A mutable variable, which LLVM keeps in registers."""
        cell = initial._replace(name=self.on_entry(f"alloca {initial.type}"))
        self.set(cell, initial)
        return cell

    def get(self, cell: Register) -> Register:
        return self.assign(f"load {cell.type}, ptr {cell.name}", cell.dtype, cell.width)

    def set(self, cell: Register, value: Register) -> None:
        self.line(f"store {value}, ptr {cell.name}")

    def label(self, stem: str) -> str:
        """Fall through into a new block."""
        name = self.fresh(stem)
        self._lines += [f"br label %{name}", f"{name}:"]
        return name

    def unlikely(self, condition: Register) -> Register:
        return self.intrinsic("expect", condition, Register("0", "bool"))

    @contextmanager
    def when(self, condition: Register, then_go_to: str | None = None) -> Iterator[None]:
        inside, after = self.fresh("then"), self.fresh("after")
        self._lines += [f"br {condition}, label %{inside}, label %{after}", f"{inside}:"]
        yield
        self._lines += [f"br label %{then_go_to or after}", f"{after}:"]

    @contextmanager
    def loop(self, start: Register, stop: Register, step: int = 1) -> Iterator[Register]:
        counter = self.cell(start)
        head = self.label("loop")
        i = self.get(counter)
        with self.when(self.assign(f"icmp slt {i}, {stop.name}", "bool"), then_go_to=head):
            yield i
            self.set(counter, self.assign(f"add nsw {i}, {step}", "index"))

    def leave(self, result: str) -> None:
        self._lines += [f"ret i64 {result}", f"{self.fresh('unreached')}:"]

    def invoke(self, callee: Callee, *arguments: object) -> None:
        pointer = self.on_entry(f"inttoptr i64 {self.parameter(callee)} to ptr")
        self.assign(f"call i64 {pointer}({', '.join(map(str, arguments))})", "index")

    def callee(self, formal: str, vector_bits: int) -> Callee:
        """The function as one that takes those arguments, and no slots."""
        start = f"define i64 @{engine.ENTRY}({formal}) {_attributes(vector_bits)} {{"
        return Callee("\n".join([*self._declarations, start, *self._entry, *self._lines, "ret i64 0", "}"]))

    def task(self, vector_bits: int) -> Generated:
        """The entry reads the slots, and passes them to a body whose pointers are known not to alias."""
        reads, passed, formal = [], [], []
        for k, parameter in enumerate(self.parameters):
            kind = "ptr" if isinstance(parameter, Buffer) else "i64"
            reads += [f"%a{k} = getelementptr i64, ptr %slots, i64 {k}", f"%s{k} = load i64, ptr %a{k}"]
            immediate = isinstance(parameter, int | Callee)
            if not immediate:
                reads += [f"%w{k} = getelementptr i64, ptr %frame, i64 %s{k}", f"%p{k} = load {kind}, ptr %w{k}"]
            passed.append(f", {kind} %{'s' if immediate else 'p'}{k}")
            formal.append(f", {kind}{' noalias' * (kind == 'ptr')} %p{k}")
        common = "ptr %frame, i64 %part, i64 %parts"
        attributes = _attributes(vector_bits)
        text = "\n".join([
            *self._declarations,
            f"define internal i64 @body({common}{''.join(formal)}) noinline {attributes} {{",
            *self._entry, *self._lines, "ret i64 0", "}",
            f"define i64 @{engine.ENTRY}(ptr %frame, ptr %slots, i64 %part, i64 %parts) {attributes} {{",
            *reads, f"%result = call i64 @body({common}{''.join(passed)})", "ret i64 %result", "}",
        ])  # fmt: skip
        return Generated(text, self.parameters)


def _attributes(vector_bits: int) -> str:
    return f'nounwind "prefer-vector-width"="{vector_bits}" "min-legal-vector-width"="{vector_bits}"'


def suffix(dtype: str, width: int) -> str:
    """How a type is spelt in the name of an intrinsic."""
    element = {"float": "f32", "double": "f64"}.get(TYPES[dtype], TYPES[dtype])
    return element if width == 1 else f"v{width}{element}"
