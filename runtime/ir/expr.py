"""Scalar expressions: the one language of elementwise functions, sizes, indices and loop bodies.

Expressions are immutable and interned, so `is` (and `==`) is structural equality; `equal` builds a comparison.
Those of dtype `index` are kept as polynomials in normal form, which is what lets the compiler read off strides
and cancel the divisions of a reshape.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphc.runtime.errors import InvalidValueError
from graphc.runtime.ir import dtypes
from graphc.runtime.ir.dtypes import FLOATS as FLOATS
from graphc.runtime.process.forking import new_lock

_BY_WIDTH = tuple(dtypes.RECORDS)
_COMPARISONS = ("lt", "le", "eq", "ne")
_serials = itertools.count()
_interned: weakref.WeakValueDictionary[tuple, Expr] = weakref.WeakValueDictionary()
_interning = new_lock()
_serial = operator.attrgetter("serial")
_CLOSED: frozenset[Expr] = frozenset()


class Expr:
    __slots__ = ("__weakref__", "args", "depth", "dtype", "free", "op", "position", "reads_memory", "serial", "value")
    __array_ufunc__ = None
    op: str
    args: tuple[Expr, ...]
    dtype: str
    value: Any
    serial: int
    depth: int
    reads_memory: bool
    position: Expr | None  # what `position` has found
    free: frozenset[Expr]  # the loop variables that it depends on

    def __add__(self, other: Operand) -> Expr:
        return binary("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return binary("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return binary("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return binary("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return binary("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return binary("div", other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return binary("floordiv", self, other)

    def __rfloordiv__(self, other: Operand) -> Expr:
        return binary("floordiv", other, self)

    def __mod__(self, other: Operand) -> Expr:
        return binary("mod", self, other)

    def __rmod__(self, other: Operand) -> Expr:
        return binary("mod", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return self * self if isinstance(other, int | float) and other == 2 else call("pow", self, other)

    def __rpow__(self, other: Operand) -> Expr:
        return call("pow", other, self)

    def __neg__(self) -> Expr:
        return self * -1 if self.dtype in (*FLOATS, "index") else 0 - self

    def __abs__(self) -> Expr:
        return call("fabs", self) if self.dtype in FLOATS else select(self < 0, -self, self)

    def __lt__(self, other: Operand) -> Expr:
        return binary("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return binary("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return binary("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return binary("le", other, self)

    def __and__(self, other: Operand) -> Expr:
        return binary("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return binary("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return binary("xor", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return binary("shr", self, other)

    def __invert__(self) -> Expr:
        return self ^ True

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value: use select(), or dims.holds() for sizes")

    def __repr__(self) -> str:
        if self.op == "const":
            return repr(self.value)
        if self.op in ("size", "var"):
            return self.value.name
        if self.op == "arg":
            return f"x{self.value}"
        if self.op == "poly":
            products = ([*([str(c)] if c != 1 or not m else []), *map(repr, m)] for m, c in terms(self).items())
            return "(" + " + ".join("*".join(p) for p in products) + ")"
        if self.op == "load":
            return f"{self.value.name}{list(self.args)}"
        return f"{self.value if self.op in ('call', 'reduce') else self.op}({', '.join(map(repr, self.args))})"


Operand: TypeAlias = "Expr | int | float"
Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Terms: TypeAlias = "dict[tuple[Expr, ...], int]"


@dataclass(frozen=True, eq=False)
class Size:
    """A length known only when the program runs. `hint` is a typical value; `bound` an upper limit, if any."""

    name: str
    hint: int
    bound: Dim | None = None
    given: bool = False  # it is a dimension of an input, on which a guard may depend
    found: bool = False  # it is a dimension of a value in the core graph, and depends on the data


@dataclass(frozen=True, eq=False)
class Var:
    """A loop variable, which stays within [0, extent)."""

    name: str
    extent: Dim


@dataclass(frozen=True, eq=False)
class Buffer:
    """A C-ordered array in memory."""

    name: str
    shape: Shape
    dtype: str

    def __getitem__(self, index: Dim | Sequence[Dim]) -> Expr:
        indices = index if isinstance(index, Sequence) else (index,)
        assert len(indices) == len(self.shape), (self, indices)
        exact = (const(0, "index") if n == 1 else as_index(i) for i, n in zip(indices, self.shape, strict=True))
        return make("load", tuple(exact), self.dtype, self)


def make(op: str, args: tuple[Expr, ...], dtype: str, value: Any = None) -> Expr:
    key = (op, args, dtype, value.hex() if isinstance(value, float) else value)
    if (found := _interned.get(key)) is not None:
        return found
    e = Expr()
    e.op, e.args, e.dtype, e.value, e.serial = op, args, dtype, value, next(_serials)
    depth, free, reads = 0, frozenset([e]) if op == "var" else _CLOSED, op in ("load", "search")
    for a in args:
        reads = reads or a.reads_memory
        if a.depth > depth:
            depth = a.depth
        if not a.free <= free:
            free = free | a.free if free else a.free
    e.depth, e.free = depth + 1, free - {args[0]} if op == "reduce" else free
    e.reads_memory, e.position = reads, None
    with _interning:
        return _interned.setdefault(key, e)


def made_since(serial: int) -> list[Expr]:
    """The expressions that are still in use, from that one on, in the order in which they were made."""
    alive = (reference() for reference in _interned.valuerefs())  # a copy, since another thread's lookup may prune it
    return sorted((e for e in alive if e is not None and e.serial >= serial), key=_serial)


@functools.lru_cache(1024)
def _number(value: int) -> Expr:
    """The same few indices are asked for all the time, and would otherwise be freed and made again."""
    return make("const", (), "index", value)


def const(value: Any, dtype: str) -> Expr:
    if dtype == "index":
        return _number(int(value))
    if dtype == "float64":
        return make("const", (), dtype, float(value))
    if dtype == "float32":
        with np.errstate(over="ignore"):
            return make("const", (), dtype, float(np.float32(value)))
    return make("const", (), dtype, bool(value) if dtype == "bool" else int(value))


def arg(position: int, dtype: str) -> Expr:
    return make("arg", (), dtype, position)


def size(name: str, hint: int, bound: Dim | None = None, given: bool = False) -> Expr:
    return make("size", (), "index", Size(name, hint, bound, given))


def var(extent: Dim, name: str = "i") -> Expr:
    return make("var", (), "index", Var(name, as_dim(extent)))


def as_index(value: Dim) -> Expr:
    return cast(value, "index") if isinstance(value, Expr) else const(value, "index")


def as_dim(value: Dim) -> Dim:
    """A Python int wherever the value is a constant."""
    if isinstance(value, Expr):
        return value.value if value.op == "const" else value
    return value if isinstance(value, int) and not isinstance(value, bool) else int(value)


def product(values: Iterable[Dim]) -> Dim:
    number, rest = 1, []
    for value in values:
        if isinstance(value, Expr):
            rest.append(value)
        else:
            number *= value
    return as_dim(functools.reduce(operator.mul, rest) * number if rest else number)


def is_const(e: Expr, value: float) -> bool:
    return e.op == "const" and e.value == value


def cast(e: Expr, dtype: str) -> Expr:
    """A float becomes an integer by truncation, and saturates."""
    if e.dtype == dtype:
        return e
    if e.op == "const" and (dtype in (*FLOATS, "bool") or _fits(e.value, dtype)):
        return const(e.value, dtype)
    if e.op == "cast" and e.args[0].dtype == dtype and {dtype, e.dtype} == {"index", "int64"}:
        return e.args[0]
    return make("cast", (e,), dtype)


def _fits(value: int, dtype: str) -> bool:
    least, greatest = dtypes.limits(dtype)
    return bool(least <= value <= greatest)


def widest(names: Iterable[str]) -> str:
    found = set(names)
    best = max(found, key=_BY_WIDTH.index)
    return "int32" if best == "int8" and "uint8" in found else best


def _common(values: Sequence[Operand], floating: bool = False) -> list[Expr]:
    """The values in one dtype. A Python number takes the dtype of the expressions that it meets, if it can."""
    numbers = [v for v in values if not isinstance(v, Expr)]
    exprs = [v for v in values if isinstance(v, Expr)]
    if not numbers and exprs[0].dtype == exprs[-1].dtype and (exprs[0].dtype in FLOATS or not floating):
        return exprs  # there are never more than two
    dtype = widest(["bool", *(e.dtype for e in exprs)])
    if dtype not in FLOATS:
        if floating or not all(math.isfinite(v) and v == int(v) for v in numbers):
            dtype = "float64"
        elif not all(isinstance(v, bool) or (dtype != "bool" and _fits(int(v), dtype)) for v in numbers):
            if not all(_fits(int(v), "int64") for v in numbers):
                raise InvalidValueError(f"{max(numbers, key=abs)} does not fit in a 64-bit integer")
            dtype = "int64"
    return [cast(v, dtype) if isinstance(v, Expr) else const(v, dtype) for v in values]


def terms(e: Expr) -> Terms:
    """An index expression as {product of atoms: coefficient}."""
    if e.op == "poly":
        return {tuple(e.args[p] for p in positions): c for positions, c in e.value}
    if e.op == "const":
        return {(): e.value} if e.value else {}
    return {(e,): 1}


def from_terms(parts: Terms) -> Expr:
    parts = {m: c for m, c in parts.items() if c}
    if not any(parts):
        return _number(int(parts.get((), 0)))
    if len(parts) == 1:
        [(monomial, c)] = parts.items()
        if len(monomial) == 1:
            return monomial[0] if c == 1 else make("poly", monomial, "index", (((0,), c),))
    atoms = sorted({a for m in parts for a in m}, key=_serial)
    position = {a: p for p, a in enumerate(atoms)}
    layout = sorted((tuple(sorted(position[a] for a in m)), c) for m, c in parts.items())
    return make("poly", tuple(atoms), "index", tuple(layout))


def _add_terms(a: Terms, b: Terms, sign: int = 1) -> Terms:
    return {**a, **{m: a.get(m, 0) + sign * c for m, c in b.items()}}


def _multiply_terms(a: Terms, b: Terms) -> Terms:
    out: Terms = {}
    for (m, c), (n, d) in itertools.product(a.items(), b.items()):
        key = tuple(sorted(m + n, key=_serial)) if m and n else m or n
        out[key] = out.get(key, 0) + c * d
    return out


def _below(e: Expr, limit: Expr) -> bool:
    """Whether e < limit can be proved from the extents of the loop variables."""
    if any(c < 0 and m for m, c in terms(e).items()) or any(a.free and a.op != "var" for m in terms(e) for a in m):
        return False
    slack = terms(limit - substitute(e, {v: as_index(v.value.extent - 1) for v in e.free}))
    return slack.get((), 0) > 0 and all(c > 0 for c in slack.values())


def _floordiv(a: Expr, b: Expr) -> Expr:
    """Division of indices, which are never negative. Division by zero gives zero: no loop body sees it."""
    if is_const(b, 0) or is_const(a, 0):
        return const(0, "index")
    if a.op == b.op == "const":
        return const(a.value // b.value, "index")
    if a is b:
        return const(1, "index")
    whole: Terms = {}
    rest = terms(a)
    if len(terms(b)) == 1:
        [(factors, scale)] = terms(b).items()
        for monomial, c in terms(a).items():
            if c % scale == 0 and all(monomial.count(f) >= factors.count(f) for f in factors):
                left = [f for f in dict.fromkeys(monomial) for _ in range(monomial.count(f) - factors.count(f))]
                whole[tuple(left)] = rest.pop(monomial) // scale
    if rest and any(c < 0 for c in rest.values()):
        return make("floordiv", (a, b), "index")
    remainder = from_terms(rest)
    if not rest or _below(remainder, b):
        return from_terms(whole)
    if remainder.op == b.op == "const":
        return from_terms(whole) + remainder.value // b.value
    if len(terms(b)) == 1:  # (64 * i + j) // (64 * n) is i // n, if j < 64
        for unit in sorted({math.gcd(c, scale) for c in rest.values()} - {1}, reverse=True):
            units = {monomial: c // unit for monomial, c in rest.items() if c % unit == 0}
            if scale > 0 and _below(remainder - from_terms(units) * unit, as_index(unit)):
                return from_terms(whole) + _floordiv(from_terms(units), from_terms({factors: scale // unit}))
    return from_terms(whole) + make("floordiv", (remainder, b), "index")


_FOLD: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "min": np.minimum, "max": np.maximum,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "floordiv": np.floor_divide,
    "mod": np.mod, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "shr": np.right_shift,
}  # fmt: skip


def _polynomial(op: str, left: Operand, right: Operand) -> Expr | None:
    """The sum, difference or product, if both are indices. It is most of the compiler's arithmetic."""
    if isinstance(right, int) and right == (op == "mul") and type(left) is Expr and left.dtype == "index":
        return left
    parts: list[Terms] = []
    for x in (left, right):
        if isinstance(x, int):
            parts.append({(): int(x)})
        elif type(x) is Expr and x.dtype == "index":
            parts.append(terms(x))
        else:
            return None
    return from_terms(
        _multiply_terms(*parts) if op == "mul" else _add_terms(parts[0], parts[1], 1 if op == "add" else -1)
    )


