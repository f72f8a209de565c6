"""Holding signals back while a step is under way."""

from graphc._uninterrupted import Interrupts

__all__ = ["Interrupts"]
