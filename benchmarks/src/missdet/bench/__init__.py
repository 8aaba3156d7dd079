"""The harness: tracks, the matrix of stages, and its results."""
