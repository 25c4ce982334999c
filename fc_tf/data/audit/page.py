"""The audit as one HTML page, with its pictures inside it."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from fc_tf.data.audit.inventory import COUNTS_HEADER, Inventory
from fc_tf.data.decoded import Survey
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.utils.pages import render

_SIDE = 96
_PROBLEMS_PICTURED = 30
_GROUPS_PICTURED = 24
_GROUP_PICTURES = 4
_CLASSES_PICTURED = 50
_CLASS_PICTURES = 3
_UNREADABLE_LISTED = 200


def write_page(inventory: Inventory, file: Path) -> None:
    survey, counts = inventory.survey, inventory.class_counts()
    problems = sorted(inventory.problems, key=lambda problem: not problem.is_serious)
    shown = [
        [group[:_GROUP_PICTURES] for group in problem.groups[:_GROUPS_PICTURED]]
        if rank < _PROBLEMS_PICTURED
        else []
        for rank, problem in enumerate(problems)
    ]
    samples: dict[tuple[str, str], list[int]] = defaultdict(list)
    for position, row in enumerate(survey.rows):
        own = samples[row.domain, row.label]
        if len(own) < _CLASS_PICTURES:
            own.append(position)
    classes = sorted({label for own in counts.values() for label in own})
    pictured = set(classes[:_CLASSES_PICTURED])
    samples = {place: own for place, own in samples.items() if place[1] in pictured}
    wanted = {p for groups in (*shown, samples.values()) for group in groups for p in group}

    page = render(
        Path(__file__).with_name("audit.html.j2"),
        inventory=inventory,
        header=COUNTS_HEADER,
        rows=survey.rows,
        problems=list(zip(problems, shown, strict=True)),
        unreadable=inventory.unreadable(),
        most_unreadable=_UNREADABLE_LISTED,
        classes=classes,
        counts=counts,
        samples=samples,
        pictures=_pictures(survey, wanted),
    )
    file.write_text(page, encoding="utf-8")


def _pictures(survey: Survey, wanted: Collection[int]) -> dict[int, str]:
    """An address that holds the picture, for each wanted position among the survey's rows."""
    readable = (
        image
        for decoded in survey.domains
        for row, image in enumerate(decoded.domain.images())
        if row not in decoded.findings.broken
    )
    images = {position: image for position, image in enumerate(readable) if position in wanted}
    return dict(zip(images, Preprocess(_SIDE).pictures(images.values(), _SIDE), strict=True))
