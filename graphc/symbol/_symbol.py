"""The class of symbols."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import _wiring
from graphc._calling.keyword_checks import checked_keywords
from graphc._disk.atomic import replacing
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Entry
from graphc.runtime.errors import IdError, InvalidTypeError, InvalidValueError, suggestion
from graphc.symbol import _building, _indexing, _inference, _saving, _tracing, _variables
from graphc.symbol._operators import OperatorMethods

if TYPE_CHECKING:
    import networkx

    from graphc.executor import Executor, Explanation


class Symbol(_tracing.ArrayLike, OperatorMethods):
    """The outputs of a graph of operators. It holds no values, and never changes.

    Python's operators broadcast. Strings, iteration and `len` address the outputs. Integers and slices do so on a
    `Group`, a `split` or `get_internals()`; on any other symbol they index the array, as arrays of ids always do.

    >>> net = sym.FullyConnected(sym.var("table")[sym.var("ids")].sum(axis=1), num_hidden=1, name="head")
    >>> net.list_arguments()
    ['table', 'ids', 'head_weight', 'head_bias']
    """

    __slots__ = ("_entries", "_grouped")
    __array_priority__ = 2000.0
    __hash__ = object.__hash__

    def __init__(self, entries: Sequence[Entry], grouped: bool = False) -> None:
        self._entries = tuple(entries)
        self._grouped = grouped or len(self._entries) != 1

    def __repr__(self) -> str:
        if self.name is not None:
            return f"<Symbol {self.name}>"
        return f"<Symbol group [{', '.join(entry.node.name for entry in self._entries)}]>"

    def _repr_svg_(self) -> str:
        return _wiring.explaining.draw_symbol(self._entries)

    def __bool__(self) -> bool:
        raise InvalidTypeError("a symbol has no value, so it is neither true nor false; use sym.where to choose")

    def __neg__(self) -> Symbol:
        return self * -1  # as MXNet builds it, so that the automatic name is the same

    def __len__(self) -> int:
        return self.shape[0] if self._is_traced else len(self._entries)

    def __iter__(self) -> Iterator[Symbol]:
        if self._is_traced:
            return (self[k] for k in range(len(self)))
        return (Symbol([entry]) for entry in self._entries)

    def __getitem__(self, index: Any) -> Symbol:
        if isinstance(index, str):
            return self._output_named(index)
        if self._grouped and isinstance(index, slice):
            if not self._entries[index]:
                raise IdError(f"the slice holds none of the {len(self)} outputs")
            return Symbol(self._entries[index], grouped=True)
        if self._grouped and isinstance(index, int | np.integer):
            if not -len(self) <= index < len(self):
                raise IdError(f"there is no output {index} among {len(self)}")
            return Symbol([self._entries[index]])
        key, ids = _indexing.encoded(index)
        return self._run("_getitem", self, *ids, key=key)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise InvalidTypeError("a symbol cannot be changed; build the new value with sym.where or sym.concat")

    def _output_named(self, name: str) -> Symbol:
        found = {e.node if isinstance(e.node, graph.Call) else None: e for e in self._entries if e.name == name}
        if not found:
            raise InvalidValueError(f"there is no output {name!r}.{suggestion(name, self.list_outputs())}")
        if len(found) > 1:
            raise InvalidValueError(f"{len(found)} outputs are named {name!r}")
        return Symbol(list(found.values()))

    def __call__(self, *args: Symbol, name: str | None = None, **replacements: Symbol) -> Symbol:
        """The same graph with symbols in place of its arguments, given in order or by name."""
        new = self._by_argument(args, replacements)
        for key, value in new.items():
            if key not in self.list_inputs():
                raise InvalidTypeError(f"there is no argument {key!r}.{suggestion(key, self.list_inputs())}")
            if not isinstance(value, Symbol) or len(value._entries) != 1:
                raise InvalidTypeError(f"{key} has to be replaced by a symbol with one output")
        calls: dict[graph.Source, graph.Source] = {}

        def moved(entry: Entry) -> Entry:
            if isinstance(entry.node, graph.Variable) and entry.node.name in new:
                return new[entry.node.name]._entries[0]
            return Entry(calls.get(entry.node, entry.node), entry.position)

        for node in graph.nodes(self._entries):
            if isinstance(node, graph.Call):
                renamed = _variables.checked_name(name) if name is not None and node is self._node else node.name
                calls[node] = dataclasses.replace(node, name=renamed, inputs=tuple(map(moved, node.inputs)))
        return Symbol([moved(entry) for entry in self._entries], self._grouped)

    def __copy__(self) -> Symbol:
        return Symbol(self._entries, self._grouped)

    def __deepcopy__(self, memo: Any) -> Symbol:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Symbol,), (*_saving.flattened(self._entries), self._grouped)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        nodes, heads, self._grouped = state
        self._entries = tuple(_saving.unflattened(nodes, heads))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """One opaque object, which is what makes SciPy leave `matrix @ symbol` to the symbol."""
        if dtype is not None and np.dtype(dtype) != object:
            raise InvalidTypeError("a symbol has no values; bind it, or use eval")
        holder = np.empty(1, object)
        holder[0] = self
        return holder.reshape(())

    def astype(self, dtype: Any) -> Symbol:
        """The operator `cast`."""
        return self._run("cast", self, dtype)

    def tostype(self, stype: str) -> Symbol:
        """The operator `cast_storage`."""
        return self._run("cast_storage", self, stype)

    @property
    def _node(self) -> graph.Source | None:
        """The one node that all outputs come from, if there is one."""
        first = self._entries[0].node
        return first if all(entry.node is first for entry in self._entries) else None

    @property
    def name(self) -> str | None:
        """The name of the variable or operator, or None for a group of several."""
        return None if self._node is None else self._node.name

    def list_inputs(self) -> list[str]:
        """The names of the arguments and the auxiliary states."""
        return list(graph.variables(graph.nodes(self._entries)))

    def list_arguments(self) -> list[str]:
        """The names of the variables, in the order of their first use, without the auxiliary states."""
        states = set(self.list_auxiliary_states())
        return [name for name in self.list_inputs() if name not in states]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that operators update themselves, such as `BatchNorm`'s moving mean."""
        return graph.auxiliary_names(graph.nodes(self._entries))

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return [entry.name for entry in self._entries]

    def get_internals(self) -> Symbol:
        """A group of every variable and of every operator's outputs."""
        order = graph.nodes(self._entries)
        variables = graph.variables(order)
        entries = []
        for node in order:
            if isinstance(node, graph.Call):
                entries += _building.outputs(node)
            elif isinstance(node, graph.Variable) and node.name in variables:
                entries.append(Entry(variables.pop(node.name)))
        return Symbol(entries, grouped=True)

    def get_children(self) -> Symbol | None:
        """A group of the inputs of the outputs' operators, or None if there are none."""
        heads = dict.fromkeys(entry.node for entry in self._entries)
        entries = [entry for node in heads if isinstance(node, graph.Call) for entry in node.inputs]
        return Symbol(entries, grouped=True) if entries else None

    def list_attr(self) -> dict[str, str]:
        """The settings of the variable, or the parameters of the operator, and the user's attributes, as text."""
        return {} if self._node is None else _saving.attributes(self._node)

    def attr(self, key: str) -> str | None:
        """One entry of `list_attr`, or None. "lr_mult" also finds "__lr_mult__"."""
        found = self.list_attr()
        return found.get(key, found.get(f"__{key}__"))

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The `list_attr` of every node that has attributes, by name."""
        order = graph.nodes(self._entries)
        nodes: list[graph.Source] = [*graph.variables(order).values()]
        nodes += [node for node in order if isinstance(node, graph.Call)]
        return {node.name: found for node in nodes if (found := _saving.attributes(node))}

    def _by_argument(self, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        names = self.list_arguments() if args else []
        if len(args) > len(names):
            raise InvalidTypeError(f"{len(args)} values are given for the {len(names)} arguments {names}")
        given = {name: value for name, value in zip(names, args, strict=False) if value is not None}
        if twice := given.keys() & named.keys():
            raise InvalidTypeError(f"{min(twice)!r} is given twice")
        return given | {name: value for name, value in named.items() if value is not None}

    def infer_shape(self, /, *args: Any, **shapes: Any) -> _inference.Answers:
        """The shapes of the arguments, outputs and auxiliary states that follow from those given."""
        return _inference.infer_shape(self._entries, self._by_argument(args, shapes), False)

    def infer_shape_partial(self, /, *args: Any, **shapes: Any) -> _inference.Answers:
        """As `infer_shape`, for as much of the graph as the given shapes determine."""
        return _inference.infer_shape(self._entries, self._by_argument(args, shapes), True)

    def infer_type(self, /, *args: Any, **dtypes: Any) -> _inference.Answers:
        """The dtypes of the arguments, outputs and auxiliary states that follow from those given."""
        return _inference.infer_type(self._entries, self._by_argument(args, dtypes))

    def infer_storage_type(self, /, *args: str | None, shapes: Any = None, **stypes: str) -> _inference.Answers:
        """The storage types of the arguments, outputs and auxiliary states that follow from those given.

        An input is taken for a matrix, or for a vector of ids into csr, unless the dict `shapes` has its shape.
        """
        if isinstance(shapes, str):  # the storage type of a variable of that name
            shapes, stypes = None, {**stypes, "shapes": shapes}
        return _inference.infer_storage_type(self._entries, self._by_argument(args, stypes), shapes)

    def simple_bind(
        self,
        /,
        ctx: Any = None,
        grad_req: Any = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        fallback: str | None = None,
        optimizer: Any = None,
        comm: Any = None,
        table_scans: str = "report",
        **shapes: Any,
    ) -> Executor:
        """Compile the graph for the given shapes, and allocate its arguments and gradients.

        `grad_req` is "write", "add" or "null", for all arguments or in a list or dict. `fallback` is "warn", "error"
        or "ignore", and `table_scans` "report" or "error". With an `optimizer`, the executor's `step` trains the
        arguments that `shapes` does not name, and with `comm` it does so across processes.
        """
        return _wiring.binding.simple_bind(
            self, comm, optimizer, ctx, grad_req, type_dict, stype_dict, fallback, shapes, table_scans
        )

    def explain(
        self,
        /,
        ctx: Any = None,
        grad_req: Any = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        fallback: str | None = None,
        optimizer: Any = None,
        comm: Any = None,
        table_scans: str = "report",
        **shapes: Any,
    ) -> Explanation:
        """What `simple_bind` would make of the same arguments: kernels, fallbacks and memory."""
        return _wiring.binding.explain(
            self, comm, optimizer, ctx, grad_req, type_dict, stype_dict, fallback, shapes, table_scans
        )

    @checked_keywords
    def bind(
        self,
        ctx: Any = None,
        args: Any = None,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        fallback: str | None = None,
        table_scans: str = "report",
    ) -> Executor:
        """Compile the graph for the caller's arrays, which it shares. Those in `args_grad` receive the gradients."""
        return _wiring.binding.bind(
            self, ctx, {} if args is None else args, args_grad, grad_req, aux_states, fallback, table_scans
        )

    def eval(self, /, ctx: Any = None, **arrays: Any) -> list[Any]:
        """The outputs for the given arguments and auxiliary states."""
        states = {name: arrays.pop(name) for name in self.list_auxiliary_states() if name in arrays}
        return list(self.bind(ctx, arrays, None, "null", states or None).forward())

    def tojson(self) -> str:
        """The graph as JSON, for `sym.load_json`."""
        return _saving.to_json(self._entries, self._grouped)

    def save(self, fname: str | os.PathLike[str]) -> None:
        """Write `tojson()` to a file, which is replaced whole or not at all."""
        text = self.tojson()
        with replacing(fname) as file:
            file.write(text.encode())

    def to_networkx(self) -> networkx.MultiDiGraph:
        """The graph, with a node for each name, and an edge from each value to each of its uses.

        Nodes have `op` ("null" for a variable), `attrs` and `location`. Edges have `output`, which of its source's
        outputs it is, and `input`, its role. A name that is taken already gets a suffix, "#2".
        """
        return _saving.to_networkx(self._entries)


def _restore(nodes: list[Any], heads: list[tuple[int, int]], grouped: bool) -> Symbol:
    """The pickles of 0.1 and 0.2 name this."""
    return Symbol(_saving.unflattened(nodes, heads), grouped)
