"""All that knows of an older stored format. Each function returns what today's code stores.

Releases 0.1.0 and 0.2.0 both call themselves 0.1.0, so their files are told apart by content.
"""

import io
import itertools
import json
import logging
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

import fc_tf
from fc_tf.backbones import own
from fc_tf.backbones.build import new_backbone
from fc_tf.backbones.catalog import find_backbone
from fc_tf.backbones.weights import named_variables
from fc_tf.data.cache import file_statuses, text_digest
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.readers.domain import Domain
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import for_tensorflow
from fc_tf.utils.isolation import load_tensorflow, seeded
from fc_tf.utils.text import without_paths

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

_RAN_IN_FLOAT32 = "", "lenet", "resnet18", "resnet50", "alexnet", "dinov2_small"
"""Format 1 stored no engine, and chose this one for these backbones."""
_ADAPTED_RANGE = re.compile(r'<p class="headline">Expect .*?</p>|<tr><th>Expected on .*?</tr>')


def model_card(folder: Path, card: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """Format 1 held weights by position alone, and 0.1.0 did not even name the backbone.

    Returns today's card, with the weights themselves in place of their digests; and any head's
    centre, kernel, bias and `unit_length`, which older folders hold nowhere else.
    """
    size, blocks = int(card["image_size"]), card.get("blocks", [])
    upgraded = {"version": "0.1.0", "labels": card["classes"], "engine": "auto"}
    upgraded |= {"domains": [], "scores": {}, "lineage": [], **card}
    if upgraded["lineage"] and upgraded["lineage"][-1].startswith("adapt:"):
        upgraded["scores"] = {}  # They were `adapt`'s range of accuracy, which did not hold.
    stored = card.get("preprocess")
    preprocess = stored_preprocess(stored) if stored else first_release_preprocess(size)
    upgraded["preprocess"] = preprocess.to_json()
    load_tensorflow()
    try:
        arrays, head = _stored_arrays(folder)
        encoders = _catalogued(blocks, arrays) or [_uncatalogued(folder, blocks, size)]
    except MemoryError:
        raise
    except Exception as error:  # TensorFlow's, protobuf's and the disk's share no other base.
        raise UserError(f"{folder} is incomplete or damaged; copy or export it again") from error
    if len(blocks) <= 1 and encoders[0]["backbone"] in _RAN_IN_FLOAT32:
        upgraded["engine"] = "float32"
    if not head:
        return {**upgraded, "encoders": encoders}, None
    *centre, kernel, bias = head
    kernel = kernel.reshape(-1, bias.size)
    linear = centre[0] if centre else np.zeros(len(kernel), np.float32), kernel, bias.ravel()
    return {**upgraded, "encoders": encoders}, (*linear, bool(centre))


def model_reports(report: Mapping[str, Any], page: str) -> tuple[dict[str, Any], str, str]:
    """They held the user's paths and pictures. Returns the report, the page and the review page."""
    if "adaptation" in report:  # Its range of accuracy did not hold.
        report, page = {**report, "expected_accuracy": None}, _ADAPTED_RANGE.sub("", page)
    listed = [*report.get("to_label", ()), *report.get("likely_wrong_labels", ())]
    paths = [one.get("path") or one.get("image") or "" for one in listed]
    folders = [os.path.dirname(path) for path in paths if os.path.isabs(path)]
    root = os.path.commonpath(folders) if folders else "/"

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(one) for key, one in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return without_paths(value, [root]) if isinstance(value, str) else value

    return cleaned(dict(report)), "", page


def unpickle(packed: bytes, cache_root: str, engine: str) -> Any:
    """What 0.2.0's pickles name, as `fc_tf.inference.model.unpickle`."""
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)
        return fc_tf.load(folder, engine=engine)


def _stored_arrays(folder: Path) -> list[list[Any]]:
    """The extractor's, and the classifier's."""
    import tensorflow as tf

    with for_tensorflow(folder) as name:
        reader = tf.train.load_checkpoint(f"{name}/variables/variables")

        def weights_of(part: str) -> list[Any]:
            keys = (f"{part}/weights/{i}/.ATTRIBUTES/VARIABLE_VALUE" for i in itertools.count())
            return list(map(reader.get_tensor, itertools.takewhile(reader.has_tensor, keys)))

        return [weights_of("extractor"), weights_of("classifier")]


def _catalogued(blocks: list[Any], arrays: list[Any]) -> list[dict[str, Any]] | None:
    """None unless the arrays are just those of the blocks' backbones: a method may add layers."""
    encoders, remaining = [], arrays[::-1]

    def take(stages: Any) -> dict[str, Any]:
        tensors = {}
        for name, variable in named_variables(stages).items():
            tensors[name] = remaining.pop()
            if tensors[name].shape != variable.shape:
                raise IndexError(name)
        return tensors

    for (name, size), group in itertools.groupby(blocks, itemgetter("backbone", "image_size")):
        first, *others = group
        if own.is_keras_file(name):
            return None
        try:
            mean, deviation = tuple(first["mean"]), tuple(first["deviation"])
            architecture = replace(find_backbone(name).architecture, mean=mean, deviation=deviation)
            channels = arrays[0].shape[2] if name == "lenet" else 3
            stages = new_backbone(architecture, size, channels, blank=True).stages
            encoder = _encoder(first, architecture, take(stages), size, channels)
            tuned = take(stages[-1:]) if others and others[-1]["view"] == "tuned" else None
        except (IndexError, UserError):  # The second, where a checkpoint's config cannot be had.
            return None
        width = stages[-1].output_shape[-1]
        encoders.append(encoder | {"width": width, "intermediates": bool(others), "tuned": tuned})
    return None if remaining else encoders


