"""One file an algorithm, with its kernels beside it; the registry; and what `auto` chooses."""
