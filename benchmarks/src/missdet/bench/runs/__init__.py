"""Stages, cells and jobs, and what an output folder records of them. No torch here."""
