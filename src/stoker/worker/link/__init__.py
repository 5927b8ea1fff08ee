"""The worker's connection to its server, and the files that pass over it."""
