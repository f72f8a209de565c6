"""Tensors that share memory. The graph has only values, so an edit of a view makes a new value of its base."""

from __future__ import annotations

from collections.abc import Callable

from graphc.passes.ir import core
from graphc.passes.ir.graph import Entry
from graphc.passes.ir.nodes import Node
from graphc.runtime.errors import UnsupportedError
from graphc.torch._aten.operands import with_value
from graphc.torch._aten.rules.scatters import put_rows
from graphc.torch._aten.rules.shapes import with_slice


class Tensor:
    """A tensor with memory of its own, and the value that it holds at this point of the forward pass."""

    def __init__(self, value: Entry) -> None:
        self.value = value

    def read(self) -> Entry:
        return self.value

    def write(self, value: Entry, write_back: Callable[[Entry, Entry, Entry], Entry]) -> None:
        self.value = value


class View(Tensor):
    """A tensor in the memory of `base`. `remake` gives its value once the base has another."""

    def __init__(self, value: Entry, base: Tensor, remake: Callable[[Entry], Entry]) -> None:
        super().__init__(value)
        self.base, self.remake, self.made_from = base, remake, base.read()

    def read(self) -> Entry:
        if (current := self.base.read()) != self.made_from:
            self.value, self.made_from = self.remake(current), current
        return self.value

    def write(self, value: Entry, write_back: Callable[[Entry, Entry, Entry], Entry]) -> None:
        whole = self.base.read()  # after an earlier edit, `value` no longer shows where in the base this view lies
        self.base.write(write_back(whole, self.remake(whole), value), write_back)
        self.value, self.made_from = value, self.base.read()


def written_back(base: Node, view: Node, value: Node) -> Node:
    """`base` once `view`, which core operations made from it, holds `value`. It undoes them one at a time."""
    while view is not base:
        source, attrs = view.inputs[0], view.attrs
        if view.op == "reshape":
            value = core.reshape(value, source.shape)
        elif view.op == "transpose":
            value = core.transpose(value, [attrs["axes"].index(k) for k in range(view.ndim)])
        elif view.op == "slice":
            value = with_slice(source, value, attrs["axis"], attrs["start"], attrs["step"])
        elif view.op == "take" and not view.inputs[1].ndim:
            value = put_rows(source, view.inputs[1], value)
        elif view.op == "custom":  # the view is detached, so the edit is no part of the base's gradient
            value = with_value(source, value)
        else:
            raise UnsupportedError("it edits a view in which elements may share memory. Clone the view first")
        view = source
    return value
