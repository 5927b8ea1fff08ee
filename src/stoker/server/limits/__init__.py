"""Limits on what callers may send and keep. `docs/limits.md` states them for users."""
