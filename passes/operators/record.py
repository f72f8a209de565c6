"""What an operator is: one record, from which `sym`, `nd`, the manual and the tests are all made."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.masks import as_numbers
from graphc.passes.operators.parameters import REQUIRED, Parameter, kind_of
from graphc.passes.operators.samples import Sample
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, suggestion
from graphc.runtime.ir.expr import Shape

Attrs: TypeAlias = Mapping[str, Any]
Shapes: TypeAlias = Mapping[str, Shape]
MOST_IN_NUMPY = 2**17  # elements of an input or a result of `in_numpy`; threads gain on more
_MOST_OUTPUTS = 2**20  # each is an object, so a mistaken count would exhaust the memory


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    name: str
    # expand(*inputs, **attrs) builds the outputs from `passes.core`. Shapes, storage, gradient and code follow.
    expand: Callable[..., Node | Sequence[Node]]
    # infer(known shapes by input name, every input name, attrs) gives the shapes that follow for the other inputs.
    infer: Callable[[Shapes, Sequence[str], Attrs], Shapes] | None = None
    ids: tuple[str, ...] = ()  # inputs that hold ids: int64 by default, and without a gradient
    indexes: tuple[str, ...] = ()  # those of the ids at which a mask selects, and does not count as 0 and 1
    labels: tuple[str, ...] = ()  # inputs that are the labels of a loss
    auxiliary: tuple[str, ...] = ()  # inputs that are states of the operator's own
    typed_by_dtype: tuple[str, ...] = ()  # inputs whose default dtype is the `dtype` parameter, where that is set
    multiplies: bool = False  # it is a matrix product, which reads only the rows that a csr first input names
    moves: bool = False  # it only moves elements, so that its inputs are ids if its outputs are
    elementwise: bool = False  # it is arithmetic, which computes each element from those at the same place
    selects: bool = False  # an output may lack some of the elements that it moves, and so says nothing of those
    numbered_outputs: bool = False  # outputs are named NAME_output0, NAME_output1, ..., even if there is one
    outputs: Callable[[Attrs], int] = lambda attrs: 1
    # An input of dtype bool reaches `expand` as numbers, unless the operator `moves` it or takes masks.
    takes_masks: bool = False
    is_test: bool = False  # its result is 1 where a condition holds, and 0 elsewhere

    trains_differently: bool = False  # it gives another result in training than in prediction
    in_loops: Literal["start", "end"] | None = None  # the calls that follow a start, up to an end, are a loop's body

    aliases: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # the last inputs, which a call may lack
    needs: Mapping[str, Callable[[Attrs], bool]] = field(default_factory=dict)  # optional inputs that attrs decide on
    variadic: bool = False  # its one input stands for any number, named arg0, arg1, ...
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    positional: tuple[str, ...] = ()  # the inputs and parameters, in the order that a call gives them
    ignored: tuple[str, ...] = ()  # MXNet's keywords that have no bearing on the result
    created: Mapping[str, Attrs] = field(default_factory=dict)  # settings of the variables made for missing inputs
    mxnet_defaults: Attrs = field(default_factory=dict)  # where a graph from MXNet's files has other defaults
    on_csr: Operator | None = None  # what the call means if its first input is csr, where that is something else
    # on_arrays(inputs by name, attrs, out) runs a call on arrays itself, for an operator that changes them in place.
    on_arrays: Callable[..., Any] | None = None
    # in_numpy(values, **attrs) gives the same result for a small dense array, or None to leave the call to compiled
    # code. It is for parameters that change from call to call, each value of which would be another program.
    in_numpy: Callable[..., Any] | None = None
    # joined_by(attrs) names the operator, with its attrs, that joins the results for groups of a variadic one's inputs.
    joined_by: Callable[[Attrs], tuple[str, Attrs]] | None = None
    # The part that its parameter `scalar` plays, where the value can decide the result's storage or the code.
    scalar_role: Literal["factor", "numerator", "power"] | None = None
    method: bool = False  # symbols and arrays have it as a method

    doc: str = ""
    example: Sample | None = None
    # reference(*NumPy inputs, **attrs) gives the outputs outside training. It serves tests and docstrings only.
    reference: Callable[..., Any] | None = None
    reads_pattern: bool = False  # it is defined on stored entries: `reference` also gets `pattern=`, its first input's
    # reference_gradient(head, *NumPy inputs, **attrs) is the first input's gradient, where that is no derivative.
    reference_gradient: Callable[..., Any] | None = None
    samples: Sequence[Sample] = ()
    is_random: bool = False  # it has no reference and no example, and its tests are statistical

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def numbers_outputs(self, attrs: Attrs) -> bool:
        return self.numbered_outputs or self.outputs(attrs) > 1

    def parse(self, given: Attrs, called: str | None = None) -> dict[str, Any]:
        """Every parameter's value, from those that are given as Python values or as text."""
        owner = called or self.name
        for key in given:
            if key not in self.parameters and key not in self.ignored:
                nearest = suggestion(key, [*self.parameters, *self.inputs, "name"])
                raise InvalidTypeError(f"{owner} has no argument {key!r}.{nearest}")
        attrs = {}
        for key, parameter in self.parameters.items():
            if key in given and (given[key] is not None or parameter.default is REQUIRED or parameter.kind.takes_none):
                attrs[key] = parameter.parse(given[key], owner)
            elif parameter.default is REQUIRED:
                raise InvalidTypeError(f"{owner} needs the argument {key!r}: {parameter.kind.expected}")
            else:
                attrs[key] = parameter.default
        if self.outputs(attrs) > _MOST_OUTPUTS:
            raise InvalidValueError(f"{owner} would have {self.outputs(attrs)} outputs; the most is {_MOST_OUTPUTS}")
        return attrs

    def input_names(self, attrs: Attrs, count: int) -> tuple[str, ...]:
        """The inputs of a call that gives the first `count` of them."""
        if self.variadic:
            return tuple(f"arg{k}" for k in range(count))
        return tuple(
            name
            for k, name in enumerate(self.inputs)
            if (self.needs[name](attrs) if name in self.needs else name not in self.optional or k < count)
        )


