"""Runs a loop program on the pool's threads."""
