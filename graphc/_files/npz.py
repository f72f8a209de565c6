"""NumPy's `.npy` and `.npz` files, with sparse arrays as SciPy and MXNet 2 put them there. Nothing is unpickled."""

from __future__ import annotations

from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
import scipy.sparse

from graphc._files.container import Contents
from graphc._files.source import MOST_ARRAYS
from graphc.ndarray._convert import as_store
from graphc.ndarray._parts import csr_from_parts, csr_from_scipy, rows_from_parts
from graphc.ndarray._values import as_numpy, nearest_dtype
from graphc.runtime.errors import FormatError, GraphcError, OutOfMemoryError
from graphc.runtime.memory.store import Store


def recognises(start: bytes) -> bool:
    return start.startswith((b"PK\x03\x04", b"PK\x05\x06", b"\x93NUMPY"))


def read(file: BinaryIO) -> Contents:
    """Arrays that were saved without names are a list."""
    try:
        stores = _stores(file)
    except GraphcError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(str(error)) from None
    except Exception as error:  # zipfile, its decompressors and NumPy's header parser each raise kinds of their own
        raise FormatError(f"it is damaged, or holds more than numbers: {error}") from None
    positions = [f"arr_{k}" for k in range(len(stores))]
    if stores and stores.keys() == set(positions):
        return Contents({str(k): stores[name] for k, name in enumerate(positions)}, named=False)
    return Contents(stores)


def _stores(file: BinaryIO) -> dict[str, Store]:
    file.seek(0)
    archive = np.load(file, allow_pickle=False)
    if isinstance(archive, np.ndarray):
        return {"arr_0": as_store(archive)}
    with archive:
        if len(archive) > MOST_ARRAYS:
            raise FormatError(f"it holds {len(archive):,} arrays, and the limit is {MOST_ARRAYS:,}")
        if others := [name for name in archive.zip.namelist() if not name.endswith(".npy")]:
            raise FormatError(f"it is a zip archive but no .npz, since it holds {others[0]!r}")
        marks = [name for name in archive if name.rpartition("/")[2] == "format" and archive[name].dtype.kind in "SU"]
        if marks == ["format"]:
            file.seek(0)
            return {"arr_0": csr_from_scipy(scipy.sparse.load_npz(file))}
        stores = {folder: _sparse(archive, folder) for folder in (mark.rpartition("/")[0] for mark in marks)}
        dense = [name for name in archive if name.rpartition("/")[0] not in stores]
        return stores | {name: as_store(archive[name], repr(name)) for name in dense}


def _sparse(archive: Mapping[str, np.ndarray], name: str) -> Store:
    """An array whose parts lie in the folder `name`."""
    stype = archive[f"{name}/format"].astype(str).item()
    data, indices, shape = (as_numpy(archive[f"{name}/{part}"], name) for part in ("data", "indices", "shape"))
    if stype == "csr":
        return csr_from_parts(data, indices, archive[f"{name}/indptr"], shape, nearest_dtype(data.dtype))
    if stype == "row_sparse":
        return rows_from_parts(data, indices, shape, nearest_dtype(data.dtype))
    raise FormatError(f"{name!r} has the storage type {stype!r:.20}; expected csr or row_sparse")
