"""TensorFlow Datasets: each named data set, or prepared folder, is a domain."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fc_tf.data.config import DataConfig
from fc_tf.data.images.decoder import ImageInput
from fc_tf.data.readers.domain import Domain, Domains, Row
from fc_tf.data.readers.names import SPLITS
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.isolation import load_tensorflow

ONLY_NUMBERED = (
    "only numbers its classes, so they match any other set's of the same numbers; "
    "if they are not digits, name them with `class_names`, or give `heads=per_domain`"
)
_INFO = "dataset_info.json"
_VERSION = re.compile(r"\d+\.\d+\.\d+")


def find(config: DataConfig) -> Domains:
    whole = os.path.isdir(config.data_dir)
    items = [config.data_dir] if whole else list(map(str.strip, config.data_dir.split(",")))
    datasets: dict[str, str | Path] = {}
    for item in filter(None, items):
        path = Path(item).expanduser()
        is_name = not path.is_dir() and item[0].isalpha()
        found: dict[str, Any] = {item: item} if is_name else prepared_folders(path.absolute())
        if not found:
            raise UserError(f"{path} holds no prepared TFDS data set: there is no {_INFO} in it")
        if twice := found.keys() & datasets.keys():
            raise UserError(f"`data_dir` gives two data sets named {min(twice)!r}; drop one")
        datasets |= found
    if not datasets:
        raise UserError("give `data_dir`: TFDS names or prepared folders, separated by commas")
    return {name: partial(open_domain, name, datasets[name]) for name in sorted(datasets)}


def prepared_folders(root: Path) -> dict[str, Path]:
    """The newest version of each data set under `root`, by `name` or `name/config`."""
    files = [file for depth in range(4) for file in root.glob("*/" * depth + _INFO)]
    found = {}
    for file in sorted(
        files, key=lambda file: list(map(int, re.findall(r"\d+", file.parent.name)))
    ):
        home = file.parent.parent if _VERSION.fullmatch(file.parent.name) else file.parent
        try:
            info = json.loads(file.read_bytes())
        except ValueError as error:
            raise UserError(f"cannot read {file}: {error}; prepare the data set again") from None
        is_config = home.name == info.get("configName")
        if not home.name.startswith("incomplete"):
            found[f"{info['name']}/{home.name}" if is_config else home.name] = file.parent
    return found


def open_domain(
    name: str, dataset: str | Path, class_name: Callable[[int, str], str] = lambda _, own: own
) -> Domain:
    """`class_name` names a class, from its number and TFDS's name for it."""
    builder, features = _builder(dataset), _library().features
    records = _Records(
        builder, _feature(builder, features.Image), _feature(builder, features.ClassLabel)
    )
    _prepare(builder)
    own_names = builder.info.features[records.label_key].names
    names = [class_name(number, own) for number, own in enumerate(own_names)]
    rows = [
        Row(f"{name}[{split}][{index}]", names[label], name, role)
        for split, role in records.splits.items()
        for index, label in enumerate(records.column(split, records.label_key))
    ]
    files = sorted(map(str, Path(builder.data_dir).iterdir()))
    domain = Domain(name, str(builder.data_dir), rows, stream=records.images, stream_files=files)
    # TFDS makes up such names for a data set that gives none.
    if names == [str(number) for number in range(len(names))]:
        domain.notes.append(f"{name} {ONLY_NUMBERED}")
    return domain


@dataclass(frozen=True)
class _Records:
    builder: Any
    image_key: str
    label_key: str

    @property
    def splits(self) -> dict[str, str]:
        """Splits such as `extra` are used only where there is no train, val or test."""
        names = sorted(self.builder.info.splits)
        usual = {name: SPLITS[name.lower()] for name in names if name.lower() in SPLITS}
        return usual or dict.fromkeys(names, "train")

    def images(self) -> Iterator[ImageInput]:
        """Ordinary 8-bit images stay encoded, so that they are read exactly as their files are."""
        feature = self.builder.info.features[self.image_key]
        is_ordinary = type(feature) is _library().features.Image and feature.np_dtype == np.uint8
        is_transposed = self.builder.name == "emnist"
        for split in self.splits:
            for stored in self.column(split, self.image_key):
                if is_ordinary and not is_transposed:
                    yield io.BytesIO(stored)
                else:
                    samples = feature.decode_example(stored).numpy()
                    yield samples.swapaxes(0, 1) if is_transposed else samples

    def column(self, split: str, key: str) -> Iterator[Any]:
        """One feature of the labelled records. Images are still encoded."""
        import tensorflow as tf

        decode = _library().decode
        wanted = {self.image_key, self.label_key}
        decoders = decode.PartialDecoding(wanted, decoders={self.image_key: decode.SkipDecoding()})
        try:
            records = self.builder.as_dataset(split=split, decoders=decoders, batch_size=64)
            for batch in records.as_numpy_iterator():
                yield from batch[key][batch[self.label_key] >= 0]
        except (tf.errors.OpError, NotImplementedError, ValueError) as error:
            raise UserError(
                f"cannot read {self.builder.data_dir}: {_first_line(error)}; "
                "prepare it again as TFRecord"
            ) from None


def mnist_digits(config: DataConfig) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """MNIST's training digits, from TFDS's own folder or from `data_dir`."""
    builder = _builder("mnist", data_dir=config.data_dir or None)
    _prepare(builder)
    images, labels = builder.as_dataset(split="train", batch_size=-1, as_supervised=True)
    return images.numpy()[..., 0], labels.numpy().astype(np.int32)


def _library() -> Any:
    """TFDS, kept from calling on Google Cloud and the cloud metadata address unasked."""
    os.environ["NO_GCE_CHECK"] = "true"
    load_tensorflow()
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import visibility

    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def _builder(dataset: str | Path, data_dir: str | None = None) -> Any:
    tfds = _library()
    try:
        if isinstance(dataset, Path):
            return tfds.builder_from_directory(dataset)
        return tfds.builder(dataset, data_dir=data_dir, try_gcs=False)
    except tfds.core.registered.DatasetNotFoundError:
        names = tfds.list_builders(with_community_datasets=False)
        raise unknown("TFDS data set or folder", str(dataset), names) from None
    except (ValueError, OSError, AssertionError) as error:
        raise UserError(f"TFDS cannot open {dataset}: {_first_line(error)}") from None


def _prepare(builder: Any) -> None:
    if builder.is_prepared():
        return
    direct = _library().download.DownloadConfig(try_download_gcs=False)
    try:
        builder.download_and_prepare(download_config=direct)
    except Exception as error:  # Each data set brings its own download code, and its own errors.
        raise UserError(
            f"TFDS could not download {builder.name}: {_first_line(error)}; prepare it where "
            f"there is a network, and copy it to {builder.data_dir}"
        ) from None


def _feature(builder: Any, kind: type) -> str:
    """The data set's supervised feature of this kind, or its only one."""
    features = builder.info.features
    named = features.items() if hasattr(features, "items") else ()
    keys = [key for key, feature in named if isinstance(feature, kind)]
    keys = [key for key in keys if key in (builder.info.supervised_keys or ())] or keys
    keys = [key for key in keys if key in ("image", "label")] or keys
    if len(keys) != 1:
        raise UserError(
            f"the TFDS data set {builder.name} has {len(keys)} {kind.__name__} features; "
            "a domain needs one Image and one ClassLabel"
        )
    return str(keys[0])


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]
