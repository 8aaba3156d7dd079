"""Tracks: how their TOML files are read, and the built-in ones."""
