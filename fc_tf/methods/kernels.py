"""Which of an extractor's variables are the kernels of its layers."""

import keras


def is_kernel(variable: keras.Variable) -> bool:
    """DINOv2 holds its shifts, scales and embeddings as matrices of one column; those are not."""
    return variable.ndim > 1 and variable.shape[-1] > 1
