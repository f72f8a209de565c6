"""`Module.quantized`: a graph that decodes its tables from bytes, those bytes, and the checks on their files.

The compiler does the rest: a value that is read only through ids is computed only at those ids.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from graphc import symbol as sym
from graphc._disk.access import PathLike, blaming
from graphc._files import container, names
from graphc._files.container import Contents
from graphc.module import _exact_tables
from graphc.module._model import Model
from graphc.module._roles import DEQUANTIZE, Roles
from graphc.ndarray._convert import wrap
from graphc.ndarray._layouts import stored_values
from graphc.ndarray._values import row_blocks
from graphc.passes.ir import dims, graph
from graphc.passes.ir.graph import Call, Entry, Source, Variable
from graphc.passes.ir.nodes import ordered
from graphc.passes.model.expand import Expander
from graphc.passes.model.rewrites import simplify
from graphc.passes.operators import OPERATORS
from graphc.passes.operators.quantized import CODE_BYTES, LARGEST_VALUE, SCALE_BYTES, encoded
from graphc.passes.storage.heights import axes_read
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import FormatError, GraphcError, InvalidValueError, UnsupportedError
from graphc.runtime.ir.expr import FLOATS
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import ARGUMENT_LAYOUT, Store
from graphc.symbol import Symbol

_NOTE = "quantized"
_VERSION = 1
_TRANSPOSED = "_transposed"


def quantized(model: Model, codes: Any) -> tuple[Symbol, dict[str, Any]]:
    """The graph and the parameters of the quantized model, which shares no memory with this one."""
    if not isinstance(codes, str) or codes not in CODE_BYTES:
        raise InvalidValueError(f"dtype is {codes!r}; expected 'int8' or 'float16'")
    if model.roles.quantized:
        raise UnsupportedError("the module is quantized already. Call quantized() on the one that it was made from.")
    stores = {name: array._store for name, array in model.parameters.items()}
    axes = _tables(model, stores, codes)
    tables = {name: _encoded(name, stores[name], axis, codes) for name, axis in axes.items()}
    variables = model.roles.arguments.variables
    decoded = {name: _decoded(variables[name], tables[name], axes[name], codes, stores[name].dtype) for name in tables}
    parameters = {name: wrap(tables[name]) if name in tables else x.copy() for name, x in model.parameters.items()}
    return _substituted(model.roles.symbol, decoded), parameters


def _tables(model: Model, stores: Mapping[str, Store], codes: str) -> dict[str, int]:
    """The matrices that prediction only looks up, and that would shrink, each with the axis that ids choose from."""
    tables, whole, exact = {}, [], []
    axes_by_name, read_exactly = _reads(model, stores)
    for name, axes in axes_by_name.items():
        store, axis = stores[name], min((k for k in axes if k is not None), default=None)
        if axis is None or len(store.shape) != 2 or store.dtype not in FLOATS or store.layout == "csr":
            continue
        width = store.shape[1 - axis]
        if name in read_exactly or (_is_frozen(model, name) and _holds_whole_numbers(store)):
            exact.append(name)
        elif len(axes) > 1:
            whole.append(name)
        elif _row_bytes(width, codes) < width * np.dtype(store.dtype).itemsize:
            tables[name] = axis
    reason = f"prediction reads {', '.join(map(repr, whole))} whole, and would have to decode every row for each batch"
    if not tables:
        if exact and not whole:
            reason = f"the values of {', '.join(map(repr, exact))} serve as ids or codes, and have to stay exact"
        elif not whole:
            reason = "no lookup or csr product reads a matrix whose rows are wide enough to shrink"
        raise InvalidValueError(f"the module has no table to quantize: {reason}")
    if whole:
        warnings.warn(f"not every table is quantized: {reason}", stacklevel=5)
    return tables


def _is_frozen(model: Model, name: str) -> bool:
    return name in model.roles.fixed or model.roles.arguments.variables[name].grad_req == "null"


def _holds_whole_numbers(store: Store) -> bool:
    """As a table of ids or counts does. Zeros and ones alone come through quantizing unchanged."""
    rows = store.snapshot()[1] if isinstance(store, KeyedStore) else stored_values(store)
    blocks = [rows[block] for block in row_blocks(rows.shape)]
    return all((x == np.trunc(x)).all() for x in blocks) and any((abs(x) > 1).any() for x in blocks)


def _reads(model: Model, stores: Mapping[str, Store]) -> tuple[dict[str, set[int | None]], set[str]]:
    """The axes along which prediction looks each parameter up, and the parameters that it needs exactly.

    A module that is not bound knows only its parameters' shapes, and what its inputs declare.
    """
    known: Mapping[str, Any] = model.setup.specs if model.binding else stores
    outputs = (model.setup if model.binding else model.roles).arguments.outputs
    expander = Expander(
        outputs,
        shapes={name: spec.shape for name, spec in known.items()},
        dtypes={name: spec.dtype for name, spec in known.items()},
        layouts={
            name: ARGUMENT_LAYOUT["row_sparse"] if spec.layout == "rows" else spec.layout
            for name, spec in known.items()
        },
    )
    with dims.recording():
        expansion = expander.expand(False) if model.binding else expander.guess()
        values = [expansion.values[entry] for entry in outputs]
        if any(x.op == "variable" and x.attrs["name"] not in expander.declared for x in ordered(values) if not x.weak):
            raise InvalidValueError("the graph's tables cannot be told without its inputs' shapes: call bind first")
        roots = list(map(simplify(values).__getitem__, values))
        found = axes_read(ordered(roots), roots, Storages())
    axes = {x.attrs["name"]: axes for x, axes in found.items() if x.op == "variable" and x.attrs["name"] in stores}
    return axes, _exact_tables.read_exactly(roots)


def _row_bytes(width: int, codes: str) -> int:
    return width * CODE_BYTES[codes] + SCALE_BYTES


def _encoded(name: str, store: Store, axis: int, codes: str) -> Store:
    """The table's bytes, made a block at a time. Rows that it does not store take no memory in the result either."""
    length = _row_bytes(store.shape[1 - axis], codes)

    def encode(values: np.ndarray, rows: np.ndarray | None, out: np.ndarray) -> np.ndarray:
        for block in row_blocks((len(values if rows is None else rows), values.shape[1])):
            chosen = block if rows is None else rows[block]
            part = values[chosen]
            if not (fits := np.abs(part) <= LARGEST_VALUE).all():
                raise InvalidValueError(
                    f"{name!r} holds {part[~fits][0]}, and a quantized table takes finite values up to {LARGEST_VALUE}"
                )
            out[chosen] = encoded(part, codes)
        return out

    if isinstance(store, KeyedStore):
        with store.index.lock:
            roster, rows = store.snapshot()
            packed = encode(rows, None, np.empty((len(rows), length), np.int8))
        slots = np.arange(1, len(rows) + 1)  # with no gaps, and no keys that wait for admission
        return KeyedStore.of(roster._replace(slots=slots, candidates=roster.candidates[:0]), packed)
    store.make_table()
    values, *marks = store.read()
    made = Store.zeros("dense" if axis else store.layout, (store.shape[axis], length), "int8")
    if axis or store.is_full():
        encode(values.T if axis else values, None, made.fill())
    else:
        used = np.flatnonzero(marks[0])
        made.buffers[1][used] = marks[0][used]
        present = np.unpackbits(marks[0][used, None], axis=1, bitorder="little") > 0
        encode(values, (used[:, None] * 8 + np.arange(8))[present], made.buffers[0])
    return made


