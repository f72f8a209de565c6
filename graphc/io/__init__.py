"""Batches from arrays in memory and from LIBSVM files, and the protocol for iterators of one's own."""

from graphc.io._arrays import NDArrayIter
from graphc.io._libsvm import LibSVMIter, load_libsvm
from graphc.io._prefetching import PrefetchingIter
from graphc.io._protocol import DataBatch, DataDesc, DataIter

__all__ = ["DataBatch", "DataDesc", "DataIter", "LibSVMIter", "NDArrayIter", "PrefetchingIter", "load_libsvm"]
