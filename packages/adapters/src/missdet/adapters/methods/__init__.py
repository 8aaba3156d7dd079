"""The methods, each in a file of its own. The harness finds them without importing them."""