def binary(op: str, left: Operand, right: Operand) -> Expr:
    if op in ("add", "sub", "mul") and (quick := _polynomial(op, left, right)) is not None:
        return quick
    a, b = _common([left, right], floating=op == "div")
    if a.dtype == "bool" and op in ("add", "sub", "mul"):
        a, b = cast(a, "int32"), cast(b, "int32")
    if a.dtype == "index":
        if op in ("add", "sub", "mul"):
            return binary(op, a, b)
        if op == "floordiv":
            return _floordiv(a, b)
        if op == "mod":
            return a - b * _floordiv(a, b)
        if op in _COMPARISONS and (gap := a - b).op == "const":
            return const(_FOLD[op](gap.value, 0), "bool")
        if op in ("min", "max") and a is b:
            return a
    dtype = "bool" if op in _COMPARISONS else a.dtype
    if a.op == b.op == "const":
        kind = np.dtype("int64" if a.dtype == "index" else a.dtype).type
        with np.errstate(all="ignore"):
            return const(_FOLD[op](kind(a.value), kind(b.value)), dtype)
    for x, y in ((a, b), (b, a)):
        if op == "mul" and is_const(x, 1):
            return y
        if op in ("and", "or") and x.op == "const" and dtype == "bool":
            return y if x.value == (op == "and") else x
    if op == "div" and is_const(b, 1):
        return a
    return make(op, (a, b), dtype)


