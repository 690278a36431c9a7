"""Volumes, their geometry, reading and writing, and the lung region."""
