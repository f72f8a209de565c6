"""What belongs to the whole process: its settings, limits, locks and counters."""
