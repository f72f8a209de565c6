"""What parameters carry with them from a module or a checkpoint to the next one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from graphc._disk.access import PathLike, blaming
from graphc._files.container import field
from graphc.io._frames.saved import SavedColumns


class Provenance(NamedTuple):
    """The inputs that some parameters were trained on. A keyed table's rows mean nothing without its columns."""

    columns: SavedColumns | None
    data_names: list[str]
    label_names: list[str]

    @staticmethod
    def from_notes(path: PathLike, notes: Mapping[str, Any]) -> Provenance:
        with blaming(path):
            columns = SavedColumns.from_json(notes["columns"]) if "columns" in notes else None
            return Provenance(columns, names_in(notes, "data_names"), names_in(notes, "label_names"))

    def notes(self, inputs: Collection[str] | None = None) -> dict[str, Any]:
        """What a file keeps of this. The names are left out if they are not the `inputs` of the graph that it has."""
        found: dict[str, Any] = {"columns": self.columns.to_json()} if self.columns else {}
        if self.data_names and (inputs is None or {*self.data_names, *self.label_names} == set(inputs)):
            found |= {"data_names": self.data_names, "label_names": self.label_names}
        return found


def names_in(notes: Mapping[str, Any], key: str) -> list[str]:
    return list(map(str, field(notes, key, list))) if key in notes else []


def of(values: Iterable[Any]) -> Provenance | None:
    """That of the values that have one, unless they disagree. `copy()` passes an array's on."""
    found = {
        id(origin): origin for value in values if (origin := getattr(value, "_provenance", None)) is not None
    }.values()
    described = [origin for origin in found if origin.columns] or list(found)
    return (
        described[0] if described and all(origin.notes() == described[0].notes() for origin in described[1:]) else None
    )


class Lender(Protocol):
    def between_steps(self) -> AbstractContextManager[None]:
        """Wait for the step that is under way, and keep the next one waiting."""


class Loan(NamedTuple):
    """Marks one of a module's own arrays, as `get_params` handed it out. A copy has none."""

    lender: Lender
    version: Any  # it changes when the module replaces the array's values


def between_steps(values: Iterable[Any]) -> AbstractContextManager[None]:
    """Of the module, if any, whose own arrays these are."""
    loan = next((value._loan for value in values if hasattr(value, "_loan")), None)
    return nullcontext() if loan is None else loan.lender.between_steps()