def _decoded(table: Variable, store: Store, axis: int, codes: str, dtype: str) -> Call:
    """What stands for the table in the graph. Its bytes keep its name."""
    packed = Variable(table.name, table.location, store.shape, "int8", store.stype, extra=table.extra)

    def call(name: str, suffix: str, source: Source, **given: Any) -> Call:
        operator = OPERATORS[name]
        inputs = (Entry(source),), operator.inputs
        return Call(f"{table.name}{suffix}", table.location, operator, *inputs, operator.parse(given))

    rows = call(DEQUANTIZE, "_dequantized", packed, codes=codes, dtype=dtype)
    return call("transpose", _TRANSPOSED, rows) if axis else rows


def reading_bytes(symbol: Symbol, roles: Roles) -> Symbol:
    """A graph over the tables as they were before quantizing, with the model's decoded bytes in their place."""
    calls = [node for node in graph.nodes(symbol._entries) if isinstance(node, Call)]
    if not roles.quantized or any(call.operator.name == DEQUANTIZE for call in calls):
        return symbol
    decoded = dict(roles.quantized)
    for node in graph.nodes(roles.symbol._entries):
        if isinstance(node, Call) and node.name.endswith(_TRANSPOSED) and node.inputs[0].node in decoded.values():
            decoded[node.name.removesuffix(_TRANSPOSED)] = node
    return _substituted(symbol, decoded)


