"""Stored files: whether they are whole, whether they have changed, and whose they are."""
