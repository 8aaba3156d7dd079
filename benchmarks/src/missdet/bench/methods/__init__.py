"""Finding methods, chaining them, and filling in their settings."""
