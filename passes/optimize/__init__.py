"""Rewrites of primitives that only save time."""
