"""What users call for a model: `fit`, `load` and `ImageClassifier`."""
