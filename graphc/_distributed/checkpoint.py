"""Writes a checkpoint from all ranks. Until its manifest takes the old one's place, the old checkpoint is whole."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphc._disk.access import PathLike, blaming, file_name
from graphc._disk.atomic import remove
from graphc._distributed.compiled import Sharded
from graphc._distributed.team import Team
from graphc._files import chains, changes, checkpoints, headers, keyed, shards, writing
from graphc._files.container import Contents
from graphc._files.headers import IDENTITY, Header
from graphc.ndarray._convert import CLASS_OF_STYPE
from graphc.runtime.errors import GraphcError, InvalidValueError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store


class Shares(checkpoints.Shares):
    def __init__(self, arg_params: Mapping[str, Any], setup: Sharded) -> None:
        super().__init__(arg_params)
        self._setup = setup

    def saving(self) -> contextlib.AbstractContextManager[writing.Write]:
        return saving(self._setup)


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


def base(team: Team, path: PathLike) -> Header | None:
    """The manifest to build on, or None unless as many ranks wrote it, each with a file that has an identity."""
    with team.together("find base"):
        header = changes.base(path)
        if header.identity is None or shards.KEY not in header.notes:
            return None
        with blaming(path):
            files = shards.files_of(header)
        if len(files) != team.size:
            return None
        changes.base(files[team.rank])
        return header


def saving(setup: Sharded, earlier: Header | None = None) -> contextlib.AbstractContextManager[writing.Write]:
    """With `earlier`, which `base` gave, each rank writes the changes since its own file of that checkpoint."""
    return contextlib.nullcontext(functools.partial(_write, setup, earlier))


def _write(setup: Sharded, earlier: Header | None, parts: writing.Files, texts: Mapping[str, str]) -> None:
    """The first part's path becomes the manifest. `texts` are other files, which rank 0 writes along with it."""
    team, target = setup.team, Path(file_name(next(iter(parts.values()))[0]))
    with team.together("check"):
        chains.require_no_dependent(target)
    called = target.name if earlier is None else f"{target.name} since {earlier.path.name}"
    gathered = team.gather("save", (called, checkpoints.new_identity()))
    if len({name for name, _ in gathered}) > 1:
        raise InvalidValueError(f"the ranks save under different names: {', '.join(name for name, _ in gathered)}")
    identity = gathered[0][1]
    token, own_identity = identity[:8], f"{identity}{team.rank:x}"
    files = [target.with_name(f"{target.name}.{token}.rank{rank}-of-{team.size}") for rank in range(team.size)]
    stores, heights = {}, {}
    for part, (_, contents) in parts.items():
        for key, store in contents.stores.items():
            if (table := table_of(key, setup)) is not None:
                heights[f"{part}/{key}"] = setup.sharding.tables[table][0]
            if table is not None or team.rank == 0:
                stores[f"{part}/{key}"] = store
    manifest = {
        "version": shards.VERSION,
        "checkpoint": token,
        "files": [file.name for file in files],
        "heights": heights,
        "parts": {part: dict(contents.notes) for part, (_, contents) in parts.items()},
    }
    notes: dict[str, Any] = {shards.KEY: manifest, IDENTITY: identity}
    notes |= {} if earlier is None else {chains.KEY: chains.link_to(earlier)}
    if (graph := manifest["parts"].get("params", {}).pop(writing.GRAPH, None)) is not None:
        notes[writing.GRAPH] = graph
    superseded = _files_named_by(target) if team.rank == 0 else []
    try:
        with team.together("write rows"):
            own = Contents(stores, notes={"checkpoint": token, "rank": team.rank, IDENTITY: own_identity})
            if earlier is not None:
                own = changes.since(headers.read(shards.files_of(earlier)[team.rank]), own)
            writing.write(files[team.rank], own)
    except GraphcError:
        remove([files[team.rank]])
        raise
    with team.together("write manifest"):
        if team.rank == 0:
            try:
                if missing := [file for file in files if not file.exists()]:
                    raise InvalidValueError(f"rank 0 cannot see {missing[0]}: save to a folder that all ranks share")
                with writing.saving() as write:
                    write({"params": (target, Contents({}, notes=notes))}, texts)
            finally:
                if (named := _files_named_by(target)) or not target.exists():  # else nothing says which are needed
                    remove({*superseded, *files}.difference(named))
    _note_saved(setup, stores, own_identity)


def _note_saved(setup: Sharded, stores: Mapping[str, Store], identity: str) -> None:
    """From now on the tables and their states note which of their rows change."""
    keyed.note_saved(stores, identity)
    for table in setup.sharding.tables:
        if (weight := stores.get(f"params/arg:{table}")) is not None:
            of_table = [store for key, store in stores.items() if table_of(key.partition("/")[2], setup) == table]
            changes.follow(identity, weight, of_table)


def _files_named_by(manifest: Path) -> list[Path]:
    with contextlib.suppress(GraphcError):
        if (header := headers.peek(manifest)) is not None:
            return [file for file in shards.files_of(header) if file.name.startswith(f"{manifest.name}.")]
    return []
