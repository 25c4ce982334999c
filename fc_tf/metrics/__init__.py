"""Scores of a classifier, and probes of features. Nothing here imports TensorFlow."""
