"""All that knows of an older stored format. Each function returns what today's code stores.

Releases 0.1.0 and 0.2.0 both call themselves 0.1.0, so their files are told apart by content.
"""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

# Models and pickles


# Runs, searches and studies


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
