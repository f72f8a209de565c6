"""Runs planned programs: the runner, eager calls, and the policy for fallbacks."""
