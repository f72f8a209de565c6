"""The optimizer that MXNet keeps under `contrib`."""

from graphc.optimizer._rules import GroupAdaGrad

__all__ = ["GroupAdaGrad"]
