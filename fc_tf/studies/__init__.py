"""Comparing methods and models: sweeps, their statistics and reports, and `evaluate`."""
