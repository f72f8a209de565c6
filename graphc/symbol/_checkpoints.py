"""The graph of a checkpoint.

All the epochs of a prefix share one symbol file, which the next save may replace. So the parameters' file holds its own
graph, or names by a digest the one in the file that it builds on. Only a file that does neither needs the symbol file.
"""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from graphc._disk.access import PathLike, blaming, naming
from graphc._files import chains, headers, names
from graphc._files.container import field
from graphc._files.headers import Header
from graphc._files.writing import GRAPH
from graphc.runtime.errors import FormatError, GraphcError, InvalidValueError
from graphc.symbol import _loading
from graphc.symbol._symbol import Symbol

_LONGEST = 8 << 20  # A graph with larger constants would not leave room in a header.


def to_save(
    symbol: Symbol, prefix: PathLike, epoch: int, earlier: Header | None = None
) -> tuple[dict[str, Any], dict[str, str]]:
    """The notes for the parameters' file, and the symbol file by its path, unless that is already as it should be."""
    text, path = symbol.tojson(), names.symbol_path(prefix)
    note = {"digest": hashlib.sha256(text.encode()).hexdigest()}
    if earlier is None or _digest(earlier) != note["digest"]:
        note["text"] = text
    notes = {GRAPH: note} if len(text) <= _LONGEST else {}
    if os.path.isfile(path):
        with naming("read", path):
            if Path(path).read_bytes() == text.encode():
                return notes, {}
        _require_unneeded(prefix, text, epoch, replaced_first=bool(notes))
    return notes, {path: text}


def _digest(header: Header) -> Any:
    return note.get("digest") if isinstance(note := header.notes.get(GRAPH), dict) else None


def _require_unneeded(prefix: PathLike, text: str, epoch: int, replaced_first: bool) -> None:
    """Refuse to put another graph into the symbol file while some epoch has no other."""
    path = names.symbol_path(prefix)
    try:
        if _computation(_loading.load(path).tojson()) == _computation(text):
            return
    except GraphcError:  # no checkpoint loads with it as it is
        return
    for its_epoch, file in names.epochs(prefix, "params").items():
        header = headers.peek(file)
        if (header is None or GRAPH not in header.notes) and not (its_epoch == epoch and replaced_first):
            raise InvalidValueError(
                f"{path} holds another graph, without which {os.path.basename(file)} cannot be loaded. Save under "
                "another prefix, or delete that checkpoint first."
            )


def _computation(text: str) -> Any:
    """A graph without what may differ each time that a program builds it."""
    document = json.loads(text)
    for node in document["nodes"]:
        del node["location"]
        if node["op"] != "null":
            del node["name"]
    return document


def load(prefix: PathLike, epoch: int) -> Symbol:
    """The graph that an epoch was saved with."""
    last = headers.peek(names.path(prefix, epoch, "params"))
    if last is None or GRAPH not in last.notes:
        return _loading.load(names.symbol_path(prefix))
    for header in chains.backwards(last):
        with blaming(header.path):
            if "text" in (note := field(header.notes, GRAPH, dict)):
                return _loading.load_json(field(note, "text", str))
    raise FormatError(f"cannot load {last.path}: neither it nor a file that it builds on holds its graph")
