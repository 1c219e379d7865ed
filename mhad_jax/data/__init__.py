"""Data sets, their windows, and synthetic samples."""
