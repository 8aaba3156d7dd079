"""One training loop and the domain adaptation methods that run on it."""
