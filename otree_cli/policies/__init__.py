"""The algorithms, one to a file, with their registry and their stored form."""
