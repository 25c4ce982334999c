"""An adapted model's report, in words and as one page with its pictures inside it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.data.images.decoder import ImageInput
from fc_tf.model.familiarity import THRESHOLD
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils import pages
from fc_tf.utils.text import counted, some

_PICTURES = 16
_MAX_ASKED = 200
_MAX_CLASSES = 30


@dataclass(frozen=True, eq=False)
class Shown:
    images: Sequence[ImageInput]
    before: Array
    after: Array
    unfamiliarity: Array
    asked: Array


def summary(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Headings with their texts."""
    facts = report["adaptation"]
    yield "Outcome", facts["outcome"]
    if expected := report["expected_accuracy"]:
        text = "accuracy of {low:.0%} to {high:.0%}, most likely {estimate:.0%}"
        yield "Expected on these images", text.format(**expected)
    if facts["changed"]:
        yield "Changed answers", f"{facts['changed_answers']} of {facts['images']}"
    if facts["new_classes"]:
        yield "New classes", some(map(str, facts["new_classes"]))
    if facts["unfamiliar"]:
        yield "Unfamiliar", f"{counted(facts['unfamiliar'])}, left out"


def render(model: Model, shown: Shown) -> str:
    def gallery(rows: Array) -> list[dict[str, Any]]:
        images = [shown.images[row] for row in rows]
        return [
            {
                "address": address,
                "name": image.name if isinstance(image, Path) else "",
                "before": shown.before[row],
                "after": shown.after[row],
            }
            for row, image, address in zip(
                rows, images, model.preprocess.pictures(images), strict=True
            )
        ]

    before, after = Counter(shown.before), Counter(shown.after)
    commonest = sorted(name for name, _ in (before + after).most_common(_MAX_CLASSES))
    strangest = np.argsort(-shown.unfamiliarity)[:_PICTURES]
    return pages.render(
        Path(__file__).with_name("report.html.j2"),
        report=model.report,
        summary=list(summary(model.report)),
        asked=gallery(shown.asked[:_MAX_ASKED]),
        changed=gallery(np.flatnonzero(shown.before != shown.after)[:_PICTURES]),
        unfamiliar=gallery(strangest[shown.unfamiliarity[strangest] > THRESHOLD]),
        counts=[(name, before[name], after[name]) for name in commonest],
    )
