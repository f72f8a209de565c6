"""`value_and_grad`: a Python function, traced into symbols and compiled."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

from graphc._engine.arguments import Arguments
from graphc._engine.compiled import Compiled
from graphc._engine.padding import refuse_hidden_padding, skipping_padding
from graphc._engine.programs import remember
from graphc._explain import Described
from graphc.executor import _trees
from graphc.ndarray._convert import as_store, wrap
from graphc.ndarray._padded import hides_padding, is_padded, require_no_zero
from graphc.passes.ir import core, dims, graph
from graphc.runtime.errors import (
    InvalidTypeError,
    InvalidValueError,
    Location,
    ShapeError,
    UnsupportedError,
    user_location,
)
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS
from graphc.runtime.memory.buffers import recycled
from graphc.runtime.memory.store import DTYPES, Store
from graphc.runtime.process.forking import new_lock
from graphc.symbol import Symbol
from graphc.symbol._tracing import tracing

_KEPT = 64  # signatures, and traces and compiled functions for each: the oldest makes way


def _is_array(value: Any) -> bool:
    """Floats count, so that another coefficient is not another program. Integers may be axes or sizes, and do not."""
    if isinstance(value, np.generic):
        return isinstance(value, np.floating)
    known = isinstance(value, float | list) or scipy.sparse.issparse(value)
    return known or hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _borrowed(value: Any, name: str) -> Store:
    """A store to read during one call. It is the caller's own memory wherever generated code can read that."""
    if isinstance(value, Symbol):
        raise UnsupportedError(f"{name} is a symbol: value_and_grad takes arrays, and cannot be nested")
    if isinstance(value, np.ndarray | np.generic) and not np.ma.isMaskedArray(value):
        value = np.atleast_1d(np.asarray(value))
        if value.dtype.name in DTYPES and value.dtype.isnative and value.flags.c_contiguous and value.flags.aligned:
            return Store("dense", value.shape, [value.view()])
    return as_store(value, name)


class _Call:
    """One call's arguments: the arrays by name, and a `signature` that is equal wherever a trace can be shared."""

    def __init__(self, arguments: Mapping[str, Any], differentiated: Sequence[str]) -> None:
        self.arguments = arguments
        self.stores: dict[str, Store] = {}
        self.wanted: list[str] = []
        self.writable: set[str] = set()
        self.padded: dict[str, Any] = {}
        self.hiding_padding: list[str] = []
        self._settings: list[Hashable] = []
        self._untyped: dict[str, Any] = {}
        for name, tree in arguments.items():
            _trees.mapped(self._parameter if name in differentiated else self._leaf, tree, name)
        # Python's floats take the precision of the parameters.
        if any(self.stores[name].dtype == "float64" for name in self.wanted):
            self.stores |= {name: as_store(np.array(x, "float64"), name) for name, x in self._untyped.items()}
        kinds = ((s.stype, s.dtype, len(s.shape)) for s in self.stores.values())
        self.signature = (_trees.structure(arguments), *self._settings, *kinds)

    def _leaf(self, name: str, value: Any) -> None:
        if not _is_array(value):
            if not isinstance(value, Hashable):
                raise InvalidTypeError(f"{name} is a {type(value).__name__}; expected arrays, or a hashable setting")
            self._settings.append((name, type(value), value))
            return
        value = [value] if type(value) is float else value
        self.stores[name] = _borrowed(value, name)
        if is_padded(value):
            self.padded[name] = value
            self._settings.append((name, "padded", value._holds_zero))
        elif hides_padding(value):
            self.hiding_padding.append(name)
            self._settings.append((name, "padded", "hidden"))
        if hasattr(value, "_store"):
            self.writable.add(name)
        elif isinstance(value, list) and self.stores[name].dtype == "float32":
            self._untyped[name] = value

    def _parameter(self, name: str, value: Any) -> None:
        self._leaf(name, value)
        if value is None:
            return
        if name not in self.stores or self.stores[name].dtype not in FLOATS:
            what = f"an array of {self.stores[name].dtype}" if name in self.stores else f"{value!r:.80}"
            raise InvalidTypeError(f"{name} is {what}, and only floats have a gradient. Check argnums.")
        self.stores[name].make_table()
        self.wanted.append(name)


@dataclass
class _Trace:
    """The function's graph. It holds while the arguments in `measured` keep their shapes."""

    arguments: Arguments
    measured: dict[str, tuple[int, ...]]
    functions: dict[Hashable, Compiled] = field(default_factory=dict)  # by the shapes of the parameters

    def compiled(self, call: _Call) -> Compiled:
        arguments = self.arguments
        used = {name: call.stores[name] for name in arguments.variables}
        shapes, dtypes = {name: s.shape for name, s in used.items()}, {name: s.dtype for name, s in used.items()}
        specs = arguments.specs(shapes, dtypes, {name: s.layout for name, s in used.items()})
        requests = arguments.requests({name: "write" for name in call.wanted if name in arguments.names}, specs, set())
        specs = {name: spec._replace(flexible=int(name not in requests)) for name, spec in specs.items()}
        wanted = {name: arguments.wanted(name, "write", specs[name]) for name in requests}
        function = Compiled(arguments, specs, wanted, data=specs.keys() - call.wanted, memory=recycled)
        shape = function.main.results["output", 0].shape
        found = dims.concrete(shape)
        if any(n != 1 for n in found):
            raise ShapeError(
                f"the function returns shape {found}, and has to return one number. Add .sum() or .mean()."
            )
        sizes = set(expr.walk(*map(expr.as_index, shape)))  # with any of these, it is one number only for these shapes
        self.measured |= {name: shapes[name] for name in shapes if sizes.intersection(function.main.shapes[name])}
        return function


