"""Preparing all that a supervisor needs to start a job."""
