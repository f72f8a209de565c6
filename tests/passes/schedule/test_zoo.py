"""The schedules of the ten benchmark models. A change that adds kernels or memory to one has to say so here."""

import numpy as np
import pytest

from benchmarks.peers.zoo import with_graphc
from benchmarks.peers.zoo.models import MODELS
from graphc.runtime.ir import expr
from graphc.runtime.ir.loops import Product, Tiled, steps_of
from graphc.runtime.process import target
from graphc.runtime.process.target import Target
from tests.support.plans import planned

# The most kernels, the kernels over tiles of the batch, the products in register tiles, and the most MB of scratch.
SCHEDULES = {
    "dlrm": (15, 1, 15, 11),
    "dcn": (16, 1, 22, 13),
    "din": (26, 5, 11, 22),
    "sasrec": (12, 1, 15, 8),
    "two_tower": (19, 3, 15, 13),
    "ffm": (5, 0, 0, 10),
    "skipgram": (7, 0, 0, 6),
    "fasttext": (9, 1, 3, 4),
    "lightgcn": (23, 0, 0, 67),
    "mmoe": (58, 1, 23, 3),
}


def size(buffer):
    return expr.hint(expr.product(buffer.shape)) * np.dtype(buffer.dtype).itemsize


@pytest.mark.parametrize("name", MODELS)
def test_a_model_keeps_its_schedule(name, monkeypatch):
    monkeypatch.setattr(target, "host", lambda: Target("x86_64-unknown-linux-gnu", "x86-64-v4"))
    monkeypatch.setattr(target, "caches", lambda: target.Caches(32 << 10, 1 << 20))
    program = planned(with_graphc.symbol(MODELS[name]), **with_graphc.binding(MODELS[name])).program
    tasks = list(program.tasks())
    products = [step for task in tasks for step in steps_of(task) if isinstance(step, Product)]
    kernels, tiled, in_registers, megabytes = SCHEDULES[name]
    assert len(tasks) <= kernels
    assert sum(isinstance(task, Tiled) for task in tasks) == tiled
    assert sum(product.tile.rows * product.tile.vectors >= 8 for product in products) == in_registers
    assert sum(max(map(size, group)) for group in program.scratch) <= megabytes * 1e6
