"""Allocation, and the memory behind each array."""
