"""What Linux says of this process's memory."""

import contextlib
import mmap
import resource
from pathlib import Path


def address_space():
    return int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE


def mapping_of(array):
    """The fields of the mapping in which an array starts, such as "VmFlags", each as a list of words."""
    fields, inside = {}, False
    for first, *rest in map(str.split, Path("/proc/self/smaps").read_text().splitlines()):
        if not first.endswith(":"):
            start, end = (int(bound, 16) for bound in first.split("-"))
            inside = start <= array.ctypes.data < end
        elif inside:
            fields[first[:-1]] = rest
    return fields


@contextlib.contextmanager
def spare_addresses(nbytes):
    """Inside, the process can take only so many more. It is for a child process."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (address_space() + nbytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


EXACT_MALLOC = {"MALLOC_MMAP_THRESHOLD_": 1 << 17, "MALLOC_ARENA_MAX": 1}  # freed arrays leave no addresses behind
