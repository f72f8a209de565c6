"""The seven workloads of benchmarks/workloads.py, which are mostly lookups, written for each system."""
