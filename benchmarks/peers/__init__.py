"""graphc beside its peers, which run in environments of their own. Run it with `make bench-peers`."""
