"""All that knows of an older stored format. Each function returns what today's code stores.

Releases 0.1.0 and 0.2.0 both call themselves 0.1.0, so their files are told apart by content.
"""

import itertools
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.data.cache import file_statuses, text_digest
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.readers.domain import Domain
from fc_tf.utils.errors import UserError

log = logging.getLogger(__name__)

# How images are read


def first_release_preprocess(size: int) -> Preprocess:
    """0.1.0 stored nothing but the size, and read with Pillow alone."""
    suffixes = (
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
        *(".avif", ".ppm", ".pgm", ".heic", ".heif"),
    )
    return Preprocess(
        size,
        obey_tags=False,
        keep_contrast=False,
        apply_profiles=False,
        reduce_jpegs=False,
        suffixes=suffixes,
    )


def first_release_key(source: Domain, size: int) -> str:
    """What a checkpoint of 0.1.0 holds of a source's images, in place of a fingerprint."""
    if source.is_generated:
        return f"{source.origin}-{size}"
    return text_digest([f"1 {size} {len(source.rows)}", *file_statuses(source)])


def stored_preprocess(content: Mapping[str, Any]) -> Preprocess:
    """0.2.0 stored the size, the window, and `corrected`: false for what 0.1.0 had begun."""
    if "corrected" not in content:
        return Preprocess.from_json(content)
    if not content["corrected"]:
        return first_release_preprocess(int(content["size"]))
    former = Preprocess(int(content["size"]), obey_tags=False).to_json()
    return Preprocess.from_json(former | {"window": content["window"]})


# Models and pickles


# Runs, searches and studies

RELEASES = ("0.3.0", "0.2.0", "0.1.0")
"""What the setting `defaults` may name, newest first."""

_FORMER_PRESETS: dict[str, dict[str, dict[str, object]]] = {
    # How each shipped preset differed from the next release's. None is a line that it lacked.
    "0.2.0": {},
    "0.1.0": {
        "decathlon": {
            "steps": 30000,
            "lr_drop_steps": "5000,12000,15000,20000",
            "lr_drop_factors": "5,10,50,100",
            "warmup_share": 0.03333,
            "finetune_share": 0.33333,
            **dict.fromkeys(("pretrain_share", "selection", "virtual_step", "weights")),
        },
        "domainbed": dict.fromkeys(("pacs_protocol", "search_ranges", "weights")),
        "itl_pacs": {"weights": None},
        "mini_decathlon": {
            "eval_every": 300,
            **dict.fromkeys(("pretrain_share", "warmup_share", "virtual_step")),
            **dict.fromkeys(("selection", "weights")),
        },
        "pacs": dict.fromkeys(("lr_drop_steps", "lr_drop_factors", "virtual_step")),
    },
}


def former_preset(name: str, release: str) -> dict[str, object]:
    """How a shipped preset differed in `release` from today's."""
    changes: dict[str, object] = {}
    for older in RELEASES[1 : RELEASES.index(release) + 1]:
        changes |= _FORMER_PRESETS[older].get(name, {})
    return changes


def with_former_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Spells out what settings that are absent or empty meant before 0.3.0.

    That is each default that has changed since, and each newer setting at the value that
    leaves a run as it then was.
    """
    dataset = settings.get("dataset", "folder" if settings.get("data_dir") else "rotated_mnist")
    backbone = settings.get("backbone", "lenet" if dataset == "rotated_mnist" else "dinov2_small")
    former: dict[str, Any] = {
        "defaults": "0.2.0",
        "backbone": backbone,
        "lr_schedule": "constant",
        "pretrain_share": 0.0,
        "virtual_step": "scheduled",
        "batch_norm": "frozen",
        "match_classes": "loose",
        "group_column": "none",
        "split_by": "image",
        "bands": [],
        "frame": 0,
        **dict.fromkeys(("layout", "class_names"), ""),
        **dict.fromkeys(("path_column", "label_column", "domain_column"), ""),
    }
    if backbone == "dinov2_small":
        former["image_size"] = 112
    return {**settings, **{k: v for k, v in former.items() if settings.get(k, "") == ""}}


def run_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """From config.json."""
    return dict(stored) if stored.get("defaults") == RELEASES[0] else with_former_defaults(stored)


def study_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """From study.json."""
    if "defaults" in stored:
        return dict(stored)
    shared = with_former_defaults(stored["settings"])
    variants = {}
    for name, own in stored["variants"].items():
        whole = with_former_defaults(stored["settings"] | own)
        variants[name] = {k: v for k, v in whole.items() if k in own or shared.get(k) != v}
    release = shared.pop("defaults")
    upgraded = {"settings": shared, "variants": variants, "defaults": release}
    return {"search_ranges": "factors", **stored, **upgraded}


def release_begun_under(has_begun: Callable[[str], bool]) -> str:
    """The newest release under whose defaults a command finds its stored work; else today's."""
    for release in RELEASES:
        with suppress(UserError):
            if has_begun(release):
                if release != RELEASES[0]:
                    log.info("this work goes on as it began, with `defaults=%s`", release)
                return release
    return RELEASES[0]


# Critics, and what `adapt` stores


def exemplars(arrays: dict[str, Any], path: Path) -> dict[str, Any]:
    """Format 1 held each round of `adapt`'s labels as one more source, in the order of digests.

    The card beside it has the first 64 digests of each round. A row beyond those gets its number.
    """
    if arrays["format"] > 1:
        return arrays
    card = json.loads(path.with_name("fc_tf.json").read_bytes())
    steps = itertools.takewhile(lambda step: step.startswith("adapt:"), card["lineage"][::-1])
    rounds = sum(not step.endswith(" 0 labelled") for step in steps)
    if not rounds:
        return arrays
    digests: list[int] = []
    for domain in card["domains"][-rounds:]:
        known = [int(digest, 16) for digest in domain["sample"].split()]
        digests += known + list(range(len(digests) + len(known), len(digests) + domain["images"]))
    origin = path.with_name("fc_tf_head_origin.npz")
    with np.load(origin if origin.exists() else path.with_name("fc_tf_head.npz")) as base:
        migrated = {f"base.{name}": array for name, array in base.items()}
    for name in ("features", "labels", "domains"):
        migrated[name], migrated[f"annotations.{name}"] = np.split(arrays[name], [-len(digests)])
    migrated["annotations.digests"] = np.array(digests, np.uint64)
    migrated["annotations.base_classes"] = np.arange(len(card["classes"]))
    return migrated
