"""Sharding: from the program of one process on the joined batch to the program of one rank on its part of it."""
