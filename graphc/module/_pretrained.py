"""`Module.set_rows`: vectors that go into a keyed table under the keys of raw values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.io import Keys
from graphc.io._frames.description import Description
from graphc.io._frames.records import is_list
from graphc.module._roles import Roles
from graphc.ndarray._values import as_numpy, copied, detached
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Call, Source, Variable
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, suggestion
from graphc.symbol._keyed import admission


@dataclass(frozen=True)
class Rows:
    """The vectors of some raw values. Their keys are known once the model has its columns."""

    table: str
    values: Any
    vectors: np.ndarray
    column: str | Keys | None

    def keys(self, roles: Roles, described: Mapping[str, Description]) -> np.ndarray:
        keys = _description(self, roles, described).encode(self.values).asnumpy()
        order = np.argsort(keys, kind="stable")
        for k in np.flatnonzero(np.diff(keys[order]) == 0):
            first, second = (list(self.values)[position] for position in order[k : k + 2])
            raise InvalidValueError(
                f"the values {first!r:.80} and {second!r:.80} have the same key, and each has a vector. Keep one."
            )
        return keys


def checked(roles: Roles, table: str, values: Any, vectors: Any, column: Any) -> Rows:
    """All that can be checked without the columns. The result holds copies."""
    tables = {name: declared for name, declared in roles.arguments.variables.items() if graph.KEYED in declared.extra}
    if table in roles.quantized:
        raise InvalidValueError(f"{table!r} is quantized. Set its rows in the module that this one was made from.")
    if table not in tables:
        raise InvalidValueError(f"the model has no keyed table {table!r}.{suggestion(str(table), tables)}")
    if not is_list(values):
        raise InvalidTypeError(f"values is {values!r:.80}; expected a list, an array or a column of raw values")
    if not isinstance(column, str | Keys | None):
        raise InvalidTypeError(f"column is {column!r:.80}; expected a column's name, or its Keys")
    variable = tables[table]
    assert variable.shape and variable.dtype
    rows = copied(
        as_numpy(detached(vectors), "vectors"),
        variable.dtype,
        "vectors",
    )
    if rows.shape != (expected := (len(values), variable.shape[1])):
        raise ShapeError(f"vectors has shape {rows.shape}; expected {expected}, a row of {table!r} for each value")
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        raise InvalidValueError(f"vectors[{finite.argmin()}] holds a NaN or an infinity")
    if (most := admission(variable).max_rows) is not None and len(rows) > most:
        raise InvalidValueError(f"there are {len(rows):,} vectors, and {table!r} has max_rows={most}")
    return Rows(table, values.copy() if hasattr(values, "copy") else values, rows, column)


def _description(rows: Rows, roles: Roles, described: Mapping[str, Description]) -> Keys:
    """Of one value in each row. The model's own comes first, since it remembers the column's kind."""
    readers = [described.get(name) for name in _inputs_that_look_up(rows.table, roles)]
    known = {name: reader._of_single(name) for reader in readers if isinstance(reader, Keys) for name in reader._names}
    if isinstance(rows.column, Keys):
        if len(rows.column._names) > 1:
            raise InvalidValueError(f"column is {rows.column!r}; expected the Keys of one column")
        given = rows.column._of_single(rows.column._names[0])
        return given._resolved([], None, known.get(given._names[0]))
    if not known:
        raise InvalidValueError(
            f"the model has no column whose keys look up {rows.table!r}. Describe it, as in column=Keys('item')."
        )
    if rows.column is None and len({(reader.namespace or name, reader.buckets) for name, reader in known.items()}) > 1:
        raise InvalidValueError(f"the columns {list(known)} look up {rows.table!r}. Say which is meant with column=.")
    if rows.column is not None and rows.column not in known:
        raise InvalidValueError(f"column is {rows.column!r}, and those that look up {rows.table!r} are {list(known)}")
    return known[rows.column or next(iter(known))]


def _inputs_that_look_up(table: str, roles: Roles) -> list[str]:
    """The data that an operator combines with the table, or with what is computed from parameters and the table."""
    reads: dict[Source, set[str]] = {}
    data, found = set(roles.data_names), set[str]()
    for node in graph.nodes(roles.symbol._entries):
        inputs = [reads[entry.node] for entry in node.inputs] if isinstance(node, Call) else []
        reads[node] = {node.name} & {table, *data} if isinstance(node, Variable) else set().union(*inputs)
        if {table} in inputs:
            found |= reads[node]
    return [name for name in roles.data_names if name in found]
