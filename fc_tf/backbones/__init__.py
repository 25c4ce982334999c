"""The feature extractors, their catalogue and their weights."""
