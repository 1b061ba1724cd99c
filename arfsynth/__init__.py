"""Synthetic tables and log-densities from Adversarial Random Forests."""

__version__ = "1.0.0"
