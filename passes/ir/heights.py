"""Lengths that grow with the height of a table. `storage/heights.py` finds them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphc.passes.ir.nodes import Node

Axis = tuple[Node, int]
RANGE = -1  # in place of an axis number: the range that a node's ids choose from


@dataclass(frozen=True, eq=False)
class Tall:
    """Axes that have to grow together. `tables` are the variables among them, each with its axis."""

    tables: tuple[Axis, ...]
    looked_up: bool  # some value is read along it, by ids or through a csr matrix
    of_parameters: bool  # that value is computed from parameters alone
    one_hot: Node | None


class Height(int):
    """A length that grows with `tall`."""

    tall: Tall

    def __new__(cls, length: int, tall: Tall) -> Height:
        height = super().__new__(cls, length)
        height.tall = tall
        return height

    def __add__(self, other: Any) -> Any:
        return Height(int(self) + int(other), self.tall) if isinstance(other, int) else NotImplemented

    def __mul__(self, other: Any) -> Any:
        return Height(int(self) * int(other), self.tall) if isinstance(other, int) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__
