"""Writes a checkpoint from all ranks. Until its manifest takes the old one's place, the old checkpoint is whole."""

from __future__ import annotations

import contextlib
import functools
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphc._disk.access import PathLike, file_name
from graphc._distributed.compiled import Sharded
from graphc._files import checkpoints, shards
from graphc._files.container import Contents
from graphc.ndarray._convert import CLASS_OF_STYPE
from graphc.runtime.errors import GraphcError, InvalidValueError
from graphc.runtime.keyed.store import KeyedStore


class Shares(checkpoints.Shares):
    def __init__(self, arg_params: Mapping[str, Any], setup: Sharded) -> None:
        super().__init__(arg_params)
        self._setup = setup

    def write(self, path: str, params: Contents, texts: Mapping[Any, str]) -> None:
        write(self._setup, path, {"params": params}, texts)


@functools.cache
def _class_of_rank_rows(stype: str) -> type:
    plain: Any = CLASS_OF_STYPE[stype]

    class Marked(plain, checkpoints.RankRows):
        """Every way to copy an array goes through one of these methods, which pass the mark on."""

        def _shares(self, arg_params: Mapping[str, Any]) -> Shares:
            return Shares(arg_params, self._split_by)

        def tostype(self, *args: Any, **kwargs: Any) -> Any:
            return marked(super().tostype(*args, **kwargs), self._split_by)

        def astype(self, *args: Any, **kwargs: Any) -> Any:
            return marked(super().astype(*args, **kwargs), self._split_by)

        def copy(self) -> Any:
            return marked(super().copy(), self._split_by)

        def detach(self) -> Any:
            return marked(super().detach(), self._split_by)

    Marked.__name__ = plain.__name__  # which an array's repr shows
    return Marked


def marked(array: Any, setup: Sharded) -> Any:
    """The same array, which from now on says that it is this rank's rows of a table that `setup` splits."""
    array.__class__, array._split_by = (
        _class_of_rank_rows("keyed" if isinstance(array._store, KeyedStore) else array.stype),
        setup,
    )
    return array


def table_of(key: str, setup: Sharded) -> str | None:
    """The sharded table that a saved array, "arg:NAME" or "STATE(NAME)", is or belongs to."""
    name = key.removeprefix("arg:") if key.startswith("arg:") else key.partition("(")[2].removesuffix(")")
    return name if name in setup.sharding.tables and not key.startswith("aux:") else None


def write(setup: Sharded, path: PathLike, parts: Mapping[str, Contents], texts: Mapping[Any, str]) -> None:
    """`path` becomes the manifest. `texts` are other files, which rank 0 writes along with it."""
    team, target = setup.team, Path(file_name(path))
    gathered = team.gather("save", (target.name, secrets.token_hex(4)))
    if len({name for name, _ in gathered}) > 1:
        raise InvalidValueError(f"the ranks save under different names: {', '.join(name for name, _ in gathered)}")
    token = gathered[0][1]
    files = [target.with_name(f"{target.name}.{token}.rank{rank}-of-{team.size}") for rank in range(team.size)]
    stores, heights = {}, {}
    for part, contents in parts.items():
        for key, store in contents.stores.items():
            if (table := table_of(key, setup)) is not None:
                heights[f"{part}/{key}"] = setup.sharding.tables[table][0]
            if table is not None or team.rank == 0:
                stores[f"{part}/{key}"] = store
    try:
        with team.together("write rows"):
            checkpoints.write({files[team.rank]: Contents(stores, notes={"checkpoint": token, "rank": team.rank})})
    except GraphcError:
        _remove([files[team.rank]])
        raise
    manifest = {
        "version": shards.VERSION,
        "checkpoint": token,
        "files": [file.name for file in files],
        "heights": heights,
        "parts": {part: dict(contents.notes) for part, contents in parts.items()},
    }
    with team.together("write manifest"):
        if team.rank == 0:
            if missing := [file for file in files if not file.exists()]:
                raise InvalidValueError(f"rank 0 cannot see {missing[0]}: save to a folder that all ranks share")
            superseded = _files_named_by(target)
            checkpoints.write({**texts, target: Contents({}, notes={shards.KEY: manifest})})
            _remove(superseded)


def _files_named_by(manifest: Path) -> list[Path]:
    with contextlib.suppress(GraphcError):
        named = shards.files_of(manifest, shards.notes_of(manifest) or {})
        return [file for file in named if file.name.startswith(f"{manifest.name}.")]
    return []


def _remove(files: list[Path]) -> None:
    for file in files:
        with contextlib.suppress(OSError):
            file.unlink()
