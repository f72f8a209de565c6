"""Optimizers. Each is one expression on rows, from which dense, lazy and fused updates are all compiled."""

from graphc.optimizer import contrib
from graphc.optimizer._base import Optimizer, create, register
from graphc.optimizer._rules import SGD, AdaGrad, Adam, AdamW, Ftrl, RMSProp
from graphc.optimizer._updater import Updater, get_updater

__all__ = [
    "SGD",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Ftrl",
    "Optimizer",
    "RMSProp",
    "Updater",
    "contrib",
    "create",
    "get_updater",
    "register",
]
