"""Detection annotations in, missing-class splits out."""
