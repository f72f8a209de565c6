"""The long tail: an operator with no rule, as a graph of other operators, by PyTorch's own decomposition."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import make_fx


def _decomposition(target: Any) -> Callable[..., Any] | None:
    if not isinstance(target, torch._ops.OpOverload) or not torch._C._dispatch_has_kernel(target.name()):
        return None
    return target if target._can_decompose() else decomposition_table.get(target)


def decomposed(node: fx.Node) -> fx.GraphModule | None:
    """A graph of the node's `all_input_nodes` that gives its result, if PyTorch has one for these arguments.

    It is made for one node at a time, since decomposing a whole graph would drop its `detach` calls.
    """
    function, sources = _decomposition(node.target), node.all_input_nodes
    values = [source.meta["val"] for source in sources]
    fake_mode = detect_fake_mode([*values, node.meta.get("val")])
    if function is None or fake_mode is None:
        return None

    def run(*given: Any) -> Any:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), dict(zip(sources, given, strict=True)).__getitem__)
        return function(*args, **kwargs)

    try:
        with fake_mode, enable_python_dispatcher():
            return make_fx(run)(*(x.detach() if isinstance(x, torch.Tensor) else x for x in values))
    except (RuntimeError, AssertionError, TypeError):  # it depends on the values, or is not written for this case
        return None
