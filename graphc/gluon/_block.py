"""Blocks: layers and models that own their parameters."""

from __future__ import annotations

import collections
import contextlib
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ndarray as nd
from graphc import symbol as sym
from graphc._disk.access import PathLike
from graphc._engine.compiled import Compiled
from graphc._engine.gradients import copy
from graphc._engine.padding import skipping_padding
from graphc._explain import Described
from graphc._files import names as files
from graphc.autograd import _computing, _programs, _recorder, record
from graphc.autograd._tape import Kind, Recording, state
from graphc.gluon import _parameter, _tracing
from graphc.gluon._parameter import Parameter, ParameterDict, calling, on_symbols
from graphc.model import save_checkpoint
from graphc.ndarray._convert import as_store, wrap
from graphc.ndarray._padded import is_padded
from graphc.ndarray._values import nearest_dtype
from graphc.runtime.errors import InvalidTypeError, InvalidValueError
from graphc.runtime.memory.store import STYPE_OF_LAYOUT


class _Scope(threading.local):
    block: Block | None = None  # the one whose `name_scope` is open


_scope = _Scope()
_counts: collections.Counter[str] = collections.Counter()  # of the blocks of each kind outside any scope


def _flat(values: Any) -> list[Any]:
    return [x for value in values for x in _flat(value)] if isinstance(values, list | tuple) else [values]


def _kind(x: Any) -> tuple[Any, ...] | None:
    if isinstance(x, nd.NDArray):
        return _recorder.kind_of(x)
    return (x.shape, nearest_dtype(x.dtype), "dense") if isinstance(x, np.ndarray) else None


