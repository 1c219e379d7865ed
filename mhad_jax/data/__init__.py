"""Readers for data sets and array files, and synthetic samples."""
