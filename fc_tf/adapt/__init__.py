"""Adapting a model's head to a new source, by descending a learned loss that needs no labels."""
