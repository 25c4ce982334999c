"""What `inspect` gives: the audit as text, as a CSV file, and as a page with its pictures."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from fc_tf.data.audit.checks import name_at
from fc_tf.data.audit.inventory import Inventory
from fc_tf.data.readers.domain import EVERY_SPLIT
from fc_tf.utils import sheets
from fc_tf.utils.text import render_page, table

_COUNTS_HEADER = ("domain", "role", "classes", "images", *EVERY_SPLIT, "unreadable")
_SHEET_HEADER = ("path", "domain", "split", "label", "problem", "group")

_SIDE = 96
_PROBLEMS_PICTURED = 30
_GROUPS_PICTURED = 24
_GROUP_PICTURES = 4
_CLASSES_PICTURED = 50
_CLASS_PICTURES = 3
_UNREADABLE_LISTED = 200


def describe(inventory: Inventory) -> Iterator[str]:
    """The lines of the text."""
    yield table(_counts(inventory), _COUNTS_HEADER)
    yield from ("", *inventory.remarks(), "", "images per class")
    for name, classes in inventory.class_counts.items():
        yield f"  {name}: " + ", ".join(f"{label} {n}" for label, n in sorted(classes.items()))
    sections = {
        "unreadable files": inventory.unreadable(),
        "warnings": [problem.message for problem in inventory.problems if problem.is_serious],
        "notes": [problem.message for problem in inventory.problems if not problem.is_serious],
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *(f"  {line}" for line in lines))


def write_sheet(inventory: Inventory, file: Path) -> None:
    """One row for each image that was found."""
    rows, remarks = inventory.readable.rows, defaultdict(list)
    for problem in inventory.problems:
        for group in problem.groups:
            for position in group:
                other = group[-1] if position == group[0] else group[0]
                copy = f", as {name_at(rows, other)}" if other != position else ""
                remarks[position].append(problem.remark + copy)
    noted = [(row, "; ".join(remarks.get(position, ()))) for position, row in enumerate(rows)]
    noted += [(row, f"unreadable: {why}") for row, why in inventory.broken()]
    lines = [(str(r.image), r.domain, r.split, r.label, note, r.group) for r, note in noted]
    for name, listing in inventory.listed.listings.items():
        lines += [(path, name, "", "", "no label", "") for path in listing.unlabelled]
    sheets.write_sheet(file, _SHEET_HEADER, lines)


def write_page(inventory: Inventory, file: Path) -> None:
    problems = sorted(inventory.problems, key=lambda problem: not problem.is_serious)
    shown = [
        [group[:_GROUP_PICTURES] for group in problem.groups[:_GROUPS_PICTURED]]
        if rank < _PROBLEMS_PICTURED
        else []
        for rank, problem in enumerate(problems)
    ]
    classes = inventory.readable.classes
    pictured = set(classes[:_CLASSES_PICTURED])
    samples: dict[tuple[str, str], list[int]] = defaultdict(list)
    for position, row in enumerate(inventory.readable):
        if row.label in pictured and len(samples[row.domain, row.label]) < _CLASS_PICTURES:
            samples[row.domain, row.label].append(position)
    wanted = {p for groups in (*shown, samples.values()) for group in groups for p in group}
    config = inventory.listed.config
    page = render_page(
        Path(__file__).with_name("audit.html.j2"),
        inventory=inventory,
        name=config.data_dir or config.dataset,
        header=_COUNTS_HEADER,
        domains=list(_counts(inventory)),
        rows=inventory.readable.rows,
        problems=list(zip(problems, shown, strict=True)),
        unreadable=inventory.unreadable(),
        most_unreadable=_UNREADABLE_LISTED,
        classes=classes,
        counts=inventory.class_counts,
        samples=samples,
        pictures=_pictures(inventory, wanted),
    )
    file.write_text(page, encoding="utf-8")


def _counts(inventory: Inventory) -> Iterator[Sequence[object]]:
    sizes = Counter((row.domain, row.split) for row in inventory.readable)
    for name, classes in inventory.class_counts.items():
        role = "target" if name in inventory.partition.targets else "source"
        splits = (sizes[name, split] for split in EVERY_SPLIT)
        yield name, role, len(classes), classes.total(), *splits, len(inventory.unreadable(name))


def _pictures(inventory: Inventory, wanted: Collection[int]) -> dict[int, str]:
    """An address that holds the picture, for each wanted position among the readable rows."""
    position_of = {int(inventory.readable.index[position]): position for position in wanted}
    listed = (image for one in inventory.listed.listings.values() for image in one.images())
    images = {position_of[at]: image for at, image in enumerate(listed) if at in position_of}
    return dict(zip(images, inventory.preprocess.pictures(images.values(), _SIDE), strict=True))
