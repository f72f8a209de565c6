"""`simple_bind` and `bind`: from a symbol and the user's arguments to an executor."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from graphc import _explain, context, initializer
from graphc._distributed.module import Alone, ranks_of
from graphc._engine import keyed
from graphc._engine.arguments import Arguments
from graphc._engine.compiled import Compiled
from graphc._engine.training import Weight
from graphc._explain import Explanation
from graphc._running import policies
from graphc._running.overlap import overlapping
from graphc.executor import Executor
from graphc.executor._free_axes import parse_free_shape, specs_with_free_axes
from graphc.ndarray import NDArray
from graphc.ndarray._convert import as_store, wrap
from graphc.optimizer import Optimizer
from graphc.optimizer._parts import ByPattern, optimizer_of, resolved
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.process import collector
from graphc.symbol import Symbol
from graphc.symbol._inference import parse_dtype, parse_layout, parsed


def prepare(
    symbol: Symbol,
    trains: bool,
    ctx: Any,
    grad_req: Any,
    type_dict: Mapping[str, Any] | None,
    stype_dict: Mapping[str, str] | None,
    fallback: str | None,
    shapes: Mapping[str, Any],
    table_scans: str = "report",
) -> Compiled:
    context._check(ctx)
    arguments = Arguments(symbol._entries)
    variables = arguments.variables
    given = parsed(shapes, variables, parse_free_shape, "simple_bind")
    dtypes = parsed(type_dict, variables, parse_dtype, "type_dict")
    layouts = parsed(stype_dict, variables, parse_layout, "stype_dict")
    specs = specs_with_free_axes(given, partial(arguments.specs, dtypes=dtypes, layouts=layouts))
    skipped = {name for name, spec in specs.items() if spec.layout == "csr" and variables[name].grad_stype != "csr"}
    if trains and isinstance(grad_req, str):
        skipped |= {*given, *(name for name, spec in specs.items() if spec.layout == "csr")}
        for name in given:
            if variables[name].init is not None and variables[name].grad_req is None and name in arguments.names:
                raise InvalidValueError(
                    f"{name!r} has an init=, but naming its shape here makes it data, which is never trained. "
                    f"Give the shape to its Variable, or say grad_req='null' there to freeze it."
                )
    requests = arguments.requests(grad_req, specs, skipped)
    trained = set(requests) if trains else set()
    # The first dimension may change for what is named here and what has no gradient, as inferred labels have not.
    data = {name for name in arguments.names if name in given or name not in requests} - trained
    data = {name for name in data if name in given or (specs[name].layout != "table" and not variables[name].init)}
    for name, spec in specs.items():
        if spec.free and not (name in data and (name in given or name in arguments.labels)):
            raise ShapeError(
                f"the shape of the parameter {name!r} ({spec.location}) depends on an axis that is bound as None. "
                "Sum or pool over that axis first, or give it a length. If this is an input, give its shape too."
            )
    reach_ids, only_ids, _ = arguments.id_inputs
    following = {n for n in data & reach_ids if n not in requests or (n in only_ids and requests[n] == "write")}
    specs = {
        name: spec._replace(flexible=int(name in data), follows_feed=name in following and spec.layout == "dense")
        for name, spec in specs.items()
    }
    wanted = {name: arguments.wanted(name, request, specs[name]) for name, request in requests.items()}
    inputs = {name for name in (set(given) | arguments.labels | arguments.ids) & data if specs[name].layout != "table"}
    policy, table_scans = policies.policy(fallback), policies.scan_policy(table_scans)
    return Compiled(arguments, specs, wanted, policy=policy, table_scans=table_scans, data=inputs)


def weights(function: Compiled, optimizer: Optimizer | ByPattern, names: Collection[str]) -> dict[str, Weight]:
    """How the optimizer trains each of those variables."""
    if isinstance(optimizer, ByPattern):
        optimizer.require_match(list(names))
    variables = function.arguments.variables
    for name in names:
        if function.specs[name].layout == "csr":
            raise InvalidValueError(f"{name!r} is csr, and a trained weight has to be dense or row_sparse")
    return {n: Weight(optimizer_of(optimizer, n), n, variables[n].lr_mult, variables[n].wd_mult) for n in names}


def allocate(function: Compiled) -> dict[str, NDArray]:
    """Every argument and auxiliary state, with its first values."""
    arrays = {}
    for name, spec in function.specs.items():
        arrays[name] = wrap(store := keyed.new_store(spec))
        if isinstance(store, KeyedStore):
            keyed.initialize(name, store)
        elif (init := function.arguments.variables[name].init) is not None:
            initializer._create(init)._fill(name, store, *function.rows_held(name))
            store.write()  # it has a value, even if the initializer left it zero
        elif function.training and (name in function.wanted or name in function.arguments.auxiliary):
            initializer._default()._fill(name, store, *function.rows_held(name))
    return arrays


def _function(symbol: Symbol, ranks: Alone, optimizer: Any, *options: Any) -> Compiled:
    """`options` are the other arguments of `prepare`."""
    optimizer = None if optimizer is None else resolved(optimizer)
    function = ranks.split(prepare(symbol, optimizer is not None, *options))
    if optimizer is not None:
        function.train(weights(function, optimizer, function.wanted))
    return function


@collector.paused()
def simple_bind(symbol: Symbol, comm: Any, optimizer: Any, *options: Any) -> Executor:
    ranks = ranks_of(comm)
    with ranks.together("allocate"):
        function = _function(symbol, ranks, optimizer, *options)
        function.accept()
        executor = Executor(function, arrays := allocate(function), {})
        ranks.mark(arrays, function)
    ranks.replicate(arrays, function)
    return executor


def explain(symbol: Symbol, comm: Any, optimizer: Any, *options: Any) -> Explanation:
    ranks = ranks_of(comm)
    with ranks.together("explain"):
        return _explain.explain(_function(symbol, ranks, optimizer, *options))


def _shared(name: str, value: Any, dtype: str | None) -> Any:
    """The caller's own array, or a copy of a NumPy or SciPy one."""
    store = as_store(value, name)
    if dtype is not None and dtype != store.dtype:
        raise InvalidTypeError(f"{name} is {store.dtype}, and has to be {dtype}")
    return value if hasattr(value, "_store") else wrap(store)


