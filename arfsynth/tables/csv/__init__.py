"""CSV, and its relatives with other separators."""
