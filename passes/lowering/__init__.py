"""Lowers the core graph, with its storage, to primitives."""
