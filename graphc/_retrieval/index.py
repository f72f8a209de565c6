"""`Index`: the exact best items for each query, with no array of all the scores."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc._retrieval.catalogue import Catalogue
from graphc._running.eager import evaluate
from graphc.io._protocol import whole_number
from graphc.ndarray._convert import existing_store
from graphc.ndarray._layouts import to_numpy
from graphc.ndarray._values import as_numpy, copied, detached, row_blocks
from graphc.passes.ir import sequential
from graphc.passes.ir.nodes import Node
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store


class Index:
    """The vectors of a catalogue, among which `search` finds those with the largest product with a query.

    `vectors` has a row for each item, and comes from any array library. The index keeps a copy, which is float64 if
    they are, and else float32. `ids` holds the items' own distinct ids, and defaults to their positions.

    >>> index = graphc.Index([[1, 0], [0, 1], [1, 1]], ids=["pen", "mug", "hat"])
    >>> ids, scores = index.search([[2, 1]], k=2, exclude=[["hat"]])
    >>> ids.tolist(), scores.tolist()
    ([['pen', 'mug']], [[2.0, 1.0]])
    """

    __module__ = "graphc"

    @checked_keywords
    def __init__(self, vectors: Any, ids: Any = None) -> None:
        values = _as_numpy(vectors, "vectors")
        if values.ndim != 2 or not values.shape[1]:
            raise ShapeError(f"vectors has shape {values.shape}; expected a row of numbers for each item")
        self._catalogue = Catalogue(ids, len(values))
        is_wide = values.dtype == np.float64 and not isinstance(vectors, list | tuple)
        self._vectors = _finite_copy(values, "float64" if is_wide else "float32", "vectors")
        self._no_bias = Store.zeros("dense", (1, len(values)), self._vectors.dtype)

    def __len__(self) -> int:
        return self._vectors.shape[0]

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} {self._vectors.dtype} vectors of width {self._vectors.shape[1]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.vectors, self.ids)

    @property
    def vectors(self) -> np.ndarray:
        """The items' vectors, which are read-only."""
        view = self._vectors.read()[0].view()
        view.flags.writeable = False
        return view

    @property
    def ids(self) -> np.ndarray:
        """The items' ids, which are read-only."""
        return self._catalogue.ids

    @checked_keywords
    def search(self, queries: Any, k: int = 10, exclude: Any = None) -> tuple[np.ma.MaskedArray, np.ndarray]:
        """The ids and the scores of each query's best `k` items, best first. Of equal scores, the earlier item wins.

        `exclude` has a list of ids for each query, such as the items that a user has seen. Where fewer than `k` items
        remain, the id is masked and the score is minus infinity. A single vector, with one list to exclude, gives
        results of one axis. Several threads may search at once.
        """
        values, k, width = _as_numpy(queries, "queries"), whole_number("k", k, 1), self._vectors.shape[1]
        if values.ndim not in (1, 2) or values.shape[-1] != width:
            raise ShapeError(f"queries has shape {values.shape}; expected rows of {width} numbers, as the items have")
        if values.ndim == 1:
            ids, scores = self.search(values[None], k, None if exclude is None else [exclude])
            return ids[0], scores[0]
        inputs = [_finite_copy(values, self._vectors.dtype, "queries"), self._vectors, self._no_bias]
        if exclude is not None:
            inputs.append(self._catalogue.excluded(exclude, len(values)))
        positions = np.full((len(values), k), -1)
        scores = np.empty(positions.shape, self._vectors.dtype)
        if len(values) and (most := min(k, len(self))):
            scores[:, :most], positions[:, :most] = map(to_numpy, _best(inputs, most))
        scores[positions < 0] = -np.inf
        return self._catalogue.at(positions), scores


def _best(inputs: list[Store], k: int) -> list[Store]:
    def build(queries: Node, items: Node, bias: Node, excluded: Node | None = None) -> tuple[Node, Node]:
        return sequential.top_of_product(queries, items, bias, excluded, k, nan_last=True)

    return evaluate(("search", k), build, inputs, "search")


def _as_numpy(vectors: Any, name: str) -> np.ndarray:
    if isinstance(store := existing_store(vectors), KeyedStore):
        raise InvalidTypeError(f"{name} is a keyed table. Look the items up in it, as model.part(...).predict does.")
    if store is not None:
        return to_numpy(store)
    return as_numpy(detached(vectors), name)


def _finite_copy(values: np.ndarray, dtype: str, name: str) -> Store:
    copy = copied(values, dtype, name)
    for block in row_blocks(copy.shape):
        if not (finite := np.isfinite(copy[block])).all():
            row, column = np.argwhere(~finite)[0] + (block.start, 0)
            raise InvalidValueError(f"{name}[{row}, {column}] is {copy[row, column]}, which leaves it with no rank")
    return Store("dense", copy.shape, [copy])
