"""What the executor calls in the layers above it. `graphc/_wiring.py` sets each name."""

from collections.abc import Callable
from typing import Any

explain_setup: Callable[..., Any]
explain_executor: Callable[..., Any]
profile_executor: Callable[..., Any]
bind_sharded: Callable[..., Any]
explain_sharded: Callable[..., Any]
