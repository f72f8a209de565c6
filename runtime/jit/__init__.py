"""From LLVM IR, or from Python through numba, to cached machine code."""
