"""Finds the machine code of a step, and what its slots stand for, without writing its LLVM IR if it was met before.

The cache holds a note for each structure of step: the key of its code, and its parameters as positions in the step.
"""

from __future__ import annotations

import functools
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from graphc.runtime import codegen, ir
from graphc.runtime.codegen import steps
from graphc.runtime.codegen.function import Callee, Length, Parameter
from graphc.runtime.ir.expr import Buffer, Expr
from graphc.runtime.ir.loops import Kernel, Product, Stage, Step, Transposition
from graphc.runtime.jit import cache, engine
from graphc.runtime.process import settings, target

Linked = tuple[int, list[Buffer | Length | Expr | int]]  # a function's address, and its parameters


def address(callee: Callee) -> int:
    return engine.load(callee.text, lambda: callee.text)


@functools.cache
def _generator() -> str:
    """A digest of the source that turns a step into code."""
    paths = (path for package in (codegen, ir) for path in sorted(Path(package.__path__[0]).glob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in [*paths, Path(target.__file__)])).hexdigest()


class _Reference(int):
    """The position of an expression or a buffer among a step's parts. In a text it reads like no number."""

    def __repr__(self) -> str:
        return f"#{int(self)}"


def _structure(step: Step) -> tuple[str, list[Any]]:
    """A text that holds all of the step but its names, and its expressions and buffers in the order of that text."""
    parts: list[Any] = []
    references: dict[Any, _Reference] = {}

    def plain(x: Any) -> Any:
        if type(x) is Expr or type(x) is Buffer:
            if x not in references:
                references[x] = _Reference(len(parts))
                parts.append(x)
            return references[x]
        if isinstance(x, tuple):
            return [*map(plain, x)]
        if isinstance(x, frozenset):
            return sorted(map(plain, x))
        return [*map(plain, vars(x).values())] if isinstance(x, Kernel | Stage | Product | Transposition) else x

    lines = [type(step).__name__, plain(step)]
    for x in parts:  # which grows meanwhile
        if type(x) is Buffer:
            lines.append((x.dtype, plain(x.shape)))
        else:
            value = x.value.hint if x.op == "size" else x.value.extent if x.op == "var" else x.value
            lines.append((x.op, x.dtype, value if x.op == "poly" else plain(value), *map(plain, x.args)))
    return repr(lines), parts


def _noted(p: Parameter, positions: dict[Any, int]) -> tuple[str, Any]:
    if isinstance(p, Callee):
        return "code", engine.cache_key(p.text, target.host())
    if isinstance(p, Length):
        return "length", positions[p.buffer]
    return ("number", p) if isinstance(p, int) else ("part", positions[p])


def _from_note(note: bytes, parts: list[Any]) -> Linked | None:
    """None if some code that it names has left the cache."""
    meanings = {"code": engine.find, "length": lambda k: Length(parts[k]), "number": int, "part": parts.__getitem__}
    function, *parameters = found = [meanings[kind](value) for kind, value in json.loads(note)]  # type: ignore[operator]
    return None if any(x is None for x in found) else (function, parameters)


def link(step: Step) -> Linked:
    structure, parts = _structure(step)
    key = engine.cache_key(repr((_generator(), settings.checked(), structure)), target.host())
    if not settings.debugging() and (note := cache.load(key)) and (linked := _from_note(note, parts)):
        return linked
    text, parameters = steps.generate(step, target.host(), settings.checked())
    if settings.debugging():
        print(text, file=sys.stderr)
    linked = address(Callee(text)), [address(p) if isinstance(p, Callee) else p for p in parameters]
    positions = {x: k for k, x in enumerate(parts)}
    cache.save(key, json.dumps([_noted(p, positions) for p in (Callee(text), *parameters)]).encode())
    return linked
