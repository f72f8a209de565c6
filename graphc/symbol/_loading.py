"""Reading a graph from JSON: graphc's own, or MXNet's of any version. Nothing in it is evaluated."""

from __future__ import annotations

import base64
import json
import os
from typing import Any, TypeVar

import numpy as np

from graphc._calling.absent import OUT_OF_SCOPE
from graphc._disk.access import reading
from graphc.ndarray import _sparse_creation
from graphc.ndarray._convert import as_store
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Entry
from graphc.passes.operators import OPERATORS, Operator
from graphc.passes.operators.parameters import Ints
from graphc.runtime.errors import FormatError, GraphcError, InvalidTypeError, Location, UnsupportedError, user_location
from graphc.runtime.memory.store import DTYPES, Store
from graphc.symbol import _building, _upgrading, _variables
from graphc.symbol._saving import CONSTANT, FORMAT, VARIABLE, VERSION
from graphc.symbol._symbol import Symbol
from graphc.symbol._translating import RENAMED, TRANSLATIONS, Translated, taken

T = TypeVar("T")
_FOREACH = "_foreach"


def load(fname: str | os.PathLike[str]) -> Symbol:
    """The symbol in a file that `Symbol.save` wrote, or in one of MXNet's `-symbol.json` files."""
    with reading(fname) as file:
        text = file.read()
    return _read(text, os.fspath(fname))


def load_json(json_str: str | bytes) -> Symbol:
    """The symbol in the text of such a file. MXNet's graphs keep its clipping of ids that are out of range.

    >>> sym.load_json(sym.relu(sym.var("x"), name="r").tojson()).list_outputs()
    ['r_output']
    """
    if not isinstance(json_str, str | bytes):
        raise InvalidTypeError(f"load_json takes a string, not {type(json_str).__name__}")
    return _read(json_str, "the JSON")


def _field(holder: Any, key: str, kind: type[T], default: Any = None) -> T:
    value = holder.get(key, default) if isinstance(holder, dict) else None
    if not isinstance(value, kind):
        raise FormatError(f"{key!r} is missing, or is not of type {kind.__name__}")
    return value


def _read(text: str | bytes, source: str) -> Symbol:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{source} is not a symbol: it is not valid JSON ({error})") from None
    try:
        return _symbol(document)
    except GraphcError as error:
        kind = UnsupportedError if isinstance(error, UnsupportedError) else FormatError
        raise kind(f"cannot load {source}: {error.message}") from None


def _operator(name: str) -> Operator | None:
    return OPERATORS.get(RENAMED.get(name, name))


def _symbol(document: Any) -> Symbol:
    described = _field(document, "nodes", list)
    ours = "format" in document
    if ours and (document["format"], document.get("version")) != (FORMAT, VERSION):
        found = f"{document['format']!r:.40}, version {document.get('version')!r:.20}"
        raise FormatError(f"its format is {found}; this graphc reads {FORMAT!r}, version {VERSION}")
    names = _operator_names(described) - {VARIABLE, CONSTANT, _FOREACH}
    if lacking := sorted(name for name in names if _operator(name) is None and name not in TRANSLATIONS):
        scope = " Layers for images and speech are out of scope." * bool({*lacking} & {*OUT_OF_SCOPE})
        raise UnsupportedError(f"graphc lacks these operators: {', '.join(lacking)}.{scope}")
    nodes = _nodes(described, user_location(), None if ours else _upgrading.version_of(document), {})
    heads = [_entry(head, nodes) for head in _field(document, "heads", list)]
    if not heads:
        raise FormatError("it has no outputs")
    graph.variables([entry.node for outputs in nodes for entry in outputs[:1]])  # which refuses settings that conflict
    return Symbol(heads, grouped=document.get("group") is True)


def _body(fields: dict[str, Any]) -> dict[str, Any]:
    bodies = _field(fields, "subgraphs", list)
    if len(bodies) != 1:
        raise FormatError(f"a loop has {len(bodies)} bodies; expected 1")
    return bodies[0]


def _operator_names(described: list[Any]) -> set[str]:
    names = {_field(fields, "op", str) for fields in described}
    bodies = (_field(_body(fields), "nodes", list) for fields in described if fields["op"] == _FOREACH)
    return names.union(*map(_operator_names, bodies))


def _nodes(described: list[Any], location: Location, version: int | None, given: dict[int, Entry]) -> list[list[Entry]]:
    """The outputs of each node. In a loop's body, `given` has the values that its variables stand for, by position."""
    nodes: list[list[Entry]] = []
    inherited = {} if version is None else _upgrading.handed_down(described, version)
    in_body = {graph.IN_BODY: "True"} if given else {}
    for k, fields in enumerate(described):
        try:
            own = [given[k]] if k in given else _node(fields, nodes, location, version, inherited.get(k, {}), in_body)
        except GraphcError as error:
            kind = UnsupportedError if isinstance(error, UnsupportedError) else FormatError
            raise kind(f"node {k} ({fields.get('name')!r:.80}): {error.message}") from None
        nodes.append(own)
    return nodes


def _entry(reference: Any, nodes: list[list[Entry]]) -> Entry:
    if isinstance(reference, list) and len(reference) in (2, 3) and all(type(n) is int for n in reference):
        k, position = reference[:2]
        if 0 <= k < len(nodes) and 0 <= position < len(nodes[k]):
            return nodes[k][position]
    raise FormatError(f"{reference!r:.80} is not an output of an earlier node")


