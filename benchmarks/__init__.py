"""Speed and memory measurements."""

import fc_tf  # noqa: F401  (sets the environment before TensorFlow is imported)
