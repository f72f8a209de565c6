"""Storage inference: one rule for each core operation, from what it does to zeros.

Inside the compiler there are five layouts. `cols` and `csc` are the transposes of `rows` and `csr`; users see both
as csr. Keeping them apart is what lets a transpose that is undone, or a product with one, cost nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from graphc.passes.ir import algebra
from graphc.passes.ir.nodes import Node, Origin, ordered
from graphc.runtime.memory.store import LAYOUT_OF_STYPE

STYPE = {"dense": "default", "rows": "row_sparse", "csr": "csr", "cols": "csr", "csc": "csr"}
FLIPPED = {"dense": "dense", "rows": "cols", "cols": "rows", "csr": "csc", "csc": "csr"}
SPARSE_AXES = {"dense": (), "rows": (0,), "cols": (1,), "csr": (0, 1), "csc": (1, 0)}  # the major axis first


@dataclass(frozen=True)
class Storage:
    """A node's layout, and `why`, as a phrase that follows "because". `causes` are the operands that decided it."""

    layout: str
    why: str
    causes: tuple[int, ...] = ()
    joins: str = "same"  # how the patterns of the causes make this one: same, union or intersection
    densifies: tuple[int, ...] = ()  # the operands for which there is no native rule
    remedy: str = ""
    born_sparse: bool = False  # made from dense values: a dense consumer gets those, and that is no fallback
    every_row: bool = False  # csr with an entry in each row

    @property
    def stype(self) -> str:
        return STYPE[self.layout]


def _sparse(operands: Sequence[Storage]) -> tuple[int, ...]:
    return tuple(k for k, s in enumerate(operands) if s.layout != "dense")


def _all_dense(operands: Sequence[Storage]) -> Storage:
    return Storage("dense", "its inputs are dense" if operands else "it is made dense", tuple(range(len(operands))))


def _fallback(operands: Sequence[Storage], why: str, remedy: str) -> Storage:
    return Storage("dense", why, _sparse(operands), densifies=_sparse(operands), remedy=remedy)


def _like(operands: Sequence[Storage], k: int, why: str) -> Storage:
    return Storage(operands[k].layout, why, (k,), every_row=operands[k].every_row)


def _union(operands: Sequence[Storage], members: Sequence[int], why: str) -> Storage:
    layouts = {operands[k].layout for k in members}
    return Storage(layouts.pop() if len(layouts) == 1 else "csr", why, tuple(members), "union")


def _map(node: Node, operands: Sequence[Storage]) -> Storage:
    function, pattern_of, sparse = node.attrs["function"], node.attrs["pattern_of"], _sparse(operands)
    # An operand that is broadcast along an axis on which it is sparse has no pattern to give.
    spread = [{a for a, n in enumerate(x.shape) if n == 1 != node.shape[a]} for x in node.inputs]
    able = [k for k in sparse if spread[k].isdisjoint(SPARSE_AXES[operands[k].layout])]
    if pattern_of in able:
        return _like(operands, pattern_of, "it is computed only where its input is stored")
    zeroing = [k for k in able if algebra.vanishes(function, [k])]
    if zeroing:
        first = min(zeroing, key=lambda k: len(SPARSE_AXES[operands[k].layout]) == 1)
        members = (first, *(k for k in zeroing if k != first))
        return replace(_like(operands, first, "it is zero wherever its input is"), causes=members, joins="intersection")
    needed = [k for k in able if not algebra.vanishes(function, [j for j in able if j != k])]
    for together in (needed, able):
        if together and algebra.vanishes(function, together):
            return _union(operands, together, "it is zero wherever all its sparse inputs are")
    whole = tuple(k for k in range(len(operands)) if k not in sparse and not spread[k])
    if whole:
        return Storage("dense", "a sparse value is combined with a dense one of the same shape", whole)
    if not able:
        why = "broadcasting repeats a sparse value along the axis on which it is sparse"
        return _fallback(operands, why, "convert")
    known = algebra.arguments(function)
    at_zero = algebra.with_zeros(function, (known[k] for k in able if k in known))
    if at_zero.op == "const":
        return _fallback(operands, f"it turns every zero into {at_zero.value:g}", "stored_values")
    return _fallback(operands, "it spreads a broadcast operand over every zero", "stored_values")


