"""`nd.save` and `nd.load`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphc._disk.access import PathLike, blaming, file_name, reading
from graphc._disk.atomic import replacing
from graphc._files import changes, container, keyed, mxnet, npz, shards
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
    contents = Contents(stores_of(data), named)
    with replacing(fname) as file:
        container.write(file, contents)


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
    contents = _read(path)
    if shards.KEY in contents.notes:
        return shards.whole(path, part)
    contents = changes.applied(path) if changes.KEY in contents.notes else contents
    with blaming(path):
        stores, notes = keyed.gathered(contents.stores, contents.notes)
    return Contents(stores, contents.named, notes)


def unread(path: PathLike, part: str) -> Contents:
    """As `read`, with a `shards.Unread` in place of each store, unless the file holds a keyed table or only changes."""
    if not shards.has_arrays(path):
        _read(path)  # raises the error that names the fault, unless the file is one of NumPy's
        raise FormatError(f"cannot load {file_name(path)} in parts: read it with nd.load, and write it with nd.save")
    arrays, notes = shards.unread(path, part)
    if keyed.KEY in notes or changes.KEY in notes:
        return read(path, part)
    return Contents(arrays, notes=notes)  # type: ignore[arg-type]


def _read(path: PathLike) -> Contents:
    with reading(path) as file, blaming(path):
        start = file.read(9)
        if npz.recognises(start):
            return npz.read(file)
        if container.recognises(start):
            return container.read(Source(file))
        if mxnet.recognises(start):
            return mxnet.read(Source(file))
        raise FormatError("it is not a file of arrays: safetensors, MXNet's or NumPy's" if start else "it is empty")
