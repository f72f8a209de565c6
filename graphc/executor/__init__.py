"""A symbol bound to arrays, which runs as generated code."""

from graphc.executor._executor import Executor

__all__ = ["Executor"]
