"""Whole jobs, from open tables to streams of batches. The commands and the Python API both call these."""
