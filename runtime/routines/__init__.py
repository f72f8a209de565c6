"""The tasks that are written once, in Python for numba, rather than generated."""
