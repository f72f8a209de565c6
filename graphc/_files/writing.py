"""Writing files of arrays so that, wherever a save stops, every checkpoint is the old one or the new one.

One rename, that of the parameters, turns a checkpoint into the new one. Its states are then already in the folder, as
PREFIX-0003.states.IDENTITY, and get their own name next. If a kill comes between the two, readers find them by the
identity in the parameters, and the next writer finishes the job.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from graphc._disk.access import PathLike, file_name, naming
from graphc._disk.atomic import Draft, drafting, remove, rename
from graphc._files import chains, container, headers, names
from graphc._files.container import Contents
from graphc._files.headers import IDENTITY
from graphc.runtime.process.forking import new_lock
from graphc.runtime.process.signals import uninterrupted

Files = Mapping[str, tuple[PathLike, Contents]]  # "params", "states", or both in that order
Write = Callable[[Files, Mapping[str, str]], None]  # the second are files of text, by their paths

GRAPH = "graph"  # the note in which parameters hold their own graph
PARAMETERS = "parameters_checksum"  # the note by which states know their parameters' values under another identity

_publishing = new_lock()


def write(path: PathLike, contents: Contents) -> None:
    with saving() as write_parts:
        write_parts({"params": (path, contents)}, {})


@contextmanager
def saving() -> Iterator[Write]:
    """A function to call once. It reads the arrays, and the end of the block waits for the disk and renames."""
    with ExitStack() as cleanup:
        drafts = _Drafts(cleanup)
        yield drafts.write
        for draft in (*drafts.parts.values(), *drafts.texts):
            draft.sync()
        with _publishing:
            uninterrupted(drafts.publish)


class _Drafts:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self.parts: dict[str, Draft] = {}
        self.texts: list[Draft] = []
        self._notes: dict[str, Mapping] = {}

    def write(self, parts: Files, texts: Mapping[str, str]) -> None:
        for path, _ in parts.values():
            chains.require_no_dependent(Path(file_name(path)))
        checksum: dict[str, int] = {}
        for part, (path, contents) in parts.items():
            self.parts[part], self._notes[part] = self._cleanup.enter_context(drafting(path)), contents.notes
            with naming("write", path):
                found = container.write(self.parts[part].file, contents._replace(notes={**contents.notes, **checksum}))
            checksum = {} if chains.KEY in contents.notes else {PARAMETERS: found}
        for path, text in texts.items():
            self.texts.append(self._cleanup.enter_context(drafting(path)))
            with naming("write", path):
                self.texts[-1].file.write(text.encode())

    def publish(self) -> None:
        for part, draft in self.parts.items():  # another thread may have saved since these were written
            finish(draft.path)
            chains.require_no_dependent(draft.path)
            if (link := chains.link_of(draft.path, self._notes[part])) is not None:
                chains.followed(draft.path, link)
        # Parameters that hold their graph come first, since those that they replace may need the old symbol file.
        texts_first = not any(GRAPH in notes for notes in self._notes.values())
        for draft in self.texts if texts_first else ():
            draft.publish()
        self._publish_parts()
        for draft in () if texts_first else self.texts:
            draft.publish()

    def _publish_parts(self) -> None:
        first, *others = self.parts.values()
        if not others or (states := others[0].target) is None:
            first.publish()
            return
        waiting = _waiting_name(states, self._notes["params"][IDENTITY])
        rename(others[0].file.name, waiting)
        try:
            first.publish()
        except OSError:
            remove([waiting])
            raise
        rename(waiting, states)


def _waiting_name(states: PathLike, identity: str) -> Path:
    return Path(f"{os.path.realpath(states)}.{identity}")


def current(path: PathLike) -> PathLike:
    """That file or, for states that a save did not get to rename, the file that holds them."""
    name = names.parsed(file_name(path))
    params = headers.peek(names.path(name.prefix, name.epoch, "params")) if name and name.suffix == "states" else None
    if params is not None and params.identity and (waiting := _waiting_name(path, params.identity)).exists():
        return waiting
    return path


def finish(path: PathLike) -> None:
    """If that is a file of a checkpoint whose save stopped before its last rename, make that rename."""
    if (name := names.parsed(file_name(path))) is not None:
        states = names.path(name.prefix, name.epoch, "states")
        with _publishing:
            if (found := current(states)) != states:
                rename(found, Path(os.path.realpath(states)))