def _node(
    fields: dict[str, Any],
    nodes: list[list[Entry]],
    location: Location,
    version: int | None,
    inherited: dict[str, str],
    in_body: dict[str, str],
) -> list[Entry]:
    """A node's outputs. `version` is that of MXNet, or None in a file of graphc's."""
    op, name = fields["op"], _variables.checked_name(fields.get("name"))
    if version is None:
        place = _field(fields, "location", list)
        if [type(part) for part in place] != [str, int] or "\0" in place[0]:
            raise FormatError("'location' is not a file and a line")
        location = Location(*place)
    given, attr, attrs = (_variables.checked_attributes(fields.get(key)) for key in ("param", "attr", "attrs"))
    attr |= attrs
    if op == CONSTANT:
        return [Entry(graph.Constant(name, location, _array(_field(fields, "value", dict))))]
    if op == VARIABLE:
        attr = attr if version is None else _upgrading.variable_attributes(name, inherited | attr)
        return [Entry(_variables.variable(name, location, {}, attr))]
    inputs = [_entry(reference, nodes) for reference in _field(fields, "inputs", list)]
    if op == _FOREACH:
        return _loop(_body(fields), name, location, version, inputs, attr, in_body)
    operator = _operator(op)
    if version is None and operator is not None:
        return _call(operator, name, location, inputs, given, attr)
    translation = TRANSLATIONS.get(op)
    mixed, notes = _upgrading.parameters_and_notes(attr, None if translation else operator, "param" in fields)
    given = _upgrading.parameters(op, mixed | given, version or 0)
    calls = translation(inputs, given) if translation else [Translated(RENAMED.get(op, op), inputs, given)]
    names = [name] if len(calls) == 1 else [f"{name}_{k}" for k in range(len(calls))]
    return [
        entry
        for translated, call_name in zip(calls, names, strict=True)
        for entry in _built(translated, call_name, location, notes | in_body)
    ]


def _loop(
    body: dict[str, Any],
    name: str,
    location: Location,
    version: int | None,
    inputs: list[Entry],
    attr: dict[str, str],
    in_body: dict[str, str],
) -> list[Entry]:
    """MXNet's `_foreach`, whose inputs are the sequences, the first states, and all else that its body reads.

    For each of those groups, an attribute says which of the body's variables stand for them.
    """
    sequences, states, others = (taken(attr, key, Ints, ()) for key in ("in_data_locs", "in_state_locs", "remain_locs"))
    described, places = _field(body, "nodes", list), [*sequences, *states, *others]
    variables = [k for k, fields in enumerate(described) if fields["op"] == VARIABLE]
    if not sequences or len(places) != len(inputs) or sorted(places) != list(range(len(variables))):
        raise FormatError("the loop's inputs do not match the variables of its body")
    carried = inputs[: len(sequences) + len(states)]
    steps = [
        _call(OPERATORS["_step"], f"{name}_step{k}", location, [x], {"is_sequence": k < len(sequences)}, in_body)[0]
        for k, x in enumerate(carried)
    ]
    given = {variables[k]: x for k, x in zip(places, [*steps, *inputs[len(steps) :]], strict=True)}
    nodes = _nodes(described, location, version, given)
    results = [_entry(head, nodes) for head in _field(body, "heads", list)]
    if len(results) < len(states):
        raise FormatError(f"the loop's body has {len(results)} outputs, which are fewer than its states")
    counts = {"num_sequences": len(sequences), "num_states": len(states), "num_outputs": len(results) - len(states)}
    return _call(OPERATORS["_loop"], name, location, [*carried, *steps, *results], counts, in_body)


def _built(translated: Translated, name: str, location: Location, notes: dict[str, str]) -> list[Entry]:
    operator = OPERATORS[translated.operator]
    inputs = [
        _built(source, f"{name}_input{k}", location, {})[0] if isinstance(source, Translated) else source
        for k, source in enumerate(translated.inputs)
    ]
    return _call(operator, name, location, inputs, {**operator.mxnet_defaults, **translated.parameters}, notes)


def _call(
    operator: Operator, name: str, location: Location, inputs: list[Entry], given: dict[str, Any], attr: dict[str, str]
) -> list[Entry]:
    parsed = operator.parse(given)
    roles = operator.input_names(parsed, len(inputs))
    if roles[len(inputs) :] == operator.auxiliary:  # early files leave the states out
        inputs += [_building.missing_input(operator, name, role, location, {}) for role in operator.auxiliary]
    if len(inputs) != len(roles) or (operator.variadic and not inputs):
        raise FormatError(f"{operator.name} has {len(inputs)} inputs; expected {', '.join(roles) or 'another number'}")
    return _building.outputs(graph.Call(name, location, operator, tuple(inputs), roles, parsed, attr))


def _array(fields: dict[str, Any]) -> Store:
    stype, dtype, shape = _field(fields, "stype", str), _field(fields, "dtype", str), _field(fields, "shape", list)
    texts = _field(fields, "parts", list)
    known = dtype in DTYPES and len(texts) == {"default": 1, "row_sparse": 2, "csr": 3}.get(stype)
    if not (known and shape and all(type(n) is int and n >= 0 for n in shape)):
        raise FormatError("the constant's storage type, dtype or shape is malformed")
    try:
        values, *indices = (
            np.frombuffer(base64.b64decode(text, validate=True), np.dtype("int64" if k else dtype).newbyteorder("<"))
            for k, text in enumerate(texts)
        )
        if stype != "csr":
            values = values.reshape([len(indices[0]), *shape[1:]] if indices else shape)
    except (ValueError, TypeError):
        raise FormatError(f"the constant's bytes do not hold {dtype} values of shape {tuple(shape)}") from None
    if stype == "default":
        return as_store(values)
    build = _sparse_creation.csr_matrix if stype == "csr" else _sparse_creation.row_sparse_array
    return build((values, *indices), shape=tuple(shape), dtype=dtype)._store
