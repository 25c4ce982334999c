"""`check`: whether images have drifted, and how accurate a model is on them, by a random sample."""
