"""How Python's calls and operators become operator calls."""
