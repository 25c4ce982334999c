"""An adapted model's report, in words, as a page of figures, and as one with the pictures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.data.images.decoder import ImageInput
from fc_tf.model.familiarity import THRESHOLD
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.text import counted, render_page, some

_MAX_PICTURES, _MAX_QUERIES, _MAX_CLASSES = 16, 200, 30
"""On the page: in a gallery, in that of the images to label, and in the table."""


@dataclass(frozen=True, eq=False)
class Shown:
    images: Sequence[ImageInput]
    before: Array
    after: Array
    unfamiliarity: Array
    queries: Array


def summary(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Headings with their texts."""
    facts = report["adaptation"]
    yield "Outcome", facts["outcome"]
    if facts["changed"]:
        yield "Changed answers", f"{facts['changed_answers']} of {facts['images']}"
    if stated := report["expected_accuracy"]:
        text = "{low:.0%} to {high:.0%} of these images; `check` measures it".format(**stated)
        yield "Expected accuracy", text
    if facts["new_classes"]:
        yield "New classes", some(map(str, facts["new_classes"]))
    if facts["remembered"]:
        yield "Labels so far", f"{facts['remembered']:,}"
    if facts["contradicted"]:
        count = counted(facts["contradicted"], "label")
        yield "Not learned", f"{count}, at odds with the labels of images that look alike"
    if facts["skipped"]:
        yield "Skipped", f"{counted(facts['skipped'])}, not asked about again"
    if facts["unfamiliar"]:
        yield "Unfamiliar", f"{counted(facts['unfamiliar'])}, left out"


def with_pages(model: Model, shown: Shown) -> Model:
    """Only `review` has pictures and file names, since `page` is stored with the model."""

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
    least_familiar = np.argsort(-shown.unfamiliarity)[:_MAX_PICTURES]
    render = partial(
        render_page,
        Path(__file__).with_name("report.html.j2"),
        report=model.report,
        summary=list(summary(model.report)),
        counts=[(name, before[name], after[name]) for name in commonest],
    )
    review = render(
        asked=gallery(shown.queries[:_MAX_QUERIES]),
        changed=gallery(np.flatnonzero(shown.before != shown.after)[:_MAX_PICTURES]),
        unfamiliar=gallery(least_familiar[shown.unfamiliarity[least_familiar] > THRESHOLD]),
    )
    return replace(model, page=render(asked=[], changed=[], unfamiliar=[]), review=review)
