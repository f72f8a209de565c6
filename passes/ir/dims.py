"""Questions about sizes that may change from call to call.

A dimension is an int or an expression in sizes. A question is answered for the shapes at hand, and the answer is
recorded as a guard: the compiled program serves all shapes for which its guards hold. A guard on a size that the
program finds, such as the length of a selection, is checked by the program instead, and is an error if it fails.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, Shape

_guessing: ContextVar[bool] = ContextVar("guessing", default=False)
_guards: ContextVar[list[Expr] | None] = ContextVar("guards", default=None)


@contextmanager
def recording() -> Iterator[list[Expr]]:
    guards: list[Expr] = []
    token = _guards.set(guards)
    try:
        yield guards
    finally:
        _guards.reset(token)


@contextmanager
def guessing() -> Iterator[None]:
    """Take any two dimensions to fit, for questions about dtype and storage that are asked without shapes."""
    token = _guessing.set(True)
    try:
        yield
    finally:
        _guessing.reset(token)


def conditions() -> list[Expr]:
    """The guards that have been recorded so far."""
    guards = _guards.get()
    return [] if guards is None else guards


def found(name: str, hint: int, bound: Dim) -> Expr:
    """A length that the program finds. It is never taken for 1, which would be broadcast."""
    return expr.make("size", (), "index", expr.Size(name, max(2, hint), bound, found=True))


def found_sizes(n: Dim) -> set[Expr]:
    return {e for e in expr.walk(n) if e.op == "size" and e.value.found} if isinstance(n, Expr) else set()


def holds(condition: Expr | bool) -> bool:
    """Whether a comparison of dimensions is true."""
    if not isinstance(condition, Expr):
        return bool(condition)
    answer = bool(expr.hint(condition))
    guards = _guards.get()
    if condition.op != "const" and guards is not None:
        guards.append(condition if answer else ~condition)
    return answer


def same(a: Dim, b: Dim) -> bool:
    """Whether two dimensions are equal. Ask only where they have to be: `a == b` asks if they always are."""
    if a == b or _guessing.get():
        return True
    equal = expr.equal(expr.as_index(a), expr.as_index(b))
    if found_sizes(equal):
        conditions().append(equal)
        return True
    return holds(equal)


def same_shape(a: Shape, b: Shape) -> bool:
    unknown = _guessing.get() or any(map(found_sizes, (*a, *b)))
    alike = len(a) == len(b) if unknown else concrete(a) == concrete(b)
    return alike and all(same(m, n) for m, n in zip(a, b, strict=True))


def concrete(shape: Shape) -> tuple[int, ...]:
    """The shape at hand, for messages and estimates. It records no guard."""
    return tuple(expr.hint(n) for n in shape)


def unified(guards: list[Expr]) -> dict[Expr, Expr]:
    """The sizes that the guards equate with a constant or with other sizes, each with its replacement."""
    found: dict[Expr, Expr] = {}
    for guard in dict.fromkeys(guards):
        if guard.op == "eq" and not found_sizes(guard):
            sides = [expr.substitute(side, found) for side in guard.args]
            for a, b in (sorted(sides, key=lambda side: -side.serial), sides, sides[::-1]):
                if a.op == "size" and a not in set(expr.walk(b)) and b.op in ("size", "const"):
                    found = {s: b if value is a else value for s, value in found.items()} | {a: b}
                    break
    return found
