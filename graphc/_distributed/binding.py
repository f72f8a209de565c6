"""`simple_bind(comm=...)`: each rank allocates and initialises only its own share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from graphc._distributed.executor import ShardedExecutor
from graphc._distributed.explanation import shard_records
from graphc._distributed.setup import ShardedSetup, sharded
from graphc._distributed.team import Team
from graphc._explain import explain_setup
from graphc.executor import _binding
from graphc.executor._setup import Setup
from graphc.ndarray._convert import wrap
from graphc.runtime.memory.store import Store


def simple_bind(prepare: Callable[[], Setup], comm: Any) -> ShardedExecutor:
    team = Team.of(comm)
    with team.together("allocate"):
        setup = sharded(prepare(), team)
        main = setup.accepted()
        stores = _binding.allocate(setup)
        executor = ShardedExecutor(setup, main, {name: wrap(store) for name, store in stores.items()})
    replicate(setup, stores)
    return executor


def replicate(setup: ShardedSetup, stores: Mapping[str, Store]) -> None:
    """Give every rank the values that rank 0 has for the parameters of which each keeps a copy."""
    for name, store in stores.items():
        if name not in setup.sharding.tables and name not in setup.sharding.inputs and store.layout == "dense":
            setup.team.broadcast(name, store.write()[0])


def explain(prepare: Callable[[], Setup], comm: Any) -> Any:
    team = Team.of(comm)
    with team.together("explain"):
        setup = sharded(prepare(), team)
        return explain_setup(setup, shard_records(setup, setup.main()))