OPERATORS: dict[str, Operator] = {}
Expand = TypeVar("Expand", bound=Callable[..., Any])


def operator(name: str, *aliases: str, **fields: Any) -> Callable[[Expand], Expand]:
    """Record the decorated function as the `expand` of an operator, with any other `fields` of `Operator`.

    Its positional arguments are the inputs, its keyword-only ones the parameters, whose annotations come from
    `parameters.py`, and its docstring is the operator's. A name that starts with `_contrib_` goes to `contrib`, and
    any other that starts with an underscore to `_internal`.
    """

    def record(expand: Expand) -> Expand:
        arguments = inspect.signature(expand).parameters.values()
        inputs = [a for a in arguments if a.kind != a.KEYWORD_ONLY]
        variadic = any(a.kind == a.VAR_POSITIONAL for a in inputs)
        derived: dict[str, Any] = {
            "aliases": aliases,
            "inputs": tuple(a.name for a in inputs),
            "optional": tuple(a.name for a in inputs if a.default is None),
            "variadic": variadic,
            "parameters": {
                a.name: Parameter(a.name, kind_of(a.annotation), a.default) for a in arguments if a not in inputs
            },
            "positional": () if variadic else tuple(a.name for a in arguments),
            "doc": inspect.cleandoc(expand.__doc__ or ""),
        }
        made = Operator(name, _as_users_call_it(expand, derived | fields), **(derived | fields))
        for key in (name, *aliases):
            assert key not in OPERATORS, f"two operators are named {key}"
            OPERATORS[key] = made
        return expand

    return record


def _as_users_call_it(expand: Callable[..., Any], fields: Attrs) -> Callable[..., Node | Sequence[Node]]:
    """Masks count as 0 and 1, and a result without axes gets the shape (1,), as in MXNet."""
    ids = {k for k, name in enumerate(fields["inputs"]) if name in fields.get("ids", ())}

    def without_masks(inputs: Sequence[Node]) -> list[Node]:
        values = [x for k, x in enumerate(inputs) if k not in ids]
        numbers = iter(values if fields.get("moves") else as_numbers(values))
        return [as_numbers([x], "int64")[0] if k in ids else next(numbers) for k, x in enumerate(inputs)]

    def lifted(x: Node) -> Node:
        return x if x.ndim else core.reshape(x, (1,))

    @functools.wraps(expand)
    def checked(*inputs: Node, **attrs: Any) -> Node | Sequence[Node]:
        counts = not fields.get("takes_masks") and any(x.dtype == "bool" for x in inputs)
        result = expand(*(without_masks(inputs) if counts else inputs), **attrs)
        return lifted(result) if isinstance(result, Node) else [lifted(x) for x in result]

    return checked


def same_shapes(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    """The `infer` of an operator whose inputs usually have one shape."""
    return {name: shape for shape in list(known.values())[:1] for name in names if name not in known}
