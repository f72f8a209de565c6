"""An executor's arrays by name: `arg_dict`, `aux_dict` and `grad_dict`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn, Self

from graphc.ndarray._convert import assign
from graphc.runtime.errors import InvalidValueError, UnsupportedError
from graphc.runtime.keyed.store import KeyedStore
from graphc.symbol._inference import require_known


class NamedArrays(dict[str, Any]):
    """Assigning to a name copies into its array, which the compiled code reads. A copy of this is a plain dict."""

    def __setitem__(self, name: str, value: Any) -> None:
        require_known([name], self, "assignment")
        if (array := self[name]) is None:
            raise InvalidValueError(f"{name!r} has no gradient to assign to: its grad_req is 'null'")
        assign(array._store, value, name)

    def update(self, values: Any = (), /, **named: Any) -> None:  # type: ignore[override]
        given = dict(values, **named)
        require_known(given, self, "update")
        for name, value in given.items():
            self[name] = value

    def __ior__(self, values: Mapping[str, Any]) -> Self:  # type: ignore[misc,override]
        self.update(values)
        return self

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise UnsupportedError("an executor's arrays cannot be added or removed. Work on a copy: dict(...).")

    __delitem__ = clear = pop = popitem = setdefault = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


class Gradients(NamedArrays):
    def __getitem__(self, name: str) -> Any:
        array = super().__getitem__(name)
        if array is not None and isinstance(array._store, KeyedStore):
            array._store.require_value()
        elif array is not None:
            array._store.read()
        return array
