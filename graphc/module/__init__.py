"""A model with its parameters and optimizer, and the loops that train, score and apply it."""

from graphc.module._module import Module

__all__ = ["Module"]
