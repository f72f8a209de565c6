"""How a core node is stored, and the pieces from which the operations' storage rules are made.

Inside the compiler there are five layouts. `cols` and `csc` are the transposes of `rows` and `csr`; users see both
as csr. Keeping them apart is what lets a transpose that is undone, or a product with one, cost nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphc.passes.ir.nodes import Node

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


def sparse_operands(operands: Sequence[Storage]) -> tuple[int, ...]:
    return tuple(k for k, s in enumerate(operands) if s.layout != "dense")


def all_dense(operands: Sequence[Storage]) -> Storage:
    return Storage("dense", "its inputs are dense" if operands else "it is made dense", tuple(range(len(operands))))


def densifying(operands: Sequence[Storage], why: str, remedy: str) -> Storage:
    return Storage("dense", why, sparse_operands(operands), densifies=sparse_operands(operands), remedy=remedy)


def like(operands: Sequence[Storage], k: int, why: str) -> Storage:
    return Storage(operands[k].layout, why, (k,), every_row=operands[k].every_row)


def united(operands: Sequence[Storage], members: Sequence[int], why: str) -> Storage:
    layouts = {operands[k].layout for k in members}
    return Storage(layouts.pop() if len(layouts) == 1 else "csr", why, tuple(members), "union")


def kept(why: str) -> Callable[[Node, Sequence[Storage]], Storage]:
    return lambda node, operands: Storage(operands[0].layout, why, (0,))


def read_in_place(node: Node, operands: Sequence[Storage]) -> Storage:
    return Storage("dense", "it reads chosen elements")


def read_whole(node: Node, operands: Sequence[Storage]) -> Storage:
    return densifying(operands, "it runs through every element along an axis, zeros included", "convert")