class ValueAndGrad(Described):
    """What `value_and_grad` returns. Calls from several threads take turns.

    The reports take the function's arguments. Without them, `storage_types`, `fallback_report` and `explain` describe
    the last call.
    """

    def __init__(self, function: Callable[..., Any], argnums: int | Sequence[int]) -> None:
        if not callable(function) or isinstance(function, Symbol):
            raise InvalidTypeError(f"value_and_grad takes a Python function; got {function!r:.80}")
        self._several = isinstance(argnums, tuple | list)
        self._argnums = tuple(argnums) if isinstance(argnums, tuple | list) else (argnums,)
        whole = all(isinstance(k, int | np.integer) and k >= 0 for k in self._argnums)
        if not self._argnums or not whole or len(set(self._argnums)) < len(self._argnums):
            raise InvalidValueError(f"argnums is {argnums!r}; expected a position from 0, or a tuple of distinct ones")
        functools.update_wrapper(self, function, updated=())
        self._function, self._lock = function, new_lock()
        self._names = _positional_names(function)
        self._traces: Callable[[Hashable], list[_Trace]] = functools.lru_cache(_KEPT)(lambda signature: [])
        self._last: Compiled | None = None

    def __call__(self, *args: Any, **keywords: Any) -> tuple[Any, Any]:
        call = self._call(args, keywords)
        with self._lock:
            trace, key = self._trace(call, len(args)), tuple([call.stores[name].shape for name in call.wanted])
            for name in trace.arguments.auxiliary:
                if name not in call.writable:
                    raise InvalidTypeError(
                        f"{name} is a state that its operator updates in place, so it has to be an NDArray"
                    )
            function = self._last = trace.functions.get(key) or remember(trace.functions, key, trace.compiled(call))
            try:
                function.gradients(call.stores)
                results = dict(function.results)
            finally:
                function.release()

        def gradient(name: str, value: Any) -> Any:
            if value is None:
                return None
            store = call.stores[name]
            return wrap(results.get(("grad", name)) or Store.zeros("rows", store.shape, store.dtype))

        grads = tuple(_trees.mapped(gradient, args[k], self._name(k)) for k in self._argnums)
        return wrap(results["output", 0]), grads if self._several else grads[0]

    def _described(self, /, *args: Any, **keywords: Any) -> Compiled:
        with self._lock:
            if args or keywords:
                call = self._call(args, keywords)
                function = self._trace(call, len(args)).compiled(call)
                function.use(call.stores)
                return function
            if self._last is None:
                raise InvalidValueError("the function has not been called yet; pass its arguments here")
            return self._last

    def _name(self, position: int) -> str:
        return self._names[position] if position < len(self._names) else f"args[{position - len(self._names)}]"

    def _call(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> _Call:
        if max(self._argnums) >= len(args):
            raise InvalidTypeError(
                f"argnums names position {max(self._argnums)}, and {len(args)} were given by position"
            )
        positional = {self._name(k): value for k, value in enumerate(args)}
        if twice := positional.keys() & keywords.keys():
            raise InvalidTypeError(f"the argument {min(twice)!r} is given twice")
        return _Call({**positional, **keywords}, [self._name(k) for k in self._argnums])

    def _trace(self, call: _Call, positional: int) -> _Trace:
        traces = self._traces(call.signature)
        for trace in traces:
            if all(call.stores[name].shape == shape for name, shape in trace.measured.items()):
                return trace
        traces.append(_traced(self._function, call, positional))
        del traces[:-_KEPT]
        return traces[-1]


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _traced(function: Callable[..., Any], call: _Call, positional: int) -> _Trace:
    code = getattr(function, "__code__", None)
    location = Location(code.co_filename, code.co_firstlineno) if code else user_location()

    def symbol(name: str, value: Any) -> Any:
        if name not in call.stores:
            return value
        store = call.stores[name]
        return Symbol([graph.Entry(graph.Variable(name, location, dtype=store.dtype, stype=store.stype))])

    given = [(name, _trees.mapped(symbol, tree, name)) for name, tree in call.arguments.items()]
    with tracing({name: core.variable(name, s.shape, s.dtype, s.layout) for name, s in call.stores.items()}) as run:
        loss = function(*(value for _, value in given[:positional]), **dict(given[positional:]))
    if not isinstance(loss, Symbol) or len(loss._entries) != 1:
        raise InvalidTypeError(f"the function has to return one loss, computed from its arguments; got {loss!r:.80}")
    run.require_arguments(loss._entries[0])
    for name in call.hiding_padding:
        refuse_hidden_padding(loss._entries, name)
    entries, looked_up = skipping_padding(loss._entries, call.padded)
    for name in looked_up:
        require_no_zero(call.padded[name], name)
    return _Trace(Arguments(entries), {name: call.stores[name].shape for name in run.measured})


def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> ValueAndGrad:
    """A compiled function that returns `f`'s value and its gradient for the arguments at `argnums`.

    `f` is called on symbols, once for each signature, and returns one number. An argument is an array or a nest of
    lists, tuples and dicts, and its gradient has the same structure. Gradients are sparse wherever they can be, and
    belong to the caller.

    >>> loss, grad = graphc.value_and_grad(lambda table, ids: table[ids].sum())(nd.ones((1000, 2)), [7, 7, 9])
    >>> loss.asnumpy().tolist(), grad.indices.asnumpy().tolist()
    ([6.0], [7, 9])
    """
    return ValueAndGrad(f, argnums)
