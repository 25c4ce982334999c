import platform

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fc_tf.data.images import graph
from fc_tf.data.images.resize import resize

sides = st.integers(1, 300)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(sides, sides, sides)
def test_it_gives_tensorflows_pixels(height, width, size):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    # Elsewhere TensorFlow may fuse each product with its sum, and round a tie the other way.
    allowed = 0 if platform.machine() == "x86_64" else 1
    assert np.abs(resize(image, size) - np.int32(graph.resize(image, size))).max() <= allowed
