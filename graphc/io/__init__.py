"""Batches from arrays in memory, LIBSVM files and tables, and the protocol for iterators of one's own."""

from graphc.io._arrays import NDArrayIter
from graphc.io._frames.columns import Categories, Keys, Numbers
from graphc.io._frames.iterator import FrameIter
from graphc.io._libsvm import LibSVMIter, load_libsvm
from graphc.io._prefetching import PrefetchingIter
from graphc.io._protocol import DataBatch, DataDesc, DataIter

__all__ = [
    "Categories",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "FrameIter",
    "Keys",
    "LibSVMIter",
    "NDArrayIter",
    "Numbers",
    "PrefetchingIter",
    "load_libsvm",
]