def _uncatalogued(folder: Path, blocks: list[Any], size: int) -> dict[str, Any]:
    """A run has its network beside the export. Of any other there is only the graph."""
    import keras
    import tensorflow as tf

    block = blocks[0] if blocks else {"backbone": "", "revision": ""}
    if folder.name == "export":
        with suppress(OSError, TypeError, ValueError), seeded():
            network = keras.saving.load_model(folder.with_name("extractor.keras"), compile=False)
            encoder = _encoder(block, *own.as_data(network), size, network.input_shape[-1])
            return encoder | {"width": network.output_shape[-1]}
    with for_tensorflow(folder) as name:
        saved = tf.saved_model.load(name)
    graph = own.frozen(lambda x: saved.extractor.apply(tf.cast(x, tf.uint8)), (size, size, 3))
    width = saved.extractor.apply.get_concrete_function().output_shapes[-1]
    return _encoder(block, *graph, size, 3) | {"width": width}


def _encoder(block: Any, architecture: Any, weights: Any, size: int, channels: int) -> Any:
    named = {"backbone": block["backbone"], "revision": block["revision"]}
    network = {"architecture": asdict(architecture), "image_size": size, "channels": channels}
    return {**named, **network, "weights": weights, "intermediates": False, "tuned": None}


# Runs, searches and studies

RELEASES = ("0.3.0", "0.2.0", "0.1.0")
"""What the setting `defaults` may name, newest first."""

_FORMER_PRESETS: dict[str, dict[str, dict[str, object]]] = {
    # How each shipped preset differed from the next release's. None is a line that it lacked.
    "0.2.0": {
        "pacs_cpu": {"critic_width": 512, "auxiliary_weight": 0.01, "critic_learning_rate": 0.001},
    },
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
        "critic": "mlp",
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
    is_swad = settings.get("method") == "swad"
    former["eval_every"] = 50 if is_swad else 500 if backbone == "lenet" else 100
    if backbone == "resnet18":
        former["weights"] = "hf:timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf"
    if backbone == "dinov2_small":
        former |= {
            "image_size": 112,
            "frozen_stages": find_backbone(backbone).stages - 2,
            "steps": 400,
        }
        former |= {"learning_rate": 3e-5, "weight_decay": 5e-5}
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
    for name, variant in stored["variants"].items():
        whole = with_former_defaults(stored["settings"] | variant)
        variants[name] = {k: v for k, v in whole.items() if k in variant or shared.get(k) != v}
    release = shared.pop("defaults")
    upgraded = {"settings": shared, "variants": variants, "defaults": release}
    return {"search_ranges": "factors", **stored, **upgraded}


def checkpoint(stored: dict[str, Any], metrics: Path) -> dict[str, Any]:
    """A search for a loss had a loop of its own, whose state is now that of a method."""
    if "setbacks" not in stored:
        return stored
    first_accuracy = 0.0
    with suppress(OSError, ValueError, KeyError):
        first_accuracy = json.loads(metrics.read_bytes().partition(b"\n")[0])["accuracy/trained"]
    groups = {
        "models": stored["variables"][:4],
        "loss": stored["variables"][4:],
        "setbacks": [stored["setbacks"]],
        "first_accuracy": [first_accuracy],
    }
    variables = {
        **{f"weights/{name}": values for name, values in groups.items()},
        **{f"optimizer/{name}": [0] for name in groups},
        "average": [],
        "loss_scale": [1, 0],
    }
    return {"progress": {"step": stored["step"]}, "selector": None, "variables": variables}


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

_CRITIC_1_FIXED = """
    score centred_score standardised_score class_spread mean_spread score_margin centred_margin
    standardised_margin score_by_10_neighbours score_by_weak_ridge label label_by_10_neighbours
    label_by_weak_ridge log_class_labels log_mean_labels has_exemplars exemplar_similarity
    exemplar_margin log_spread_ratio log_exemplar_variance log_shift log_images log_classes
    log_blocks"""
_CRITIC_1_MOVING = """
    vote_by_1_neighbour vote_by_3_neighbours vote_by_10_neighbours vote_by_3_neighbours_by_block
    vote_by_weak_ridge vote_by_strong_ridge vote_by_cosine probability log_class_share
    cosine_vote_per_share"""
_CRITIC_1_GAIN = "confidence unchanged neighbours_agree hoped_gain intercept"


def critic(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew its inputs by position, and had an accuracy estimator that did not hold."""
    if content["format"] > 1:
        return content

    def named(names: str, rows: list[Any]) -> dict[str, Any]:
        return dict(zip(names.split(), rows, strict=True))

    weights = dict(content["weights"])
    weights["fixed"] = named(_CRITIC_1_FIXED, weights["clues"])
    weights["moving"] = named(_CRITIC_1_MOVING, weights["moving"])
    gain = named(_CRITIC_1_GAIN, content["outlook"]["gain"])
    return {**content, "weights": weights, "gain": gain}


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
