"""What `explain` says of a binding with `comm=`: where each parameter lives, and what it costs to exchange."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from graphc._distributed.setup import ShardedSetup
from graphc._explain.records import ShardRecord
from graphc.passes.pipeline import ModelPlan, RankPlan
from graphc.passes.shard.exchanges import Rows
from graphc.runtime.ir import expr


def _nbytes(shape: expr.Shape, dtype: str) -> int:
    return math.prod(map(expr.hint, shape)) * np.dtype(dtype).itemsize


def shard_records(setup: ShardedSetup, main: ModelPlan) -> list[ShardRecord]:
    """The bytes that one rank sends in a call, if it has its share of the bound batch and no id repeats in it."""
    layout, sent, counted = setup.sharding, Counter[str](), set()
    exchanges = main.exchanges if isinstance(main, RankPlan) else ()
    for route, name, rows, _ in (cargo for e in exchanges if isinstance(e, Rows) for cargo in e.cargo):
        ids = min(-(-expr.hint(route.order.shape[0]) // layout.ranks), layout.tables[name][0])
        sent[name] += ids * (_nbytes(rows.shape[1:], rows.dtype) + 8 * (route not in counted))
        counted.add(route)
    records = []
    for name, spec in setup.specs.items():
        if name not in layout.inputs:
            nbytes, split = 0 if spec.keyed else _nbytes(spec.shape, spec.dtype), name in layout.tables
            moved = sent[name] if split else 2 * nbytes * (name in main.model.request.rules)
            away = moved * (layout.ranks - 1) // layout.ranks
            records.append(ShardRecord(name, "split" if split else "replicated", nbytes, away))
    return records
