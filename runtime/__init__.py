"""Buffers, loop programs, code generation and the driver. This layer knows no graph, and is private."""
