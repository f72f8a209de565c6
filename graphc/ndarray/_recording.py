"""Where `graphc.autograd` takes over from arrays. While no thread records, that costs a call one test of `scopes`."""

from collections.abc import Callable
from typing import Any

scopes: list[None] = []  # one item for each open `record` or `train_mode`, in any thread

# `graphc/_wiring.py` sets these. The first three return None if the call is to run at once.
run: Callable[..., Any]
combine: Callable[..., Any]
in_place: Callable[..., Any]
refuse_write: Callable[..., None]
attach_grad: Callable[..., None]
backward: Callable[..., None]
