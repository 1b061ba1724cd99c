"""Linked leaves: in each ARF leaf, a chain of link trees that predict each column from the earlier ones."""
