"""The table of rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar


@dataclass(frozen=True)
class Rule:
    """The meaning of one operator.

    `expand` takes the arguments of the operator's schema, with the defaults filled in and without those that say where
    a tensor lies in memory. A tensor is a core node, a size is a `Dim`, and any other number that is not known at
    capture is a node without axes. An argument named `dtype` is the name of the result's dtype. What `expand` returns
    is cast to the dtypes that PyTorch gives.
    """

    expand: Callable[..., Any]
    results: int | None = None  # it gives only the first few results; the others serve PyTorch's own backward pass
    # writes(arguments) gives the positions of those that it updates as states. Their new values follow the results.
    writes: Callable[[Sequence[Any]], Sequence[int]] = lambda arguments: ()
    is_identity: Callable[[Sequence[Any]], bool] = lambda arguments: False  # eager PyTorch returns the tensor itself


RULES: dict[str, Rule] = {}
Expand = TypeVar("Expand", bound=Callable[..., Any])


def rule(*names: str, **fields: Any) -> Callable[[Expand], Expand]:
    """Record the rule of those operators: "max.dim" is one overload, and "add" is all that have no rule of their own.

    A rule also serves the operator's in-place and `out=` forms.
    """

    def record(expand: Expand) -> Expand:
        for name in names:
            assert name not in RULES, f"two rules are named {name}"
            RULES[name] = Rule(expand, **fields)
        return expand

    return record
