"""Figures for the history and for Prometheus."""
