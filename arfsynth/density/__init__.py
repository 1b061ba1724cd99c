"""The distribution of one table, given any context columns: fit it, draw from it, score and condition it."""
