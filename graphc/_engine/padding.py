"""The graph for inputs that are padded with 0, whose lookups skip the padding."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from typing import Any

from graphc._calling import padding
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Call, Entry, Variable
from graphc.passes.operators import OPERATORS
from graphc.runtime.errors import InvalidValueError


def refuse_hidden_padding(outputs: Sequence[Entry], name: str) -> None:
    """For an input whose zeros are not its padding. A lookup by it has to state a `padding_id` of its own."""
    if skipping_padding(outputs, [name], counts_stated=False)[1]:
        raise InvalidValueError(
            f"{name!r} was computed from padded lists, and is not zero at just their padding, so a lookup cannot skip "
            "that. Feed the lists as they are and compute the ids inside the graph, or state the lookup's padding_id."
        )


def skipping_padding(
    outputs: Sequence[Entry], padded: Collection[str], counts_stated: bool = True
) -> tuple[list[Entry], set[str]]:
    """The graph whose lookups by the `padded` inputs read zeros at the padding, and the inputs that are looked up by.

    A node that need not change stays, so a graph that has been through this comes back as it is.
    """
    new: dict[Entry, Entry] = {}
    real: dict[Entry, Entry] = {}  # see `graphc/_calling/padding.py`
    sources: dict[Entry, set[str]] = {}
    looked_up: set[str] = set()
    found: Any
    for node in graph.nodes(outputs):
        if isinstance(node, Variable) and node.name in padded:
            entry = Entry(node)
            new[entry], real[entry], sources[entry] = entry, entry, {node.name}
        if not isinstance(node, Call):
            continue
        inputs = {role: new.get(entry, entry) for role, entry in zip(node.input_names, node.inputs, strict=True)}
        masks = {role: real[entry] for role, entry in inputs.items() if entry in real}
        names = {name for entry in inputs.values() for name in sources.get(entry, ())}
        run = _calls_beside(node)
        if (role := padding.padded_role(node.operator, node.attrs, masks)) is None:
            results = _outputs(dataclasses.replace(node, inputs=tuple(inputs.values())), node)
            found = masks and padding.real_of_result(run, node.operator, inputs, node.attrs, masks, _unlisted(results))
        else:
            made = padding.looked_up(run, node.operator, inputs, node.attrs, masks, role).node
            results = _outputs(dataclasses.replace(made, name=node.name, extra=node.extra), node)
            found = padding.real_of_rows(run, masks[role], results[0])
            if counts_stated or node.attrs.get("padding_id") is None:
                looked_up |= sources[inputs[role]]
        new |= {Entry(node, k): result for k, result in enumerate(results)}
        if found:
            real |= zip(results, found if isinstance(found, list) else [found], strict=True)
            sources |= dict.fromkeys(results, names)
    return [new.get(entry, entry) for entry in outputs], looked_up


def _outputs(made: Call, old: Call) -> list[Entry]:
    same = (made.operator, made.inputs, made.attrs) == (old.operator, old.inputs, old.attrs)
    return [Entry(old if same else made, k) for k in range(made.operator.outputs(made.attrs))]


def _unlisted(entries: list[Entry]) -> Any:
    return entries[0] if len(entries) == 1 else entries


def _calls_beside(node: Call) -> padding.Run:
    """Makes calls that have the line of `node`, and names that follow from its own."""
    numbers = itertools.count()

    def run(name: str, *inputs: Entry, **given: Any) -> Any:
        operator, attrs = OPERATORS[name], OPERATORS[name].parse(given)
        roles = operator.input_names(attrs, len(inputs))
        call = Call(f"{node.name}_padding{next(numbers)}", node.location, operator, inputs, roles, attrs)
        return _unlisted([Entry(call, k) for k in range(operator.outputs(attrs))])

    return run
