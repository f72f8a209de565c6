"""A block's arrays, with their gradients and their first values."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphc import context, initializer
from graphc import ndarray as nd
from graphc import symbol as sym
from graphc._disk.access import PathLike
from graphc._files import arrays
from graphc.autograd import _computing
from graphc.autograd._interface import attach_grad, checked_request, checked_stype
from graphc.autograd._tape import state
from graphc.ndarray._convert import as_store, assign, prepare_to_assign, wrap
from graphc.ndarray._values import check_cast, checked_dtype
from graphc.runtime.errors import FormatError, InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.memory.buffers import require_room
from graphc.runtime.memory.store import ARGUMENT_LAYOUT, LAYOUT_OF_STYPE, Store


class _Calling(threading.local):
    symbols = False  # a block is being called on symbols, so that `Parameter.data` gives variables


calling = _Calling()


@contextlib.contextmanager
def on_symbols() -> Iterator[None]:
    before, calling.symbols = calling.symbols, True
    try:
        yield
    finally:
        calling.symbols = before


class DeferredInitializationError(InvalidValueError):
    """A parameter has no values yet, because its shape comes from the first batch."""


def _check_context(ctx: Any) -> None:
    for one in ctx if isinstance(ctx, list | tuple) else [ctx]:
        context._check(one)


class Parameter:
    """An array that a `Trainer` updates. A dimension of 0 or -1 in `shape` is left to the first batch."""

    def __init__(
        self,
        name: str = "weight",
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = "float32",
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        if not isinstance(name, str) or not name:
            raise InvalidTypeError(f"a parameter's name is a string that is not empty; got {name!r:.80}")
        self.name = self._full_name = name  # the block that holds it may put its prefix before the second
        self._owned = False
        self.dtype, self.lr_mult, self.wd_mult = np.dtype(checked_dtype(dtype)), lr_mult, wd_mult
        self.init = None if init is None else initializer.create(init)
        self.stype, self.grad_stype = checked_stype(stype, "stype"), checked_stype(grad_stype, "grad_stype")
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._data: Any = None
        self._deferred: tuple[Any, Any] | None = None  # the two initializers, until the shape is known
        self._shape: tuple[int, ...] | None = None
        self.grad_req = grad_req
        if shape is not None:
            self.shape = shape

    def __repr__(self) -> str:
        return f"Parameter {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self.grad_req = self._grad_req  # a copy of an array has no gradient

    @property
    def grad_req(self) -> str:
        """One of "write", "add" or "null": whether a backward pass replaces the gradient, adds to it, or makes none."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        checked_request(request)
        self._grad_req = request if self._differentiable else "null"
        if self._data is not None:
            self._attach(self._data)

    def _attach(self, data: Any) -> None:
        attach_grad(data, self._grad_req, self.grad_stype, self._full_name)

    @property
    def shape(self) -> Any:
        """The parameter's shape, which may be incomplete until the block's first call."""
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._shape = self._merged(shape)

    def _merged(self, shape: Any) -> tuple[int, ...]:
        sizes = tuple(shape) if np.iterable(shape) else (shape,)
        if not all(isinstance(n, int | np.integer) and n >= -1 for n in sizes):
            raise ShapeError(f"{self._full_name}: shape is {shape!r}; expected sizes, with 0 or -1 for an unknown one")
        new = tuple(max(int(n), 0) for n in sizes)
        old = new if self._shape is None else self._shape
        if len(old) != len(new) or any(m and n and m != n for m, n in zip(old, new, strict=True)):
            raise ShapeError(f"{self._full_name} has shape {old}, which does not fit {new}")
        return tuple(map(max, old, new))

    def initialize(
        self, init: Any = None, ctx: Any = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        """Fill it by `init`, else by its own, else by `default_init` or `Uniform()`. Values that it has, it keeps."""
        _check_context(ctx)
        if self._data is not None and not force_reinit:
            return
        default = initializer.create(default_init) if isinstance(default_init, str) else default_init
        known = self._shape and all(self._shape)
        if not known and not self._allow_deferred_init:
            raise ShapeError(f"{self._full_name} has shape {self._shape}. Give all of it, or allow_deferred_init=True.")
        self._deferred = self.init if init is None else initializer.create(init), default or initializer.Uniform()
        if known:
            self._fill()

    def _fill(self) -> None:
        assert self._deferred is not None
        (own, default), store = self._deferred, Store.zeros(ARGUMENT_LAYOUT[self.stype], self.shape, self.dtype)
        if isinstance(chosen := own or default, initializer.Initializer):  # whatever the name ends in
            chosen._fill(self._full_name, store)
        else:
            chosen(initializer.InitDesc(self._full_name), wrap(store))
        self._take(store)

    def _take(self, store: Store) -> None:
        if self._data is None:
            data = wrap(store)
            self._attach(data)
            self._data, self._shape = data, store.shape
        else:
            self.set_data(wrap(store))
        self._deferred = None

    def _array(self) -> Any:
        if self._data is None:
            if self._deferred is None:
                raise InvalidValueError(f"{self._full_name} has no values yet: call initialize() or load_parameters()")
            if not (self._shape and all(self._shape)):
                raise DeferredInitializationError(
                    f"{self._full_name} has shape {self._shape}, whose rest comes from the first batch: call the block"
                )
            self._fill()
        return self._data

    def data(self, ctx: Any = None) -> Any:
        """The array itself, or its variable while a block is called on symbols."""
        if ctx is not None:
            _check_context(ctx)
        return self.var() if calling.symbols else self._array()

    def row_sparse_data(self, row_id: Any) -> Any:
        """The rows `row_id` of a row_sparse parameter. In a graph it is the whole table, which is read in place."""
        if self.stype != "row_sparse":
            raise InvalidValueError(f"{self._full_name} is {self.stype}, not row_sparse: use data()")
        if calling.symbols or state.recording:
            return self.data()
        return self._array().retain(np.unique(wrap(as_store(row_id, "row_id")).asnumpy()))

    def grad(self, ctx: Any = None) -> Any:
        """The gradient, which is the same array after every backward pass."""
        _check_context(ctx)
        if (grad := self._array().grad) is None:
            raise InvalidValueError(f"{self._full_name} has grad_req='null', and so no gradient")
        return grad

    def zero_grad(self) -> None:
        """Set the gradient to zero, as `grad_req="add"` needs between steps."""
        if self._data is not None and (grad := self._data.grad) is not None:
            store = grad._store
            store.missing = None
            assign(store, 0 if store.layout == "dense" else wrap(no_values(store)), "the gradient")

    def _checked(self, data: Any) -> Store:
        store = as_store(data, self._full_name)
        if self._merged(store.shape) != store.shape:
            raise ShapeError(f"{self._full_name} has shape {self._shape}, which does not fit {store.shape}")
        check_cast(store.read()[0], self.dtype, self._full_name)
        return store

    def set_data(self, data: Any) -> None:
        """Copy `data` in. That also initializes the parameter."""
        source = self._checked(data)
        if self._data is None:
            store = Store.zeros(ARGUMENT_LAYOUT[self.stype], source.shape, self.dtype)
            assign(store, wrap(source), self._full_name)
            self._take(store)
        else:
            _computing.flush()
            assign(self._data._store, wrap(source), self._full_name)

    def var(self) -> sym.Symbol:
        """The variable that stands for it in a symbol."""
        return sym.Variable(
            self._full_name,
            shape=self._shape,
            dtype=self.dtype,
            init=self.init,
            stype=self.stype,
            grad_stype=None if self.grad_stype == "default" else self.grad_stype,
            grad_req=None if self._grad_req == "write" else self._grad_req,
            lr_mult=None if self.lr_mult == 1 else self.lr_mult,
            wd_mult=None if self.wd_mult == 1 else self.wd_mult,
        )


def no_values(like: Store) -> Store:
    return Store.zeros(LAYOUT_OF_STYPE[like.stype], like.shape, like.dtype)


class Constant(Parameter):
    """A parameter that holds `value`, and is never trained."""

    def __init__(self, name: Any, value: Any = None) -> None:
        name, value = ("const", name) if value is None else (name, value)
        self.value = wrap(as_store(value, name)).copy()
        init = initializer.Constant(self.value.asnumpy())
        super().__init__(name, "null", self.value.shape, self.value.dtype, init=init, differentiable=False)


class ParameterDict(dict[str, Parameter]):
    """Parameters by name. `get` makes one under the prefix, unless this or `shared` has it."""

    def __init__(self, prefix: str = "", shared: Mapping[str, Parameter] | None = None) -> None:
        super().__init__()
        self.prefix, self._shared = prefix, {} if shared is None else shared

    def _found(self, name: str) -> Parameter | None:
        if name not in self and name in self._shared:
            self[name] = self._shared[name]
        return super().get(name)

    def get(self, name: str, **settings: Any) -> Parameter:  # type: ignore[override]
        name = self.prefix + name
        if (param := self._found(name)) is None:
            param = self[name] = Parameter(name, **settings)
            param._owned = True
            return param
        for key in ("dtype", "stype", "grad_stype"):
            if key in settings and getattr(param, key) != settings[key]:
                raise InvalidValueError(f"{name} exists with {key}={getattr(param, key)}, not {settings[key]}")
        if settings.get("shape") is not None:
            param.shape = settings["shape"]
        return param

    def initialize(self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False) -> None:
        """Fill each parameter by its own initializer, or else by `init`."""
        for param in self.values():
            param.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        """Set the gradients of all the parameters to zero."""
        for param in self.values():
            param.zero_grad()

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute, such as `grad_req` or `lr_mult`, of every parameter."""
        for param in self.values():
            setattr(param, name, value)

    def save(self, filename: PathLike, strip_prefix: str = "") -> None:
        """Write the parameters to a file, under their names without `strip_prefix`."""
        nd.save(filename, {name.removeprefix(strip_prefix): param._array() for name, param in self.items()})

    def load(
        self,
        filename: PathLike,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
    ) -> None:
        """Take the values of a file, in which the names lack `restore_prefix`."""
        _check_context(ctx)
        saved = {restore_prefix + name: array for name, array in read(filename).items()}
        restore(self, saved, filename, allow_missing, ignore_extra)


def read(filename: PathLike) -> dict[str, Any]:
    """A file's arrays by name, without the "arg:" and "aux:" of a checkpoint."""
    saved = arrays.load(filename)
    if not isinstance(saved, dict) and saved:
        raise FormatError(f"the arrays in {filename} have no names")
    return {name[4:] if name[:4] in ("arg:", "aux:") else name: array for name, array in dict(saved).items()}


def restore(
    params: Mapping[str, Parameter], saved: Mapping[str, Any], source: Any, allow_missing: bool, ignore_extra: bool
) -> None:
    """All of them, or on an error none that had values."""
    found = {params[name]: array for name, array in saved.items() if name in params}
    if not allow_missing and (missing := [name for name, param in params.items() if param not in found]):
        raise InvalidValueError(f"{source} lacks {', '.join(missing[:10])}. To leave those, say allow_missing=True.")
    if not ignore_extra and (extra := [name for name in saved if name not in params]):
        raise InvalidValueError(f"{source} also has {', '.join(extra[:10])}. To skip those, say ignore_extra=True.")
    for param, array in found.items():
        param._checked(array)
    replaced = {param: param._data._store for param in found if param._data is not None}
    if replaced:
        _computing.flush()
    for param, array in found.items():
        if param not in replaced:  # these take new memory, and have no values to lose
            param.set_data(array)
    needs = (prepare_to_assign(store, found[param], param._full_name) for param, store in replaced.items())
    require_room(sum(needs), "replace the parameters, so they keep their values")
    for param in replaced:
        param.set_data(found[param])
