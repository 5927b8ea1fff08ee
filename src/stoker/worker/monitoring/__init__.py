"""Sampling the GPUs, the host and each job, and acting on the figures."""
