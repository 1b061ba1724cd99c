"""Whole jobs, each with one path for any input. The commands and the Python API call these."""