def bind(
    symbol: Symbol,
    ctx: Any,
    args: Any,
    args_grad: Any,
    grad_req: Any,
    aux_states: Any,
    fallback: str | None,
    table_scans: str,
) -> Executor:
    context._check(ctx)
    arguments = Arguments(symbol._entries)
    if isinstance(args, Mapping) and args.keys() >= set(arguments.names):  # then another name is no misspelling
        unused = args.keys() - arguments.variables.keys()
        args = {name: array for name, array in args.items() if name not in unused}
        if isinstance(args_grad, Mapping):
            args_grad = {name: grad for name, grad in args_grad.items() if name not in unused}
    given = arguments.by_name(args, "args") | arguments.by_name(aux_states, "aux_states", arguments.auxiliary)
    if missing := [v for name, v in arguments.variables.items() if given.get(name) is None]:
        raise InvalidValueError(
            "missing input: no array for " + ", ".join(f"{v.name!r} ({v.location})" for v in missing)
        )
    arrays = {name: _shared(name, given[name], None) for name in arguments.variables}
    stores = {name: array._store for name, array in arrays.items()}
    for name, store in stores.items():
        keyed.require_kind(name, arguments.variables[name].keyed, store)
    layouts = {name: "table" if store.layout == "rows" else store.layout for name, store in stores.items()}
    specs = arguments.specs({n: s.shape for n, s in stores.items()}, {n: s.dtype for n, s in stores.items()}, layouts)

    grads = {name: g for name, g in arguments.by_name(args_grad, "args_grad").items() if g is not None}
    requests = {name: r for name, r in arguments.requests(grad_req, specs, set()).items() if name in grads}
    for name in requests:
        if not hasattr(grads[name], "_store"):
            raise InvalidTypeError(f"args_grad[{name!r}] receives the gradient in place, so it has to be an NDArray")
        keyed.require_kind(f"args_grad[{name!r}]", arguments.variables[name].keyed, grads[name]._store)
        if _shared(f"args_grad[{name!r}]", grads[name], stores[name].dtype).shape != stores[name].shape:
            raise ShapeError(
                f"args_grad[{name!r}] has shape {grads[name].shape}, and its argument {stores[name].shape}"
            )
    grads = {name: grads[name] for name in requests}
    written = {f"args_grad[{name!r}]": g._store for name, g in grads.items()} | {
        n: stores[n] for n in arguments.auxiliary
    }
    for first, second in overlapping(stores | written):
        if first in written or second in written:
            raise InvalidValueError(f"{first} and {second} share memory, and one of them is written")

    specs = {name: spec._replace(flexible=int(name in arguments.names)) for name, spec in specs.items()}
    wanted = {name: arguments.wanted(name, r, specs[name], grads[name].stype) for name, r in requests.items()}
    function = Compiled(
        arguments, specs, wanted, policy=policies.policy(fallback), table_scans=policies.scan_policy(table_scans)
    )
    function.accept()
    for store in stores.values():
        store.make_table()
    executor = Executor(function, arrays, grads)
    function.unset.clear()  # the caller's arrays have their values
    return executor
