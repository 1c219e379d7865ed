"""Readers for the files that data sets and pose tools write."""
