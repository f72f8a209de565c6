"""The parameters in a checkpoint: their names in its file, and saving them from one process or from several."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from graphc._disk.access import PathLike, blaming
from graphc._files import arrays, headers, names
from graphc._files.container import Contents
from graphc._files.writing import Write
from graphc.ndarray._convert import wrap
from graphc.runtime.errors import FormatError, GraphcError
from graphc.runtime.memory.store import Store

T = TypeVar("T")
_MOST_ATTEMPTS = 20
Arrays = dict[str, Any]


class Shares(Arrays):
    """Parameters of which this process holds only some rows."""

    def saving(self) -> AbstractContextManager[Write]:
        """As `writing.saving`, together with the other processes."""
        raise NotImplementedError


class RankRows:
    """Part of the class of an array that holds one rank's rows of a split table, or a copy of them."""

    def _shares(self, arg_params: Mapping[str, Any]) -> Shares:
        """The parameters among which this array is, in the form that saves them together with the other ranks."""
        raise NotImplementedError


def as_shares(arg_params: Mapping[str, Any]) -> Shares | None:
    """The parameters as `Shares`, if they are, or are copies of some, as when the best epoch's have been kept."""
    if isinstance(arg_params, Shares):
        return arg_params
    return next((array._shares(arg_params) for array in arg_params.values() if isinstance(array, RankRows)), None)


def new_identity() -> str:
    return secrets.token_hex(8)


def parameters(arg_params: Mapping[str, Any], aux_params: Mapping[str, Any] | None) -> Contents:
    groups = {"arg": arrays.stores_of(arg_params), "aux": arrays.stores_of(aux_params or {})}
    return Contents({f"{kind}:{name}": store for kind, group in groups.items() for name, store in group.items()})


def read_steadily(prefix: PathLike, epoch: int, read: Callable[[], T]) -> T:
    """Read a checkpoint's several files, and again if someone replaces them meanwhile."""
    paths = [names.path(prefix, epoch, suffix) for suffix in ("params", "states")]
    for _ in range(_MOST_ATTEMPTS):
        before = list(map(headers.signature, paths))
        try:
            result = read()
        except GraphcError:
            if before == list(map(headers.signature, paths)):
                raise
        else:
            if before[0] == headers.signature(paths[0]):
                return result
            del result
    raise FormatError(f"cannot load {paths[0]}: it was saved again each time that it was being read")


def read_parameters(
    fname: PathLike, read: Callable[[PathLike, str], Contents] = arrays.read
) -> tuple[Arrays, Arrays, Contents]:
    contents = read(fname, "params")
    return *by_kind(fname, contents), contents


def by_kind(fname: PathLike, contents: Contents) -> tuple[Arrays, Arrays]:
    """A file's arguments and its auxiliary states."""
    groups: dict[str, Arrays] = {"arg": {}, "aux": {}}
    for key, store in contents.stores.items():
        kind, _, name = key.partition(":")
        if kind not in groups:
            with blaming(fname):
                raise FormatError(f"it holds {key!r}, and the names in a checkpoint start with 'arg:' or 'aux:'")
        groups[kind][name] = wrap(store) if isinstance(store, Store) else store
    return groups["arg"], groups["aux"]
