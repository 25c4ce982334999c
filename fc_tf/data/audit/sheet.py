"""The audit as a CSV file, with one row for each image."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fc_tf.data.audit.checks import name_at
from fc_tf.data.audit.inventory import Inventory
from fc_tf.utils import sheets
from fc_tf.utils.text import printable

HEADER = ("path", "domain", "split", "label", "problem")


def write_sheet(inventory: Inventory, file: Path) -> None:
    sheets.write_sheet(file, HEADER, (list(map(printable, row)) for row in _rows(inventory)))


def _rows(inventory: Inventory) -> Iterator[tuple[str, ...]]:
    survey = inventory.survey
    remarks = defaultdict(list)
    for problem in inventory.problems:
        for group in problem.groups:
            for position in group:
                other = group[-1] if position == group[0] else group[0]
                copy = f", as {name_at(survey.rows, other)}" if other != position else ""
                remarks[position].append(problem.remark + copy)
    for position, row in enumerate(survey.rows):
        yield str(row.image), row.domain, row.split, row.label, "; ".join(remarks.get(position, ()))
    for decoded in survey.domains:
        domain, names = decoded.domain, survey.names(decoded)
        for position, reason in decoded.findings.broken.items():
            path, label, _, split, _ = decoded.examples[position]
            yield path, domain.name, split, names[label], f"unreadable: {reason}"
        yield from ((path, domain.name, "", "", "no label") for path in domain.unlabelled)
