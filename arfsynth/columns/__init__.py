"""Columns: typed Arrow values ⇄ positions on a line (a *scale*, one file per type) ⇄ bin codes."""
