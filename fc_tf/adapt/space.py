"""Features as adapting compares them: centred on some images, with every block weighing alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fc_tf.model.head import Array, LinearHead, in_blocks

_MIN_VARIANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Space:
    centre: Array
    scale: Array

    @classmethod
    def of(cls, inputs: Array, widths: Sequence[int]) -> "Space":
        """That in which these rows have a mean of 0, and a mean squared length of 1."""
        variances = [block.sum() for block in in_blocks(inputs.var(axis=0), widths)]
        scales = (len(widths) * np.maximum(variances, _MIN_VARIANCE)) ** -0.5
        return cls(inputs.mean(axis=0), np.repeat(scales, widths).astype(np.float32))

    def __call__(self, inputs: Array) -> Array:
        return (inputs - self.centre) * self.scale

    def added_to(self, head: LinearHead, kernel: Array, bias: Array) -> LinearHead:
        """The head whose logits are greater by `self(inputs) @ kernel + bias`."""
        kernel = kernel * self.scale[:, None]
        bias = bias + (head.centre - self.centre) @ kernel
        return replace(head, kernel=head.kernel + kernel, bias=head.bias + bias)