class Block(Described):
    """A subclass makes its parameters and inner blocks in `__init__`, as attributes, and defines `forward`.

    Called on symbols it returns a symbol. The reports, such as `explain`, take the arrays of a call, and describe its
    forward and backward pass.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        outer = _scope.block
        if prefix is None:
            counts, hint = _counts if outer is None else outer._counts, self._alias()
            prefix = f"{hint}{counts[hint]}_"
            counts[hint] += 1
        self._children: dict[str, Block] = {}
        self._own: dict[str, Parameter] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._unnamed, self._prefix = not prefix, prefix if outer is None else outer.prefix + prefix
        if params is not None:
            self._params = ParameterDict(params.prefix, params)
        elif outer is not None:
            self._params = ParameterDict(outer.params.prefix + prefix, outer.params._shared)
        else:
            self._params = ParameterDict(prefix)

    def _alias(self) -> str:
        return type(self).__name__.lower()

    def __setattr__(self, name: str, value: Any) -> None:
        if "_own" in vars(self):
            if isinstance(value, Block):
                self._children[name] = value
            else:
                self._children.pop(name, None)
            if isinstance(value, Parameter):
                if not value._owned:
                    value._owned, value._full_name = True, self.prefix + name
                self._own[name] = value
            else:
                self._own.pop(name, None)
        elif isinstance(value, Block | Parameter):
            raise InvalidValueError(f"{type(self).__name__}.__init__ has to call super().__init__() first")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        lines = "".join(f"\n({name}): {child!r}".replace("\n", "\n  ") for name, child in self._children.items())
        shapes = ", ".join(f"{name}={param.shape}" for name, param in self._own.items())
        return f"{type(self).__name__}({shapes}{lines}{lines and chr(10)})"

    @property
    def prefix(self) -> str:
        """What the names of the block's parameters start with."""
        return self._prefix

    @property
    def name(self) -> str:
        """The prefix without its last underscore."""
        return self._prefix.removesuffix("_")

    @property
    def params(self) -> ParameterDict:
        """The parameters that `params.get` has made, without those of inner blocks."""
        return self._params

    @contextlib.contextmanager
    def name_scope(self) -> Iterator[None]:
        """Blocks that are made inside it have names that start with this one's."""
        outer = _scope.block
        _scope.block = outer if self._unnamed else self
        try:
            yield
        finally:
            _scope.block = outer

    def register_child(self, block: Block, name: str | None = None) -> None:
        """Make `block` an inner block, as setting an attribute does."""
        if not isinstance(block, Block):
            raise InvalidTypeError(f"expected a Block; got {block!r:.80}")
        self._children[str(len(self._children)) if name is None else name] = block

    def _blocks(self, path: str = "") -> Iterator[tuple[str, Block]]:
        yield path, self
        for name, child in self._children.items():
            yield from child._blocks(f"{path}{name}.")

    def _by_path(self) -> dict[str, Parameter]:
        return {path + name: param for path, block in self._blocks() for name, param in block._own.items()}

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """The parameters of this block and the inner ones, or those whose names match the regular expression."""
        found, blocks = ParameterDict(self._params.prefix), [block for _, block in self._blocks()]
        for block in blocks:
            for name, held in vars(block).items():
                items = _flat(list(held.values()) if isinstance(held, dict) else held)
                if any(isinstance(item, Block) and item not in blocks for item in items):
                    raise InvalidValueError(
                        f"the blocks in {type(block).__name__}.{name} would not be trained. Hold them in an "
                        "nn.Sequential, or call register_child on each."
                    )
            for param in (*block._params.values(), *block._own.values()):
                name = param._full_name
                if (select is None or re.match(select, name)) and found.setdefault(name, param) is not param:
                    raise InvalidValueError(f"two parameters are named {name}; give their blocks different prefixes")
        return found

    def initialize(self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False) -> None:
        """Fill each parameter by its own initializer, or else by `init`."""
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def zero_grad(self) -> None:
        """Set the gradients of all the block's parameters to zero."""
        self.collect_params().zero_grad()

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute, such as `grad_req`, on all the block's parameters."""
        self.collect_params().setattr(name, value)

    def hybridize(self, active: bool = True, **options: Any) -> None:
        """Every block is compiled when it is recorded, so this changes nothing."""

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        """Write the parameters under the paths of their attributes, such as `0.weight`."""
        params = self._by_path()
        if deduplicate:
            params = {path: param for param, path in {param: path for path, param in params.items()}.items()}
        params |= {name: param for name, param in self.collect_params().items() if param not in params.values()}
        nd.save(filename, {path: param._array() for path, param in params.items()})

    def load_parameters(
        self, filename: PathLike, ctx: Any = None, allow_missing: bool = False, ignore_extra: bool = False
    ) -> None:
        """Read what `save_parameters` or `export` wrote, here or in MXNet. On an error no parameter changes."""
        _parameter._check_context(ctx)
        saved, named, params = _parameter.read(filename), self.collect_params(), self._by_path()
        params |= {name: param for name, param in named.items() if param not in params.values()}
        short = {name.removeprefix(self.prefix): param for name, param in named.items()}
        best = max((params, named, short), key=lambda names: len(saved.keys() & names.keys()))
        _parameter.restore(best, saved, filename, allow_missing, ignore_extra)

    def forward(self, *args: Any, **keywords: Any) -> Any:
        """Compute the block's result. A subclass defines this, and users call the block itself."""
        raise InvalidTypeError(f"{type(self).__name__} has to define forward")

    def infer_shape(self, *args: Any) -> None:
        """Set the shapes that the block's own parameters lack, from the inputs. A subclass may define it."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if calling.symbols:
            return self.forward(*args, **keywords)
        for x in args:
            if isinstance(x[0] if isinstance(x, list | tuple) and x else x, sym.Symbol):
                with on_symbols():
                    return self.forward(*args, **keywords)
        for param in self._own.values():
            if param._deferred is not None and not (param.shape and all(param.shape)):
                self.infer_shape(*args)
                break
        return self.forward(*args, **keywords)

    def _described(self, /, *args: Any, **keywords: Any) -> Compiled:
        """Record a call, and drop the record, so that no state is updated."""
        waiting = _computing.WaitingStates(state.updating)
        waiting.flush()
        try:
            with record():
                heads = [getattr(x, "_value", None) for x in _flat(self(*args, **keywords))]
        finally:
            waiting.mark(False)
            state.updating.clear()
        values = [head for head in heads if head is not None]
        if not values:
            raise InvalidValueError("there is no graph to describe: pass arrays, from which parameters make a result")
        function = _programs.compiled(graph := Recording(values), values, ())
        function.use(_programs.feed(function, graph))
        function.write_gradients_to(
            {name: copy(grad) for name, grad in _programs.gradients(function, graph).items() if name in function.added}
        )
        return function


class HybridBlock(Block):
    """A block that can be exported. It defines `forward`, or `hybrid_forward(F, *inputs, **parameters)`.

    `F` is `sym` or `nd`, as the inputs are, and the parameters come under the names of their attributes.
    """

    _inputs: Sequence[tuple[Any, ...] | None] = (None,)  # the `Kind` of each in the last call, if it was an array
    _padded_inputs: Sequence[bool] = ()
    _absent: Sequence[int] = ()  # the positions at which it had None

    def hybrid_forward(self, F: Any, *args: Any, **params: Any) -> Any:
        """Compute the result with `F`, which is `nd` or `sym`. The block's own parameters come as keywords."""
        raise InvalidTypeError(f"{type(self).__name__} has to define forward or hybrid_forward")

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if not calling.symbols and args and not isinstance(args[0], sym.Symbol):
            vars(self)["_inputs"] = [(kind := _kind(x)) and tuple(kind) for x in args if x is not None]
            vars(self)["_absent"] = [k for k, x in enumerate(args) if x is None]
            vars(self)["_padded_inputs"] = [is_padded(x) for x in args if x is not None]
        return super().__call__(*args, **keywords)

    def forward(self, *args: Any, **keywords: Any) -> Any:
        if calling.symbols:
            return self.hybrid_forward(sym, *args, **keywords, **{name: p.var() for name, p in self._own.items()})
        return self.hybrid_forward(nd, *args, **keywords, **{name: p._array() for name, p in self._own.items()})

    def infer_shape(self, *args: Any) -> None:
        """Set the shapes that the parameters lack, by calling the block on symbols of the inputs' shapes."""
        arrays = {
            k: as_store(x)
            for k, x in enumerate(args)
            if isinstance(x, list) or hasattr(x, "shape") and not isinstance(x, nd.NDArray)
        }
        kinds = {k: _kind(wrap(arrays[k]) if k in arrays else x) for k, x in enumerate(args)}
        inputs = {f"<input {k}>": Kind(*kind) for k, kind in kinds.items() if kind}

        def forward(*variables: sym.Symbol) -> list[Any]:
            left = iter(variables)
            return _flat(self.forward(*(next(left) if kinds[k] else x for k, x in enumerate(args))))

        net, _ = _tracing.traced(forward, inputs, self.collect_params().values())
        used = net.list_arguments()
        arguments, _, states = net.infer_shape_partial(**{n: kind.shape for n, kind in inputs.items() if n in used})
        names = (*net.list_arguments(), *net.list_auxiliary_states())
        shapes: Mapping[str, Any] = dict(zip(names, (*(arguments or ()), *(states or ())), strict=False))
        for param in self._own.values():
            if shapes.get(param._full_name):
                param.shape = shapes[param._full_name]

    def _named_inputs(self) -> dict[str, Kind | None]:
        several = len(self._inputs) > 1
        return {f"data{k if several else ''}": Kind(*kind) if kind else None for k, kind in enumerate(self._inputs)}

    def _symbol(self) -> sym.Symbol:
        def outputs_of(*given: sym.Symbol) -> list[Any]:
            left = iter(given)
            return _flat(
                self(*(None if k in self._absent else next(left) for k in range(len(given) + len(self._absent))))
            )

        inputs = self._named_inputs()
        if len(known := {name: kind for name, kind in inputs.items() if kind}) == len(inputs):
            return _tracing.for_any_batch(outputs_of, known, list(self.collect_params().values()))
        stypes = {name: STYPE_OF_LAYOUT[kind.layout if kind else "dense"] for name, kind in inputs.items()}
        outputs = outputs_of(*(sym.Variable(name, stype=stype) for name, stype in stypes.items()))
        return outputs[0] if len(outputs) == 1 else sym.Group(outputs)

    def export(self, path: PathLike, epoch: int = 0) -> tuple[str, str]:
        """Write a checkpoint that `Module.load` reads, and return the names of its two files.

        The inputs are those of the last call, and are named `data`, or `data0`, `data1` and so on.
        """
        padded = [
            name for name, has_padding in zip(self._named_inputs(), self._padded_inputs, strict=False) if has_padding
        ]
        net = sym.Symbol(skipping_padding(self._symbol()._entries, padded)[0])
        arrays = {name: param._array for name, param in self.collect_params().items()}
        arg_params, aux_params = (
            {name: array() for name, array in arrays.items() if name in group}
            for group in (net.list_arguments(), net.list_auxiliary_states())
        )
        save_checkpoint(path, epoch, net, arg_params, aux_params)
        return files.symbol_path(path), files.path(path, epoch, "params")