def _reduce(node: Node, operands: Sequence[Storage]) -> Storage:
    layout = operands[0].layout
    if layout in ("rows", "cols") and SPARSE_AXES[layout][0] not in node.attrs["axes"]:
        return _like(operands, 0, "an absent row reduces to zero")
    return Storage("dense", "it combines the stored values along the sparse axis", (0,))


def _reshape(node: Node, operands: Sequence[Storage]) -> Storage:
    layout, old = operands[0].layout, node.inputs[0].shape
    if all(n == 1 for n in node.shape) and (layout != "rows" or not node.ndim):
        return Storage("dense", "it is a single number", (0,))
    if layout == "rows" and (node.shape[0] != 1 or old[0] == 1):
        return Storage("rows", "a reshape only moves rows", (0,))
    if node.ndim == 1:
        return Storage("rows", "each stored value becomes a row", (0,))
    if node.ndim == 2:
        return Storage("cols" if layout == "rows" else "csr", "a reshape only moves the stored values", (0,))
    return _fallback(operands, f"no sparse type holds the stored values in {node.ndim} dimensions", "convert")


def _transpose(node: Node, operands: Sequence[Storage]) -> Storage:
    if node.ndim == 2:
        return replace(
            operands[0], layout=FLIPPED[operands[0].layout], why="it is a transpose", causes=(0,), densifies=()
        )
    if node.attrs["axes"][0] == 0:
        return _like(operands, 0, "the rows stay in place")
    return _fallback(operands, "it moves the sparse axis of an array of more than two dimensions", "first_axis")


def _concat(node: Node, operands: Sequence[Storage]) -> Storage:
    if len(_sparse(operands)) == len(operands):
        return _union(operands, range(len(operands)), "all its parts are sparse")
    return _fallback(operands, "it joins a sparse part to a dense one", "sparse_parts")


def _take(node: Node, operands: Sequence[Storage]) -> Storage:
    if operands[0].layout == "rows":
        return Storage("dense", "a lookup gives a row for each id")
    if node.ndim == 2:
        return Storage("cols" if operands[0].layout == "cols" else "csr", "it looks up sparse rows", (0,))
    return _fallback(operands[:1], "csr holds two dimensions, and these ids have more than one", "flat_ids")


def _matmul(node: Node, operands: Sequence[Storage]) -> Storage:
    a, b, pattern_of = operands[0].layout, operands[1].layout, node.attrs["pattern_of"]
    if node.ndim > 2:
        if a == "rows" or b == "rows":
            return _like(operands, 0 if a == "rows" else 1, "an absent matrix gives a product of zeros")
        return _all_dense(operands)
    if (a in ("csr", "csc") and b in ("csr", "csc")) or (a, b) == ("csc", "cols"):
        return Storage("csr", "both factors are sparse", (0, 1))
    if a == "rows":
        return _like(operands, 0, "an absent row of the left factor gives an absent row")
    if a == "csc":
        return Storage("rows", "only the columns that the csr factor uses become rows", (0,), born_sparse=True)
    if a == "csr" and pattern_of == 0 and not operands[0].every_row:
        return Storage("rows", "only the rows that the csr gradient stores are not zero", (0,), born_sparse=True)
    if a == "dense" and (b == "csr" or (b == "csc" and pattern_of is None)):
        return Storage("cols", "only the columns that the csr factor uses are not zero", (1,), born_sparse=True)
    if a == "dense" and pattern_of == 1 and (b == "cols" or (b == "csc" and not operands[1].every_row)):
        return Storage("cols", "only the columns that the gradient stores are not zero", (1,), born_sparse=True)
    return Storage("dense", "the product sums over the stored values into every row", (0, 1))


