"""Compare synthetic tables with real ones (start at `run`), and new rows with a model (at `baseline`)."""
