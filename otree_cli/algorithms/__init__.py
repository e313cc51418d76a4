"""One file an algorithm, with its kernel beside it; the registry."""
