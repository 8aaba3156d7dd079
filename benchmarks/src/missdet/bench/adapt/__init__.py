"""`missdet adapt`: from a user's own data to a detector, through the benchmark's stages."""
