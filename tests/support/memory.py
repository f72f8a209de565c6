"""What Linux says of this process's memory."""

import mmap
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
