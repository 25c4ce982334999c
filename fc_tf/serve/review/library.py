"""The images under review: their features, which are read in the background, and their pixels."""

import logging
import os
import random
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fc_tf.adapt.labels import Source
from fc_tf.data.images.decoder import Pixels
from fc_tf.data.readers.walk import find_images
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import AnyPath, local_path
from fc_tf.utils.text import counted, some

log = logging.getLogger(__name__)

MAX_IMAGES = 100_000
"""Their features stay in memory, and every update goes through them all."""


class Item(NamedTuple):
    digest: int
    """Of its content, so that a page left open over a restart never labels the wrong file."""
    file: Path
    features: Array
    name: str
    """Its path from the folder. It is empty for an image that only the sheet names: never shown."""


class Library:
    """Copies of an image are one item."""

    def __init__(self, model: Model, images: AnyPath) -> None:
        root = Path(os.path.abspath(local_path(images, "images")))
        if not root.is_dir():
            raise UserError(f"`images={images}` is not a folder; name one that holds images")
        found, self._model, self._real_root = find_images(root), model, root.resolve()
        if len(found) > MAX_IMAGES:
            raise UserError(f"`images={images}` holds over {counted(MAX_IMAGES)}; give a subfolder")
        self._files = set(filter(self._is_inside, found))
        if links := [str(file) for file in found if file not in self._files]:
            problem = (
                f"left out links that lead outside `images`, since it is served: {some(links, 2)}"
            )
            if not self._files:
                raise UserError(f"{problem}; give the folder that they lead to")
            log.warning("%s", problem)
        if not found:
            raise UserError(f"`images={images}` holds no images")
        self.source = Source(list(found), root)
        self.digests: dict[Path | None, int] = {}
        self.unread = len(self._files)
        self._items: dict[int, Item] = {}
        self._tried: set[Path] = set()
        self._lock = threading.Lock()

    def __getitem__(self, digest: int) -> Item:
        return self._items[digest]

    def items(self) -> list[Item]:
        with self._lock:
            return list(self._items.values())

    def read_folder(self) -> Iterator[None]:
        """In a random order, so that those read so far always stand for the rest."""
        return self.read(random.sample(sorted(self._files), len(self._files)))

    def read(self, files: Sequence[Path]) -> Iterator[None]:
        """Pauses after each chunk."""
        new = [file for file in files if file not in self._tried]
        remaining = iter(new)
        for chunk in self._model.chunks(new) if new else ():
            halved = chunk.features.astype(np.float16)
            with self._lock:
                for at, digest in enumerate(chunk.digests.tolist()):
                    file = next(remaining)
                    self.unread -= file in self._files and file not in self._tried
                    self._tried.add(file)
                    if chunk.readable[at]:
                        self._add(digest, file, halved[at])
            yield

    def pixels(self, item: Item, least_side: int) -> Pixels:
        """Checked again here, since a file may have become a link meanwhile."""
        if not item.name or not self._is_inside(item.file):
            raise UserError("that image is not inside `images`")
        return self._model.preprocess.decode(item.file, least_side).pixels

    def _add(self, digest: int, file: Path, features: Array) -> None:
        name = os.path.relpath(file, self.source.root) if file in self._files else ""
        if digest not in self._items or not self._items[digest].name:
            self._items[digest] = Item(digest, file, features, name)
        self.digests[file] = digest

    def _is_inside(self, file: Path) -> bool:
        return Path(os.path.realpath(file)).is_relative_to(self._real_root)
