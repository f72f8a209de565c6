"""Turns a kernel into LLVM IR, with explicit vectors and prefetch."""