def equal(a: Operand, b: Operand) -> Expr:
    return binary("eq", a, b)


def not_equal(a: Operand, b: Operand) -> Expr:
    return binary("ne", a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    """NaN if either is NaN."""
    return binary("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    """NaN if either is NaN."""
    return binary("max", a, b)


def _choice(op: str, condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    if isinstance(then, Expr) and then.dtype == "bool" and type(otherwise) is int and otherwise == 0:
        otherwise = False  # the zero that a sparse mask does not store
    a, b = _common([then, otherwise])
    condition = cast(condition, "bool")
    if condition.op == "const" or a is b:
        return a if a is b or condition.value else b
    return make(op, (condition, a, b), a.dtype)


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """Both values are computed, and one is taken."""
    return _choice("select", condition, then, otherwise)


def branch(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """Only the value taken is computed, so the other may read out of bounds."""
    return _choice("branch", condition, then, otherwise)


def _or_infinite(function: Callable[[float], float]) -> Callable[[float], float]:
    def total(x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            return math.inf

    return total


# The C library's functions that generated code may call, each with the way to fold it.
MATH: dict[str, Callable[..., Any]] = {
    "sqrt": np.sqrt, "cbrt": np.cbrt, "exp": np.exp, "expm1": np.expm1, "log": np.log, "log2": np.log2,
    "log10": np.log10, "log1p": np.log1p, "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin,
    "acos": np.arccos, "atan": np.arctan, "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh,
    "acosh": np.arccosh, "atanh": np.arctanh, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint,
    "fabs": np.fabs, "pow": np.power, "hypot": np.hypot, "fmod": np.fmod, "erf": math.erf,
    "round": lambda x: np.trunc(x) + np.sign(x) * (abs(x - np.trunc(x)) >= 0.5),
    "tgamma": _or_infinite(math.gamma), "lgamma": _or_infinite(math.lgamma),
}  # fmt: skip


def call(name: str, *values: Operand) -> Expr:
    """One of the `MATH` functions. Integers are taken as float64."""
    args = _common(values, floating=True)
    if all(a.op == "const" for a in args):
        with np.errstate(all="ignore"):
            return const(MATH[name](*(a.value for a in args)), args[0].dtype)
    return make("call", tuple(args), args[0].dtype, name)


def identity(op: str, dtype: str) -> Expr:
    """The result of a reduction over nothing."""
    if op == "add":
        return const(0, dtype)
    if dtype in FLOATS:
        return const(math.inf if op == "min" else -math.inf, dtype)
    return const(dtypes.limits(dtype)[op == "min"], dtype)


def reduce(op: str, variable: Expr, start: Dim, stop: Dim, body: Expr) -> Expr:
    """Combine `body` by add, min or max, for `variable` from `start` up to `stop`."""
    first, last = as_index(start), as_index(stop)
    if is_const(last - first, 1):
        return substitute(body, {variable: first})
    if first is last or body is identity(op, body.dtype):
        return identity(op, body.dtype)
    return make("reduce", (variable, first, last, body), body.dtype, op)


def search(keys: Buffer, start: Dim, stop: Dim, key: Dim) -> Expr:
    """The first position in the sorted, distinct `keys[start:stop]` that holds at least `key`, or `stop`."""
    return make("search", (as_index(start), as_index(stop), as_index(key)), "index", keys)


def require(condition: Expr, code: int) -> Expr:
    """The condition itself. Where it is false, the program stops after this kernel, with `code`."""
    return make("require", (condition,), "bool", code)


def rebuild(e: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other operands, simplified."""
    if tuple(args) == e.args:
        return e
    if e.op == "poly":
        total: Terms = {}
        for positions, c in e.value:
            part: Terms = {(): c}
            for p in positions:
                part = _multiply_terms(part, terms(args[p]))
            total = _add_terms(total, part)
        return from_terms(total)
    if e.op in _FOLD:
        return binary(e.op, *args)
    if e.op in ("select", "branch"):
        return _choice(e.op, *args)
    if e.op == "cast":
        return cast(args[0], e.dtype)
    if e.op == "call":
        return call(e.value, *args)
    if e.op == "reduce":
        return reduce(e.value, *args)
    return make(e.op, tuple(args), e.dtype, e.value)


def rewrite(root: Expr, rule: Callable[[Expr], Expr], known: Mapping[Expr, Expr] | None = None) -> Expr:
    """Apply `rule` to every subexpression, operands first. Those in `known` are replaced whole."""
    return _rewritten(root, rule, dict(known or {}))


def _rewritten(e: Expr, rule: Callable[[Expr], Expr], done: dict[Expr, Expr]) -> Expr:
    if e not in done:
        done[e] = rule(rebuild(e, [_rewritten(a, rule, done) for a in e.args]) if e.args else e)
    return done[e]


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    if not root.args:
        return replacements.get(root, root)
    variables = frozenset(replacements) if all(e.op == "var" for e in replacements) else None
    return _substituted(root, replacements, variables, {})


def _substituted(e: Expr, new: Mapping[Expr, Expr], variables: frozenset[Expr] | None, done: dict[Expr, Expr]) -> Expr:
    if variables is not None and variables.isdisjoint(e.free):
        return e
    if e in new:
        return new[e]
    if e not in done:
        done[e] = rebuild(e, [_substituted(a, new, variables, done) for a in e.args])
    return done[e]


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each distinct subexpression once, users before their operands."""
    seen, stack = set(roots), list(dict.fromkeys(reversed(roots)))
    while stack:
        e = stack.pop()
        yield e
        for a in reversed(e.args):
            if a not in seen:
                seen.add(a)
                stack.append(a)


def visit(root: Expr, operands: Callable[[Expr], tuple[Expr, ...]]) -> Iterator[Expr]:
    """Like `walk`, but only into the chosen operands."""
    seen, stack = {root}, [root]
    while stack:
        e = stack.pop()
        yield e
        fresh = [a for a in dict.fromkeys(operands(e)) if a not in seen]
        seen.update(fresh)
        stack += reversed(fresh)


def unconditional(root: Expr) -> Iterator[Expr]:
    """The subexpressions that no branch guards."""
    return visit(root, lambda e: e.args[:1] if e.op == "branch" else e.args)


def offset(shape: Shape, index: Sequence[Dim]) -> Expr:
    """The position of an element in C order."""
    total: Terms = {}
    for extent, i in zip(shape, index, strict=True):
        if isinstance(extent, int):
            total = {monomial: c * int(extent) for monomial, c in total.items()}
        else:
            total = _multiply_terms(total, terms(extent))
        total = _add_terms(total, terms(as_index(i)))
    return from_terms(total)


def position(load: Expr) -> Expr:
    """The `offset` of the element that it reads."""
    if load.position is None:
        load.position = offset(load.value.shape, load.args)
    return load.position


def unravel(shape: Shape, position: Dim) -> tuple[Expr, ...]:
    """The inverse of `offset`."""
    quotients = [as_index(0) if product(shape[: k + 1]) == 1 else as_index(position) // product(shape[k + 1 :])
                 for k in range(len(shape))]  # fmt: skip
    return tuple(q - quotients[k - 1] * shape[k] if k else q for k, q in enumerate(quotients))


def stride(e: Expr, variable: Expr) -> Dim | None:
    """How much an index grows with each step of `variable`, or None if it does not grow evenly."""
    step: Terms = {}
    for monomial, c in terms(e).items():
        moving = [a for a in monomial if variable in a.free]
        if moving and moving != [variable]:
            return None
        if moving:
            step[tuple(a for a in monomial if a is not variable)] = c
    return as_dim(from_terms(step))


def evaluate(e: Dim, value_of: Callable[[Expr], int]) -> int:
    """A size or a condition on sizes, given the value of each `size`."""
    if not isinstance(e, Expr):
        return int(e)
    if e.op == "size":
        return value_of(e)
    if e.op == "const":
        return int(e.value)
    values = [evaluate(a, value_of) for a in e.args]
    if e.op == "poly":
        return sum(c * math.prod(values[p] for p in positions) for positions, c in e.value)
    if e.op == "floordiv":
        return values[0] // values[1] if values[1] else 0
    if e.op in ("min", "max"):
        return min(values) if e.op == "min" else max(values)
    if e.op == "select":
        return values[1] if values[0] else values[2]
    return values[0] if e.op == "cast" else int(_FOLD[e.op](*values))


def hint(e: Dim) -> int:
    """The value of a size at the shapes that the graph was bound with."""
    return evaluate(e, lambda s: s.value.hint)
