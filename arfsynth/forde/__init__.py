"""FORDE: the distribution inside each of ARF's leaves."""
