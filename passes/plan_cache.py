"""Keeps whole plans in the disk cache, by the core graph that they were made from.

The key holds all of that graph, with the user's names and lines, and a digest of the compiler's source. So neither a
new operator, nor an edited optimizer, nor a changed pass can meet an old plan.
"""

from __future__ import annotations

import copyreg
import dataclasses
import functools
import hashlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from graphc.passes.ir.heights import Height
from graphc.passes.ir.nodes import Node, ordered
from graphc.runtime.ir import expr, loops
from graphc.runtime.ir.expr import Expr
from graphc.runtime.jit import cache

T = TypeVar("T")

_FEWEST_NODES = 24  # a smaller graph is planned as soon as it is read back
_PLAIN, _SEQUENCES = (str, int, bool, type(None), float), (tuple, list)


@functools.cache
def _compiler() -> str:
    digest, folders = hashlib.sha256(sys.version.encode()), (Path(__file__).parent, Path(expr.__file__).parents[1])
    for folder, _, names in sorted(found for top in folders for found in os.walk(top)):
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.readall())
    return digest.hexdigest()


class _Description:
    """A text for a core graph. `sizes` lists those that it mentions, which a plan that is read back has to share."""

    def __init__(self) -> None:
        self.sizes = [loops.TILE_START, loops.PARTITION, loops.TILE_NUMBER]
        self.lines: list[Any] = []
        self._references: dict[Any, bytes] = {}

    def of(self, x: Any) -> Any:
        if isinstance(x, _PLAIN):
            return x
        if isinstance(x, _SEQUENCES):
            return [item if type(item) in _PLAIN else self.of(item) for item in x]
        if (reference := self._references.get(x)) is None:
            self.lines.append(self._parts(x))
            reference = self._references[x] = b"%d" % len(self.lines)  # in the text it reads like no plain value
        return reference

    def _parts(self, x: Any) -> Any:
        if isinstance(x, Node):
            attrs = [item for item in x.attrs.items() if item[0] != "gradient"]
            return x.op, x.dtype, x.weak, self.of(x.inputs), self.of(x.shape), self.of(x.origin), self.of(attrs)
        if isinstance(x, Expr):
            self.sizes += [x] if x.op == "size" else []
            return x.op, x.dtype, self.of(x.value), self.of(x.args)
        if dataclasses.is_dataclass(x):
            return type(x).__name__, self.of([getattr(x, field.name) for field in dataclasses.fields(x)])
        if type(x) is object:  # it only has an identity
            return "object"
        raise TypeError(f"a core graph holds a {type(x).__name__}, which has no description")


def _polynomial(atoms: Sequence[Expr], layout: Sequence[tuple[Sequence[int], int]]) -> Expr:
    """Its normal form depends on the order in which this process has met the atoms."""
    terms = {tuple(sorted((atoms[p] for p in at), key=lambda atom: atom.serial)): c for at, c in layout}
    return expr.from_terms(terms)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, sizes: Sequence[Expr]) -> None:
        self._places = {size: k for k, size in enumerate(sizes)}
        self.dispatch_table = copyreg.dispatch_table | {
            Expr: self._expression,
            Height: lambda n: (int, (int(n),)),  # the table scans have been found
            loops.Builtin: lambda routine: (_routine, (routine.function.__module__, routine.name)),
        }
        super().__init__(file, pickle.HIGHEST_PROTOCOL)

    def _expression(self, e: Expr) -> tuple[Any, ...]:
        if e in self._places:
            return _shared_size, (self._places[e],)
        return (_polynomial, (e.args, e.value)) if e.op == "poly" else (expr.make, (e.op, e.args, e.dtype, e.value))


def _routine(module: str, name: str) -> loops.Builtin:
    return getattr(sys.modules[module], name)


def _shared_size(place: int) -> Expr:
    raise AssertionError("`_Reader` gives this name its meaning")


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, sizes: Sequence[Expr]) -> None:
        super().__init__(io.BytesIO(data))
        self._sizes = sizes

    def find_class(self, module: str, name: str) -> Any:
        return self._sizes.__getitem__ if name == _shared_size.__name__ else super().find_class(module, name)


def remembered(nodes: Sequence[Node], facts: Any, make: Callable[[], T]) -> T:
    """`make()`, which has to depend on nothing but the graph of those nodes and the `facts`."""
    if len(order := ordered(nodes)) < _FEWEST_NODES:
        return make()
    description = _Description()
    text = repr((_compiler(), description.of([order, nodes, facts]), description.lines))
    key = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]
    if (data := cache.load(key)) is not None:
        return _Reader(data, description.sizes).load()[1]
    start = expr.var(1).serial
    made, file = make(), io.BytesIO()
    # Indices come first, in the order in which they were made, so that polynomials keep theirs and find their code.
    indices = [e for e in expr.made_since(start) if e.dtype == "index" and e.op != "poly"]
    try:
        _Writer(file, description.sizes).dump((indices, made))
    except RecursionError:  # the cache is only ever a saving
        return made
    cache.save(key, file.getvalue())
    return made
