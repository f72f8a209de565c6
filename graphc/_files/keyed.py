"""A keyed array in a file is several dense ones, and a note that says so."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphc.runtime.errors import FormatError
from graphc.runtime.keyed.index import Roster
from graphc.runtime.keyed.shares import Snapshot
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store
from graphc.runtime.routines.keys import CANDIDATES, SLOTS, TOP

KEY = "keyed"
_VERSION = 1
PARTS = ("rows", "slots", "keys", "stamps", "candidates")
HELD = "held"  # the further part of a table's changes: the bitmap of its slots, which shows the rows that have gone


def part_name(name: str, part: str) -> str:
    return f"{name}<{part}>"


def flattened(
    stores: Mapping[str, Store], notes: Mapping[str, Any], changes: Mapping[str, Snapshot] = {}
) -> tuple[dict[str, Store], dict[str, Any]]:
    """Of a table in `changes`, only those. The parts may be the tables' own memory."""
    plain, tables = dict[str, Store](), {}
    for name, store in stores.items():
        if isinstance(store, KeyedStore):
            roster, rows = changes.get(name) or store.snapshot()
            top = store.index.words[TOP]
            candidates = roster.candidates[: 0 if store.is_companion else None]
            parts = dict(zip(PARTS, (rows, roster.slots, roster.keys, roster.stamps, candidates), strict=True))
            parts |= {HELD: store.index.marks()} if name in changes else {}
            plain |= {part_name(name, p): _dense(x) for p, x in parts.items()}
            tables[name] = {"version": _VERSION, "clock": roster.clock, "seed": roster.seed, "top": top}
        else:
            plain[name] = store
    return plain, {**notes, KEY: tables} if tables else dict(notes)


def _dense(values: np.ndarray) -> Store:
    return Store("dense", values.shape, [np.ascontiguousarray(values)])


def note_saved(stores: Mapping[str, Store], identity: str | None) -> None:
    """Let the keyed tables know that they equal those of the file with that identity, if it has one."""
    for name, store in stores.items():
        if isinstance(store, KeyedStore) and identity is not None:
            store.note_saved(f"{identity}/{name}")  # a copy may be saved under another table's name


def changes_since(name: str, store: Store, identity: str) -> Snapshot | None:
    return store.changes_since(f"{identity}/{name}") if isinstance(store, KeyedStore) else None


def can_patch(name: str, store: KeyedStore, identity: str) -> bool:
    return store.can_patch(f"{identity}/{name}")


def tables(notes: Mapping[str, Any]) -> dict[str, Any]:
    """What a file notes of each keyed table, by its name."""
    if not isinstance(found := notes.get(KEY, {}), dict):
        raise FormatError("its list of keyed tables is not valid")
    return found


def table(name: str, facts: Any, stores: Mapping[str, Store]) -> KeyedStore:
    """The inverse of `flattened`, for one whole table."""
    roster, rows = _snapshot(name, facts, stores)
    made = KeyedStore.of(roster, rows)
    if not np.array_equal(made.index.find(roster.keys), roster.slots):  # a key comes twice
        raise _misfit(name)
    return made


def patcher(name: str, facts: Any, stores: Mapping[str, Store], old: Store | None) -> Callable[[], None]:
    """Check a table's changes. Returns the function that applies them to it in place."""
    (roster, rows), held = _snapshot(name, facts, stores), stores.get(part_name(name, HELD))
    if not isinstance(old, KeyedStore) or (old.shape[1], old.dtype) != (rows.shape[1], rows.dtype.name):
        raise FormatError(f"its changes to {name!r} do not fit the earlier checkpoint")
    is_bitmap = held is not None and (held.layout, held.dtype, len(held.shape)) == ("dense", "uint8", 1)
    if held is None or not is_bitmap or not np.diff(np.sort(roster.keys)).all():
        raise _misfit(name)
    with old.index.lock:
        old.index.reserve_for(roster)
    return lambda: old.patch(roster, rows, held.buffers[0])


def _snapshot(name: str, facts: Any, stores: Mapping[str, Store]) -> Snapshot:
    if not isinstance(facts, dict) or facts.get("version") != _VERSION:
        raise FormatError(f"{name!r} is not a keyed table of format version {_VERSION}")
    parts = [stores.get(part_name(name, part)) for part in PARTS]
    arrays = [part.buffers[0] for part in parts if part is not None and part.layout == "dense"]
    if len(arrays) == len(PARTS):
        rows, slots, keys, stamps, candidates = arrays
        roster = Roster(slots, keys, stamps, candidates, facts.get("clock", -1), facts.get("seed", -1))
        if _is_valid(roster, rows, facts.get("top", SLOTS)):
            return roster, rows
    raise _misfit(name)


def _misfit(name: str) -> FormatError:
    return FormatError(f"the parts of its keyed table {name!r} do not fit together")


def _is_valid(roster: Roster, rows: np.ndarray, top: Any) -> bool:
    """Compiled code trusts the slots, so all that a file says of them is checked.

    A table's time and memory go with its highest slot, so a damaged one could cost gigabytes. All are below `top`.
    """
    slots, keys, stamps, candidates, clock, seed = roster
    return bool(
        all(type(n) is int and 0 <= n < most for n, most in ((clock, 2**46), (seed, 2**63), (top, SLOTS + 1)))
        and rows.ndim == 2
        and (rows.dtype.kind == "f" or rows.dtype == np.int8)  # the bytes of a quantized table
        and rows.shape[1] > 0
        and slots.shape == keys.shape == stamps.shape == rows.shape[:1]
        and candidates.shape[1:] == (3,)
        and all(x.dtype == np.int64 for x in (slots, keys, stamps, candidates))
        and ((slots > 0) & (slots < top) & (stamps > 0) & (stamps <= 2 * clock + 1)).all()
        and (np.diff(slots) > 0).all()
        and ((candidates[:, 0] >= 0) & (candidates[:, 0] < CANDIDATES)).all()
    )