def _substituted(symbol: Symbol, decoded: Mapping[str, Call]) -> Symbol:
    new: dict[Source, Source] = {}
    for node in graph.nodes(symbol._entries):
        if isinstance(node, Call):
            new[node] = replace(node, inputs=tuple(Entry(new[x.node], x.position) for x in node.inputs))
        else:
            new[node] = decoded.get(node.name, node) if isinstance(node, Variable) else node
    return Symbol([Entry(new[x.node], x.position) for x in symbol._entries])


def notes(roles: Roles, params: Contents) -> dict[str, Any]:
    """What a file says of its quantized tables. Any bytes decode to numbers, so only a checksum can tell damage."""
    tables = {
        name: {"codes": call.attrs["codes"], "checksum": container.checksum({name: params.stores[f"arg:{name}"]})}
        for name, call in roles.quantized.items()
    }
    return {_NOTE: {"version": _VERSION, "tables": tables}} if tables else {}


def check_saved(fname: PathLike, roles: Roles, params: Contents) -> None:
    """Refuse parameters that are not quantized as the graph says."""
    saved = params.notes.get(_NOTE)
    with blaming(fname):
        if saved is not None and (version := container.field(saved, "version", int)) != _VERSION:
            raise FormatError(f"its quantized tables have format version {version}, and this graphc reads {_VERSION}")
        if saved is not None and not roles.quantized:
            raise FormatError("its tables are quantized, and the graph's are not")
        for name, call in roles.quantized.items():
            store, variable = params.stores.get(f"arg:{name}"), call.inputs[0].node
            shape = variable.shape if isinstance(variable, Variable) else None
            if store is None or store.dtype != "int8" or shape not in (None, store.shape):
                raise FormatError(f"it does not hold {name!r} as the {call.attrs['codes']} table that the graph reads")
        for name, expected in notes(roles, params)[_NOTE]["tables"].items() if saved is not None else ():
            found = container.field(container.field(saved, "tables", dict), name, dict)
            for key, value in expected.items():
                if found.get(key) != value:
                    raise FormatError(f"its table {name!r} is damaged: {key} is {value!r}, not {found.get(key)!r:.40}")


def require_own_prefix(prefix: PathLike, roles: Roles) -> None:
    """A quantized model cannot be trained on, so it must not take the place of the full model's checkpoints."""
    path = names.symbol_path(prefix)
    if not roles.quantized or not os.path.exists(path):
        return
    try:
        nodes = graph.nodes(sym.load(path)._entries)
    except GraphcError:  # no checkpoint loads with it as it is
        return
    if not any(isinstance(node, Call) and node.operator.name == DEQUANTIZE for node in nodes):
        raise InvalidValueError(
            f"{path} is the graph of a model that is not quantized, whose epochs could be lost. Use another prefix."
        )
