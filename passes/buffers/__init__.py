"""Lowered values: their buffers, their patterns, and the primitives that fill them."""
