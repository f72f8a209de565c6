"""Batches from tables with named columns. pyarrow is slow to import, so each function that needs it imports it."""
