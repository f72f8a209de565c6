"""Makes the calls of graphc's graph: one for each use of a rule, with the user's line."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import fx

from graphc.passes.ir import core, mode
from graphc.passes.ir.graph import Call, Constant, Entry
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.record import Operator
from graphc.runtime.errors import UNKNOWN, Location
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS
from graphc.runtime.memory.store import Store
from graphc.torch._aten.operands import as_node

DTYPES = {getattr(torch, name): name for name in ("bool", "uint8", "int8", "int32", "int64", "float32", "float64")}
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_LIBRARIES = ("<", f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/")


def location_of(node: fx.Node) -> Location:
    """The innermost line that made the node and is neither PyTorch's nor graphc's."""
    if "location" in node.meta:
        return node.meta["location"]
    frames = (Location(file, int(line)) for file, line in reversed(_FRAME.findall(node.meta.get("stack_trace") or "")))
    return next((frame for frame in frames if not frame.file.startswith(_LIBRARIES)), UNKNOWN)


@dataclass(frozen=True)
class Number:
    """A Python number that is not known at capture, such as a size."""

    entry: Entry


@dataclass(frozen=True)
class _Input:
    """Stands for one of a call's inputs among its arguments."""

    position: int
    is_number: bool

    def __repr__(self) -> str:
        return f"arg{self.position}"

    def of(self, inputs: Sequence[Node]) -> Node | expr.Dim:
        x = inputs[self.position]
        if self.is_number and x.op == "map" and not x.inputs and x.dtype == "int64":
            return expr.as_dim(expr.as_index(x.attrs["function"]))
        return x


def each(function: Callable[[Any], Any], nest: Any) -> Any:
    """`function` of each item in nested lists, which become tuples."""
    is_nested = isinstance(nest, list | tuple) and not isinstance(nest, Entry)
    return tuple(each(function, item) for item in nest) if is_nested else function(nest)


@functools.cache
def _operator(name: str, function: Callable[..., Any]) -> Operator:
    def expand(*inputs: Node, args: tuple, kwargs: tuple, dtypes: tuple[str | None, ...], detached: bool) -> list[Node]:
        args, kwargs = each(lambda x: x.of(inputs) if isinstance(x, _Input) else x, (args, kwargs))
        made = function(*args, **dict(kwargs))
        pairs = zip(made if isinstance(made, list | tuple) else [made], dtypes, strict=True)
        results = [as_node(x, dtype) if dtype else x for x, dtype in pairs]
        return [core.stop_gradient(x) if detached and x.inputs and x.dtype in FLOATS else x for x in results]

    return Operator(name, expand, variadic=True, outputs=lambda attrs: len(attrs["dtypes"]))


def call(
    name: str,
    location: Location,
    operator: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    dtypes: Sequence[str | None] = (None,),
    detached: bool = False,
    extra: Mapping[str, str] | None = None,
) -> list[Entry]:
    """The results of `function`, for arguments among which entries stand for tensors."""
    inputs: list[Entry] = []

    def numbered(x: Any) -> Any:
        if not isinstance(x, Entry | Number):
            return x
        inputs.append(x.entry if isinstance(x, Number) else x)
        return _Input(len(inputs) - 1, isinstance(x, Number))

    given, named = each(numbered, (args, tuple((kwargs or {}).items())))
    attrs = {"args": given, "kwargs": named, "dtypes": tuple(dtypes), "detached": detached}
    roles = tuple(f"arg{k}" for k in range(len(inputs)))
    node = Call(name, location, _operator(operator, function), tuple(inputs), roles, attrs, extra or {})
    return [Entry(node, k) for k in range(len(dtypes))]


def constant(name: str, location: Location, tensor: torch.Tensor) -> Entry:
    return Entry(Constant(name, location, Store("dense", tensor.shape, [tensor.numpy(force=True).copy()])))


def _with_writes(output: Node, written: Sequence[tuple[Node, Node]]) -> Node:
    for variable, value in written:
        mode.update_state(variable, value)
    return output


def storing(output: Entry, written: Mapping[Entry, Entry]) -> Entry:
    """`output`, in a program that then overwrites each variable in `written`."""
    if not written:
        return output
    arguments = [output, list(written.items())]
    return call(f"{output.node.name}_stored", output.node.location, "store", _with_writes, arguments)[0]


def _total(*checks: Node) -> Node:
    return functools.reduce(core.add, (core.cast(check, "int32") for check in checks))


def checking(checks: Sequence[Entry]) -> list[Entry]:
    """Further outputs for a program that has to make the checks, since one that no output needs would be dropped."""
    return call("<checks>", checks[0].node.location, "check", _total, checks) if checks else []
