"""Notices: which addresses may be called, what a notice says, and getting it there."""
