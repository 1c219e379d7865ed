"""Each kind of result as tables."""
