"""Finding a detector's family, built in or a user's, and building the detector."""