def _made_sparse(node: Node, operands: Sequence[Storage]) -> Storage | None:
    """The operations whose result is sparse whatever their operands are."""
    match node.op:
        case "variable":
            layout = {"table": "rows"}.get(node.attrs["layout"], node.attrs["layout"])
            return Storage(layout, "the variable has that storage type")
        case "convert":
            return Storage(LAYOUT_OF_STYPE[node.attrs["stype"]], "it is converted")
        case "empty" if node.attrs["stype"]:
            return Storage(LAYOUT_OF_STYPE[node.attrs["stype"]], "it stores nothing")
        case "segment_sum":
            return Storage("rows", "only the rows that were looked up have a gradient", born_sparse=True)
        case "place" if node.ndim == 2:
            return Storage("csr", "only the picked elements have a gradient", born_sparse=True, every_row=True)
        case "pad" if node.attrs["lookup"] and operands[0].layout == "dense":
            return Storage("rows", "only the rows of the slice have a gradient", born_sparse=True)
    return None


def _kept(why: str) -> Callable[[Node, Sequence[Storage]], Storage]:
    return lambda node, operands: Storage(operands[0].layout, why, (0,))


def _read_in_place(node: Node, operands: Sequence[Storage]) -> Storage:
    return Storage("dense", "it reads chosen elements")


def _read_whole(node: Node, operands: Sequence[Storage]) -> Storage:
    return _fallback(operands, "it runs through every element along an axis, zeros included", "convert")


_RULES: dict[str, Callable[[Node, Sequence[Storage]], Storage]] = {
    "map": _map,
    "reduce": _reduce,
    "reshape": _reshape,
    "transpose": _transpose,
    "concat": _concat,
    "take": _take,
    "matmul": _matmul,
    "slice": _kept("a slice only moves the stored values"),
    "pad": _kept("a slice only moves the stored values"),
    "refuse": _kept("it is only checked"),
    "stored": _kept("it marks the stored values"),
    "empty": _kept("it has the storage type of its input"),
    "custom": lambda node, operands: replace(operands[0], causes=(0,), densifies=()),
    **dict.fromkeys(
        ("pick", "place", "at_stored", "assign", "take_along", "largest_term", "first_extreme"), _read_in_place
    ),
    **dict.fromkeys(("top_positions", "prefix_sums", "first_above", "rejection_draws"), _read_whole),
    "top_of_product": lambda node, operands: Storage("dense", "it holds the best of each row"),
    "ids": lambda node, operands: _fallback(operands, "ids are read one by one, zeros included", "convert"),
}


def decide(node: Node, operands: Sequence[Storage]) -> Storage:
    if (made := _made_sparse(node, operands)) is not None:
        return made
    return _RULES[node.op](node, operands) if _sparse(operands) else _all_dense(operands)


class Storages(dict[Node, Storage]):
    """The storage of any node, inferred when it is first asked for."""

    def __missing__(self, node: Node) -> Storage:
        self.infer([node])
        return self[node]

    def is_born_sparse(self, x: Node, consumer: Origin) -> bool:
        """Whether the operator at `consumer` got `x`, or what it made `x` from, straight from dense values."""
        sources = ordered([x], lambda n: [n.inputs[k] for k in self[n].causes] if n.origin == consumer else ())
        given = [n for n in sources if n.origin != consumer or not self[n].causes]
        return self[x].born_sparse or all(self[n].born_sparse for n in given if self[n].layout != "dense")

    def deciding_use(self, grad: Node) -> Origin:
        """Of the uses of a variable that its gradient sums over, the one that gave it its storage."""
        while grad.op in ("map", "transpose", "reshape") and self[grad].causes:
            part = grad.inputs[self[grad].causes[0]]
            if part.origin.phase == "forward" or part.op == "variable":
                break
            grad = part
        return grad.origin

    def infer(self, roots: Iterable[Node]) -> None:
        for node in ordered(roots, lambda n: () if n in self else n.inputs):
            if node not in self:
                self[node] = decide(node, [self[x] for x in node.inputs])
