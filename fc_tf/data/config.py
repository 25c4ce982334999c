"""The settings that say which data to read, and how."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fc_tf.utils.cache import cache_root
from fc_tf.utils.settings import setting

DATASETS = (
    "rotated_mnist",
    "folder",
    "manifest",
    "tfds",
    "pacs",
    "decathlon",
    "vlcs",
    "office_home",
    "terra_incognita",
)


@dataclass(frozen=True)
class ReadingConfig:
    """How to read folders and label files that are ambiguous"""

    layout: str = setting(
        "", "the folders' levels, as in domain/*/class, or split/name for dog.1.jpg"
    )
    path_column: str = setting("", "a label file's column of images")
    label_column: str = setting("", "a label file's column of labels")
    domain_column: str = setting("", "a label file's column of domains, or none")
    group_column: str = setting(
        "", "a label file's column of patients, bursts or the like, which no split parts; or none"
    )
    class_names: str = setting("", "a file of names for classes that are only numbered")
    match_classes: str = setting(
        "loose", "loose ignores case and spacing in class names", choices=("loose", "exact")
    )
    bands: tuple[int, ...] = setting(
        (), "the band to read as grey, or three as colours, counted from 1", minimum=1
    )
    frame: int = setting(0, "the page or frame to read of each image, counted from 1")

    @property
    def decoding(self) -> dict[str, Any]:
        """The keywords of `Preprocess` that were chosen here."""
        chosen = {"bands": self.bands, "frame": self.frame}
        return {name: value for name, value in chosen.items() if value}


@dataclass(frozen=True)
class DataConfig(ReadingConfig):
    """Data"""

    dataset: str = setting("rotated_mnist", "the kind of data", choices=DATASETS)
    data_dir: str = setting("", "the data's folder, or its label file")
    target: tuple[str, ...] = setting((), "held-out domains; none trains on all")
    sources: tuple[str, ...] = setting((), "domains to train on, if not all the others")
    heads: str = setting(
        "auto", "one classifier or one per domain", choices=("auto", "shared", "per_domain")
    )
    val_fraction: float = setting(
        0.0, "share of each source held out for validation, unless it has a val split", maximum=0.9
    )
    split_by: str = setting(
        "group",
        "whether drawn splits keep groups and near copies together, or take each image alone",
        choices=("group", "image"),
    )
    images_per_domain: int = setting(0, "most training images taken from a source; 0 takes all")
    pacs_protocol: str = setting(
        "train",
        "PACS's training lists, Table 5's or Table 6's; or folders, with no lists, as in DomainBed",
        choices=("train", "train_val", "folders"),
    )
    digits: str = setting("bundled", "Rotated MNIST's digits", choices=("bundled", "tfds"))
    image_size: int = setting(28, "side in pixels that images are resized to", maximum=1024)
    augment: str = setting(
        "none", "training augmentation", choices=("none", "shift", "flip_crop", "strong")
    )
    crop_padding: int = setting(4, "most pixels that shift and flip_crop move an image", maximum=64)
    seed: int = setting(0, "decides the data split, the starting weights and the image order")
    cache_dir: str = setting("", "where decoded images go, if not the user's cache", neutral=True)

    @property
    def cache_root(self) -> Path:
        return cache_root(self.cache_dir)

    @property
    def channels(self) -> int:
        """Of the prepared pixels. A run whose backbone takes grey overrides it."""
        return 3
