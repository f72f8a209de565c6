"""Running totals for tests and benchmarks: `allocated_bytes`, `compilations` (by LLVM) and `programs` (planned)."""

from collections import Counter

totals: Counter[str] = Counter()
