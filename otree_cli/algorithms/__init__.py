"""The algorithms, a file or folder each; their registry; and the wrapper that lets an online one grow."""
