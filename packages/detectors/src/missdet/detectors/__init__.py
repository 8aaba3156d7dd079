"""Batched object detectors behind one interface."""
