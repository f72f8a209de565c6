"""`nd.save` and `nd.load`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from graphc._files import container, mxnet
from graphc._files.access import FileError, PathLike, file_name, reading
from graphc._files.atomic import replacing
from graphc._files.container import Contents
from graphc._files.source import Source
from graphc.ndarray._convert import as_store, wrap
from graphc.runtime.errors import FormatError, GraphcError, InvalidTypeError, OutOfMemoryError
from graphc.runtime.store import Store


def save(fname: PathLike, data: Any) -> None:
    """Write an array, a list of arrays or a dict of them as safetensors. Sparse arrays stay sparse.

    The file is replaced only once the new one is whole.
    """
    named = isinstance(data, Mapping)
    if not named:
        data = {str(k): array for k, array in enumerate(data if isinstance(data, list | tuple) else [data])}
    contents = Contents(stores_of(data), named)
    with replacing(fname) as file:
        container.write(file, contents)


def load(fname: PathLike) -> Any:
    """The list or dict of arrays in a file that `save` or MXNet wrote."""
    stores, named, _ = read(fname)
    return {name: wrap(store) for name, store in stores.items()} if named else list(map(wrap, stores.values()))


def stores_of(arrays: Mapping[str, Any]) -> dict[str, Store]:
    for name in arrays:
        if not isinstance(name, str):
            raise InvalidTypeError(f"the name of an array is {name!r}; expected a string")
    return {name: as_store(array, name) for name, array in arrays.items()}


def read(path: PathLike) -> Contents:
    with reading(path) as file, blaming(path):
        start = file.read(9)
        if container.recognises(start):
            return container.read(Source(file))
        if mxnet.recognises(start):
            return mxnet.read(Source(file))
        raise FormatError("it is not a file of arrays from graphc or MXNet" if start else "it is empty")


@contextlib.contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Put the file's name to whatever the block finds wrong with it."""
    try:
        yield
    except FileError:
        raise
    except GraphcError as error:
        kind = OutOfMemoryError if isinstance(error, OutOfMemoryError) else FormatError
        raise kind(f"cannot load {file_name(path)}: {error.message}") from None
