"""`einsum`, as transposes, sums and matrix products."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import along
from graphc.passes.operators.parameters import Kind
from graphc.passes.operators.record import operator
from graphc.passes.operators.samples import example, sample
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim

_TERM = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"


def _read_subscripts(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text := value.replace(" ", "")):
        raise ValueError(value)
    return text


Subscripts = Annotated[str, Kind(_read_subscripts, "subscripts such as 'ij,jk->ik'", "str")]


class _Term(NamedTuple):
    """An array with a label on each axis. The axes of an ellipsis are labelled by their distance from its end."""

    x: Node
    labels: list[str]

    def arranged(self, labels: Sequence[str]) -> Node:
        return core.transpose(self.x, [self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[str]) -> "_Term":
        axes = [k for k, label in enumerate(self.labels) if label not in kept]
        return _Term(core.reduce("add", self.x, axes), [label for label in self.labels if label in kept])


def _labels(term: str, hidden: int) -> list[str]:
    before, dots, after = term.partition("...")
    return [*before, *(str(k) for k in reversed(range(hidden if dots else 0))), *after]


def _parsed(subscripts: str, arrays: Sequence[Node]) -> tuple[list[_Term], list[str]]:
    left, arrow, right = subscripts.partition("->")
    texts = left.split(",")
    if len(texts) != len(arrays):
        raise InvalidValueError(f"{subscripts!r} names {len(texts)} arrays, and there are {len(arrays)}")
    hidden = [x.ndim - len(text.replace(".", "")) for text, x in zip(texts, arrays, strict=True)]
    terms = [_Term(x, _labels(text, n)) for x, text, n in zip(arrays, texts, hidden, strict=True)]
    for text, (x, labels) in zip(texts, terms, strict=True):
        if len(labels) != x.ndim:
            raise ShapeError(f"{text!r} does not name the axes of shape {dims.concrete(x.shape)}")
    counts = Counter(filter(str.isalpha, left))
    right = right if arrow else "..." + "".join(sorted(label for label, n in counts.items() if n == 1))
    for label in filter(str.isalpha, right):
        if label not in counts or right.count(label) > 1:
            raise InvalidValueError(f"the result of {subscripts!r} names {label!r} twice, or no array has it")
    if max(hidden) and "..." not in right:
        raise InvalidValueError(f"the result of {subscripts!r} needs '...' for the axes that have no letter")
    return terms, _labels(right, max(hidden))


def _diagonal(term: _Term) -> _Term:
    """The term with each label once."""
    for first, second in itertools.combinations(range(term.x.ndim), 2):
        if term.labels[first] == term.labels[second]:
            if not dims.same(term.x.shape[first], term.x.shape[second]):
                raise ShapeError(f"the axes {term.labels[first]!r} of shape {dims.concrete(term.x.shape)} differ")
            rest = [k for k in range(term.x.ndim) if k != second]
            runs = core.transpose(term.x, [*rest, second])
            ids = core.broadcast(along(core.iota(runs.shape[-1]), first, len(rest)), runs.shape[:-1])
            return _diagonal(_Term(core.pick(runs, ids), [term.labels[k] for k in rest]))
    return term


def _lengths(terms: Sequence[_Term]) -> dict[str, Dim]:
    lengths: dict[str, Dim] = {}
    for x, labels in terms:
        for label, n in zip(labels, x.shape, strict=True):
            try:
                [lengths[label]] = core.broadcast_shape((lengths.get(label, 1),), (n,))
            except ShapeError:
                name = repr(label) if label.isalpha() else "an axis of '...'"
                raise ShapeError(f"{name} has the lengths {expr.hint(lengths[label])} and {expr.hint(n)}") from None
    return lengths


def _product(a: _Term, b: _Term, kept: Collection[str], lengths: dict[str, Dim]) -> _Term:
    a, b = a.summed_to({*kept, *b.labels}), b.summed_to({*kept, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    stack, inner = [s for s in shared if s in kept], [s for s in shared if s not in kept]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))

    def grouped(term: _Term, *groups: list[str]) -> Node:
        shape = [*(lengths[s] for s in stack), *(expr.product(lengths[s] for s in group) for group in groups)]
        return core.reshape(term.arranged([*stack, *itertools.chain(*groups)]), shape)

    if not inner:
        result = core.multiply(grouped(a, rows, []), grouped(b, [], columns))
    elif not rows and not columns:
        result = core.reduce("add", core.multiply(grouped(a, inner), grouped(b, inner)), [len(stack)])
    else:
        result = core.matmul(grouped(a, rows, inner), grouped(b, inner, columns))
    labels = [*stack, *rows, *columns]
    return _Term(core.reshape(result, [lengths[label] for label in labels]), labels)


@operator(
    "einsum",
    positional=("subscripts",),
    ignored=("optimize", "num_args"),
    reference=lambda *operands, subscripts: np.einsum(subscripts, *operands),
    example=example([[1, 2], [3, 4]], [1, 1], subscripts="ij,j->i"),
    samples=[
        sample((5, 6), (6, 4), subscripts="ij,jk"),
        sample((5, 4), (5, 4), subscripts="bd,bd->b"),
        sample((2, 3, 4), (1, 5, 4), subscripts="...qd,...kd->...kq"),
        sample((4, 4), (3,), subscripts="ii,j->ji"),
        sample((5, 3), (3, 2, 4), (5, 4), subscripts="bi,ioj,bj->"),
    ],
)
def einsum(*operands: Node, subscripts: Subscripts) -> Node:
    """`np.einsum`: sums of products over named axes, as in `einsum("bqd,bkd->bqk", queries, keys)`.

    Of three or more arrays, the pair with the smallest result is multiplied first.
    """
    terms, result = _parsed(subscripts, operands)
    terms = [_diagonal(term) for term in terms]
    lengths = _lengths(terms)
    terms = [_Term(core.broadcast(x, [lengths[label] for label in labels]), labels) for x, labels in terms]

    def kept(pair: tuple[int, ...]) -> set[str]:
        later = {*result, *(label for k, term in enumerate(terms) if k not in pair for label in term.labels)}
        return later & {label for k in pair for label in terms[k].labels}

    def size(pair: tuple[int, ...]) -> int:
        return expr.hint(expr.product(lengths[label] for label in kept(pair)))

    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=size)
        terms[i] = _product(terms[i], terms[j], kept((i, j)), lengths)
        del terms[j]
    return terms[0].summed_to(result).arranged(result)
