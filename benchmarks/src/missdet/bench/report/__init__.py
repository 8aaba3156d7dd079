"""Showing a run: the terminal's tables, comparisons, the page, and LaTeX and figures."""
