"""Refusing input that would give a wrong score."""
