"""Scores of a classifier, and probes of features."""
