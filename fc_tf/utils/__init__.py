"""Errors, atomic files, settings and the run folder. Nothing here imports TensorFlow."""
