"""Takes images through decoding and a network, a chunk at a time, with a row for each."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fc_tf.data.images.copies import thumbnail
from fc_tf.data.images.decoder import ImageInput, Pixels, UnreadableImage
from fc_tf.data.images.preprocess import Prepared, Preprocess, doubt_warnings
from fc_tf.model import cluster
from fc_tf.model.head import Floats
from fc_tf.utils.isolation import thread_pool
from fc_tf.utils.progress import progress_bar

log = logging.getLogger(__name__)

_CHUNK_PIXELS = 32 * 224**2
_MAX_IMAGES = 512

Outcomes = list[Prepared | UnreadableImage]


@dataclass(frozen=True)
class Embedded:
    features: Floats
    """NaN where the image is unreadable."""
    digests: NDArray[np.uint64]
    thumbnails: Pixels
    readable: NDArray[np.bool_]
    doubts: NDArray[np.object_]
    """Each image's `Prepared.doubts`. The caller words them, once for all its images."""

    def readable_parts(self) -> tuple[Floats, NDArray[np.uint64], Pixels]:
        kept = slice(None) if self.readable.all() else self.readable
        return self.features[kept], self.digests[kept], self.thumbnails[kept]


def embed_chunks(
    extract: Callable[[Pixels], Floats], preprocess: Preprocess, images: Sequence[ImageInput]
) -> Iterator[Embedded]:
    with progress_bar(None, "embedding", len(images), unit=" images") as progress:
        for chunk in embed_stream(extract, preprocess, images):
            yield chunk
            progress.update(len(chunk.readable))


def embed_stream(
    extract: Callable[[Pixels], Floats], preprocess: Preprocess, images: Iterable[ImageInput]
) -> Iterator[Embedded]:
    """Holds only a few chunks at a time. Unreadable images are named in a warning."""
    blank = np.zeros((preprocess.size, preprocess.size, 3), np.uint8)
    black = Prepared(blank, 0, thumbnail(blank))

    def embedded(chunk: Outcomes) -> Embedded:
        prepared = [one if isinstance(one, Prepared) else black for one in chunk]
        readable = np.array([one is not black for one in prepared])
        features = extract(np.stack([one.pixels for one in prepared]))
        features[~readable] = np.nan
        digests = np.array([one.digest for one in prepared], np.uint64)
        thumbnails = np.stack([one.thumbnail for one in prepared])
        doubts = np.fromiter((one.doubts for one in prepared), object)
        return Embedded(features, digests, thumbnails, readable, doubts)

    workers, chunks = cluster.current(), _decoded(preprocess, images)
    return workers.overlap(embedded, chunks) if workers else map(embedded, chunks)


def _decoded(preprocess: Preprocess, images: Iterable[ImageInput]) -> Iterator[Outcomes]:
    """The next chunk is decoded while the caller works on this one."""
    outcomes = preprocess.prepare(images)
    size = int(np.clip(_CHUNK_PIXELS // preprocess.size**2, 1, _MAX_IMAGES))
    with thread_pool(1) as decoder:
        chunk = list(itertools.islice(outcomes, size))
        while chunk:
            upcoming = decoder.submit(list, itertools.islice(outcomes, size))
            warn_of_unreadable(chunk)
            yield chunk
            chunk = upcoming.result()


def warn_of_unreadable(outcomes: Outcomes) -> None:
    for outcome in outcomes:
        if isinstance(outcome, UnreadableImage):
            log.warning("skipped %s", outcome)


def warn_of_doubts(images: Iterable[ImageInput], doubts: Iterable[Sequence[str]]) -> None:
    for warning in doubt_warnings(zip(images, doubts, strict=True)):
        log.warning("%s", warning)


def with_warnings(images: Sequence[ImageInput], chunks: Iterable[Embedded]) -> Iterator[Embedded]:
    """The images' chunks, and after the last a warning for each kind of doubt."""
    doubts: list[Sequence[str]] = []
    for chunk in chunks:
        doubts.extend(chunk.doubts)
        yield chunk
    warn_of_doubts(images, doubts)


def embed_all(
    extract: Callable[[Pixels], Floats], preprocess: Preprocess, images: Sequence[ImageInput]
) -> Embedded:
    chunks = list(embed_chunks(extract, preprocess, images))
    return Embedded(
        np.concatenate([chunk.features for chunk in chunks]),
        np.concatenate([chunk.digests for chunk in chunks]),
        np.concatenate([chunk.thumbnails for chunk in chunks]),
        np.concatenate([chunk.readable for chunk in chunks]),
        np.concatenate([chunk.doubts for chunk in chunks]),
    )
