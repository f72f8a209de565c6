"""Decides how primitives run: in which kernels, in what order, and in which memory."""
