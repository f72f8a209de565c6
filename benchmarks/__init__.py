"""Benchmarks that need nothing outside the checkout. Run them all with `python -m benchmarks`."""
