"""A symbol bound to arrays, which runs as generated code, and the classes of its reports."""

from graphc._explain.explanation import Explanation
from graphc._explain.profile import Profile, Timing, WaveTiming
from graphc._explain.records import KernelRecord, NodeRecord, NoteRecord, RewriteRecord, ShardRecord, ValueRecord
from graphc._running.report import FallbackRecord, FallbackReport, PositionsRecord, TableScanRecord
from graphc.executor._executor import Executor

__all__ = [
    "Executor", "Explanation", "FallbackRecord", "FallbackReport", "KernelRecord", "NodeRecord", "NoteRecord",
    "PositionsRecord", "Profile", "RewriteRecord", "ShardRecord", "TableScanRecord", "Timing", "ValueRecord",
    "WaveTiming",
]  # fmt: skip
