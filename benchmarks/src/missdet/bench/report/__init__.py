"""Showing a run: the terminal's table, the page and the papers' figures."""
