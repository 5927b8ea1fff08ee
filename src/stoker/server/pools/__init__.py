"""The I/O of pools: calls to providers, pool files and the package that machines install."""
