"""`nd.save` and `nd.load`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphc._disk.access import PathLike, blaming, file_name, reading
from graphc._files import chains, container, headers, keyed, loading, mxnet, npz, shards, writing
from graphc._files.container import Contents
from graphc._files.source import Source
from graphc.ndarray._convert import as_store, wrap
from graphc.runtime.errors import FormatError, InvalidTypeError
from graphc.runtime.memory.store import Store


def save(fname: PathLike, data: Any) -> None:
    """Write an array, a list of arrays or a dict of them as safetensors. Sparse arrays stay sparse.

    The file is replaced only once the new one is whole.
    """
    named = isinstance(data, Mapping)
    if not named:
        data = {str(k): array for k, array in enumerate(data if isinstance(data, list | tuple) else [data])}
    writing.write(fname, Contents(stores_of(data), named))


def load(fname: PathLike) -> Any:
    """The list or dict of arrays in a file that `save` or MXNet wrote, or in safetensors, `.npz` or `.npy`.

    float16 and bfloat16 become float32.
    """
    stores, named, _ = read(fname)
    return {name: wrap(store) for name, store in stores.items()} if named else list(map(wrap, stores.values()))


def stores_of(arrays: Mapping[str, Any]) -> dict[str, Store]:
    for name in arrays:
        if not isinstance(name, str):
            raise InvalidTypeError(f"the name of an array is {name!r}; expected a string")
    return {name: as_store(array, name) for name, array in arrays.items()}


def read(path: PathLike, part: str = "params") -> Contents:
    """Of a checkpoint from several ranks, that part, put together."""
    path = writing.current(path)
    with reading(path) as file, blaming(path):
        source = Source(file)
        if npz.recognises(source.start):
            return npz.read(file)
        if not container.recognises(source.start) and not mxnet.recognises(source.start):
            kinds = "safetensors, MXNet's or NumPy's"
            raise FormatError(f"it is not a file of arrays: {kinds}" if source.start else "it is empty")
        if container.recognises(source.start) and not container.is_graphcs(source):
            return container.read_plain(source)
        header = headers.of(path, source)
        if shards.KEY not in header.notes:
            return loading.contents(header)
    return shards.whole(header, part)


def unread(path: PathLike, part: str) -> Contents:
    """As `read`, with a `shards.Unread` in place of each store, unless the file holds a keyed table or only changes."""
    path = writing.current(path)
    with reading(path) as file:
        start = Source(file).start
    if not container.recognises(start) and not mxnet.recognises(start):
        read(path)  # raises the error that names the fault, unless the file is one of NumPy's
        raise FormatError(f"cannot load {file_name(path)} in parts: read it with nd.load, and write it with nd.save")
    header = headers.read(path)
    if shards.KEY not in header.notes and (keyed.KEY in header.notes or chains.KEY in header.notes):
        return read(path, part)
    arrays, notes = shards.unread(header, part)
    return Contents(arrays, notes=notes)  # type: ignore[arg-type]
