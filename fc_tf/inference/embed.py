"""Features of image files, a batch at a time."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fc_tf.core.errors import UserError
from fc_tf.core.files import replacing
from fc_tf.data.images import load_images
from fc_tf.inference.model import Floats, Model

FORMAT = 1


def feature_batches(model: Model, paths: Sequence[Path]) -> Iterator[tuple[list[Path], Floats]]:
    """The readable files with their features. The next batch is decoded meanwhile."""
    extract = model.extraction(len(paths))
    images = load_images(paths, model.description.image_size)
    with (
        ThreadPoolExecutor(1) as decoder,
        tqdm(total=len(paths), unit=" images", leave=False, disable=None) as progress,
    ):
        batch = list(itertools.islice(images, model.batch_size))
        if not batch:
            raise UserError("none of the files in --images is a readable image")
        while batch:
            upcoming = decoder.submit(list, itertools.islice(images, model.batch_size))
            yield [path for path, _ in batch], extract(np.stack([pixels for _, pixels in batch]))
            progress.update(len(batch))
            batch = upcoming.result()


def embed(model: Model, paths: Sequence[Path]) -> tuple[list[Path], Floats]:
    readable, features = zip(*feature_batches(model, paths), strict=True)
    return list(itertools.chain(*readable)), np.concatenate(features)


def write_features(out: Path, paths: Sequence[Path], features: Floats) -> None:
    # Given a name instead of a file, NumPy would add .npz to it.
    with replacing(out) as scratch, scratch.open("wb") as file:
        np.savez(file, format=FORMAT, features=features, paths=[str(path) for path in paths])
