"""Runs planned programs: the cache of them, eager calls, and the policy for fallbacks."""
