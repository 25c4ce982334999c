"""The Visual Decathlon (Rebuffi et al., NIPS 2017), from the organisers' files or from TFDS."""

import json
from functools import partial
from pathlib import Path

from fc_tf.data.config import DataConfig
from fc_tf.data.readers import tfds
from fc_tf.data.readers.domain import Domain, Domains, Example, FileDomain, locate, missing
from fc_tf.utils.errors import UserError

DOMAINS = (
    *("aircraft", "cifar100", "daimlerpedcls", "dtd", "gtsrb"),
    *("imagenet12", "omniglot", "svhn", "ucf101", "vgg-flowers"),
)
_BUILDER = "visual_domain_decathlon"
_OBTAIN = "https://www.robots.ox.ac.uk/~vgg/decathlon/"
_LAYOUT = "decathlon-1.0/annotations/<name>_{train,val}.json and decathlon-1.0/data/<name>/"


def find(config: DataConfig) -> Domains:
    if config.data_dir == "tfds":
        return {name: partial(_from_tfds, name, f"{_BUILDER}/{name}") for name in DOMAINS}
    if root := locate(config.data_dir, lambda folder: bool(_annotated(folder))):
        return {name: partial(_from_annotations, root, name) for name in _annotated(root)}
    prepared = tfds.prepared_folders(Path(config.data_dir)) if config.data_dir else {}
    if found := {name: path for name in DOMAINS if (path := prepared.get(f"{_BUILDER}/{name}"))}:
        return {name: partial(_from_tfds, name, path) for name, path in found.items()}
    layout = f"{_LAYOUT}; or give `data_dir=tfds` to have TFDS download it"
    raise missing("the Visual Decathlon", config.data_dir, _OBTAIN, layout)


def _annotated(root: Path) -> list[str]:
    return [name for name in DOMAINS if _annotation_files(root, name)]


def _annotation_files(root: Path, name: str) -> dict[str, Path]:
    """The download's `test_stripped` has no labels; a labelled `test` was published later."""
    files = {s: root / "annotations" / f"{name}_{s}.json" for s in ("train", "val", "test")}
    return {split: file for split, file in files.items() if file.is_file()}


def _from_annotations(root: Path, name: str) -> Domain:
    if not (root / "data" / name).is_dir():
        layout = f"{root / 'data' / name}; or leave it out with `sources` and `target`"
        raise missing(f"the Decathlon's {name}", str(root), _OBTAIN, layout)
    examples = []
    for split, file in _annotation_files(root, name).items():
        try:
            coco = json.loads(file.read_bytes())
            paths = {image["id"]: f"{root}/{image['file_name']}" for image in coco["images"]}
            examples += [
                Example(paths[entry["image_id"]], str(entry["category_id"]), split)
                for entry in coco["annotations"]
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{file} is not a Decathlon annotation file ({error!r}); get it from {_OBTAIN}"
            ) from None
    return FileDomain(name, str(root / "data" / name), examples)


def _from_tfds(name: str, dataset: str | Path) -> Domain:
    """TFDS numbers every domain's classes from 0; the organisers' ids keep them apart."""
    domain = tfds.open_domain(name, dataset)
    first_id = (DOMAINS.index(name) + 1) * 10**7 + 1
    domain.rename({name: str(first_id + label) for label, name in enumerate(domain.names)})
    return domain
