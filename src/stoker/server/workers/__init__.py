"""The server's side of its connections to workers."""
