"""Whether a step fits in memory. On a CPU, one that does not may be killed without a word."""

import logging
import math
import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import keras

from fc_tf.utils.errors import UserError

log = logging.getLogger(__name__)

# A step's peak, as multiples of the bytes that its layers put out.
_LEAST, _MOST = 0.5, 4
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def check_step_fits(stages: Sequence[keras.Model], images: int) -> None:
    """Refuses a step of so many images that cannot fit, and warns of one that may not."""
    outputs, limit = 4 * images * sum(map(_values_put_out, stages)), min(_limits())
    advice = f"there are {limit / 1e9:.1f} GB; lower `batch_size` or `image_size`"
    if _LEAST * outputs > limit:
        raise UserError(
            f"a step of {images} images needs over {_LEAST * outputs / 1e9:.1f} GB of memory, "
            f"and {advice}"
        )
    if _MOST * outputs > limit:
        log.warning("memory may run out in a step of %d images: %s", images, advice)


def _values_put_out(operation: keras.Operation) -> int:
    """For one image."""
    if isinstance(operation, keras.Function):
        return sum(map(_values_put_out, operation.operations))
    tensors = keras.tree.flatten(operation.output)
    return sum(math.prod(side or 1 for side in tensor.shape[1:]) for tensor in tensors)


def _limits() -> Iterator[int]:
    page = os.sysconf("SC_PAGE_SIZE")
    yield page * os.sysconf("SC_PHYS_PAGES")
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            yield int(Path(path).read_text())
    addresses, _ = resource.getrlimit(resource.RLIMIT_AS)
    if addresses != resource.RLIM_INFINITY:
        with suppress(OSError):
            yield addresses - page * int(Path("/proc/self/statm").read_text().split()[0])
