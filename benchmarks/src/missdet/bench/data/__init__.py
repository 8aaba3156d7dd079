"""A track's data: getting it, reading it, checking it, and each method's share of it."""
