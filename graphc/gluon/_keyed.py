"""The parameter behind `nn.KeyedEmbedding`."""

from __future__ import annotations

from typing import Any

from graphc import symbol as sym
from graphc._engine import keyed
from graphc.autograd import _computing
from graphc.autograd._tape import Gradient, Leaf, state
from graphc.autograd._tracked import Tracked
from graphc.gluon._parameter import Parameter, _check_context
from graphc.ndarray._convert import as_store, wrap
from graphc.passes.model.keyed import check_gradient
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store


class KeyedParameter(Parameter):
    """A keyed table. `settings` are those of `sym.KeyedTable`, whose `init` alone gives the rows their first values."""

    def __init__(self, name: str, width: int, **settings: Any) -> None:
        variable: Any = sym.KeyedTable(name, width, **settings)._entries[0].node
        self._width, self._settings = width, settings
        super().__init__(name, "write", variable.shape, variable.dtype, stype="row_sparse", grad_stype="row_sparse")

    def var(self) -> sym.Symbol:
        multipliers = {key: getattr(self, key) for key in ("lr_mult", "wd_mult") if getattr(self, key) != 1}
        request = None if self._grad_req == "write" else self._grad_req
        return sym.KeyedTable(self._full_name, self._width, grad_req=request, **self._settings, **multipliers)

    def _empty(self) -> KeyedStore:
        return KeyedStore(self._width, self.dtype.name)

    def _attach(self, data: Any) -> None:
        name, store, trained = self._full_name, data._store, self._grad_req != "null"
        check_gradient(name, self._grad_req == "add", "row_sparse")
        variable: Any = self.var()._entries[0].node
        if trained:
            keyed.admit(variable, store)
        gradient = Gradient(wrap(self._empty()), "write") if trained else None
        Tracked.make(data, Leaf(store, store.writes, name, gradient, keyed=variable))

    def initialize(
        self, init: Any = None, ctx: Any = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        _check_context(ctx)
        if init is not None:
            raise UnsupportedError(f"{self._full_name} is a keyed table, which takes its initializer when it is made")
        if self._data is None or force_reinit:
            store = self._empty()
            keyed.initialize(self._full_name, store)
            self._take(store)

    def _array(self) -> Any:
        """A backward pass that is only waiting has yet to give the table its new keys."""
        data = super()._array()
        if not state.recording and state.waiting is not None and data._leaf.gradient in state.waiting.gradients:
            state.waiting.flush()
        return data

    def _checked(self, data: Any) -> Store:
        return self._empty().require_like(as_store(data, self._full_name), self._full_name)

    def set_data(self, data: Any) -> None:
        source = self._checked(data)
        self.initialize()
        _computing.flush()
        self._data._store.adopt(source)
        self._data._store.writes += 1
        self._attach(self._data)

    def grad(self, ctx: Any = None) -> Any:
        _computing.flush()
        return super().grad(ctx)

    def zero_grad(self) -> None:
        if self._data is not None and self._grad_req != "null":
            store = self.grad()._store
            store.no_value = None
            store.clear()
