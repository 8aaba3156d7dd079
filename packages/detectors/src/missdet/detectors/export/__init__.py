"""A trained detector as one file that runs without missdet."""
