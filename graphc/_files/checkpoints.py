"""The files of a checkpoint, under MXNet's names: PREFIX-symbol.json, PREFIX-0003.params and PREFIX-0003.states."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

from graphc._disk.access import PathLike
from graphc._disk.atomic import replacing_all
from graphc._files import arrays, container
from graphc._files.container import Contents
from graphc.ndarray._convert import wrap
from graphc.runtime.errors import FormatError, InvalidValueError
from graphc.runtime.memory.store import Store

Arrays = dict[str, Any]


class Shares(Arrays):
    """Parameters of which this process holds only some rows."""

    def write(self, path: str, params: Contents, texts: Mapping[Any, str]) -> None:
        """Save them, together with the other processes."""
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


def symbol_path(prefix: PathLike) -> str:
    return f"{os.fspath(prefix)}-symbol.json"


def path(prefix: PathLike, epoch: int, suffix: str) -> str:
    if not isinstance(epoch, numbers.Integral) or epoch < 0:
        raise InvalidValueError(f"epoch is {epoch!r}; expected a whole number, at least 0")
    return f"{os.fspath(prefix)}-{epoch:04d}.{suffix}"


def parameters(arg_params: Mapping[str, Any], aux_params: Mapping[str, Any] | None) -> Contents:
    groups = {"arg": arrays.stores_of(arg_params), "aux": arrays.stores_of(aux_params or {})}
    return Contents({f"{kind}:{name}": store for kind, group in groups.items() for name, store in group.items()})


def write(files: Mapping[Any, Contents | str]) -> None:
    """Replace none of the files until all are whole."""
    with replacing_all(list(files)) as opened:
        for file, contents in zip(opened, files.values(), strict=True):
            if isinstance(contents, str):
                file.write(contents.encode())
            else:
                container.write(file, contents)


def read_parameters(
    fname: PathLike, read: Callable[[PathLike, str], Contents] = arrays.read
) -> tuple[Arrays, Arrays, Contents]:
    contents = read(fname, "params")
    groups: dict[str, Arrays] = {"arg": {}, "aux": {}}
    for key, store in contents.stores.items():
        kind, _, name = key.partition(":")
        if kind not in groups:
            with arrays.blaming(fname):
                raise FormatError(f"it holds {key!r}, and the names in a checkpoint start with 'arg:' or 'aux:'")
        groups[kind][name] = wrap(store) if isinstance(store, Store) else store
    return groups["arg"], groups["aux"], contents
