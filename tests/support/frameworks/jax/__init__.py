"""A stand-in for as much of JAX as tests/gpu/work.py calls. It computes nothing."""

__version__ = "stand-in"
