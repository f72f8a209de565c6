"""Leaves out the positions of a batch of sequences that are masked, or that nothing reads."""
