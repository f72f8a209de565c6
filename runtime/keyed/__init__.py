"""The memory of keyed tables: the index from keys to slots, and the rows that live in those slots."""
