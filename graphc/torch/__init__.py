"""Compiles PyTorch models."""
