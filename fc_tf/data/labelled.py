"""Labelled images as plain rows: what `fit` and `adapt` learn from, however they were laid out."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fc_tf.data.audit.checks import find_problems
from fc_tf.data.classes import Vocabulary, merged_spellings
from fc_tf.data.config import DataConfig
from fc_tf.data.dataset import Dataset
from fc_tf.data.images.copies import are_blank, find_copies
from fc_tf.data.images.decoder import Pixels
from fc_tf.data.readers import find_domains, holds_domains
from fc_tf.data.readers.domain import Domain, Row
from fc_tf.utils.text import printable

__all__ = ["Labelled", "Row", "holds_domains", "read_classes", "read_domains", "serious_findings"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    rows: list[Row]
    layout: str
    """How the input was read, in a line for the user."""
    warnings: tuple[str, ...] = ()
    """What was ignored or merged in reading it. Each has been logged."""


def read_domains(config: DataConfig) -> Labelled:
    """Every domain of `data_dir`. Classes that differ only in spelling become one."""
    found = find_domains(config)
    domains = [read() for read in found.values()]
    return _labelled(domains, Dataset.of(domains, config).layout, config.match_classes == "exact")


def read_classes(images: str, config: DataConfig | None = None) -> Labelled:
    """What `images` names: the images of one source, in any layout or label file."""
    config = replace(config or DataConfig(), data_dir=images)
    domains = [read() for read in find_domains(config, one_source=True).values()]
    # Folders side by side are classes apart: `A` and `a` may be glyphs.
    is_plain = all(domain.layout == "<class>/<image>" for domain in domains)
    exact = is_plain or config.match_classes == "exact"
    labelled = _labelled(domains, Dataset.of(domains, config).layout, exact)
    return replace(labelled, rows=[row._replace(domain="") for row in labelled.rows])


def serious_findings(
    rows: Sequence[Row],
    digests: Iterable[int],
    thumbnails: Sequence[Pixels] | None = None,
    targets: Collection[str] = (),
) -> list[str]:
    """The audit's warnings of readable rows, from `Prepared.digest` and `Prepared.thumbnail`.

    Without thumbnails, resized copies and blank images are not looked for.
    """
    stacked = None if thumbnails is None else np.stack(thumbnails)
    problems = find_problems(
        rows, find_copies(np.fromiter(digests, np.uint64), stacked), are_blank(stacked), targets
    )
    return [problem.message for problem in problems if problem.is_serious]


def _labelled(domains: Sequence[Domain], layout: str, exact: bool) -> Labelled:
    listed = [(domain, domain.rows) for domain in domains]
    vocabulary = Vocabulary((e.label for _, examples in listed for e in examples), exact)
    rows, notes = [], []
    for domain, examples in listed:
        names = vocabulary.spell(example.label for example in examples)
        notes += [*domain.notes, *merged_spellings(domain.name, names)]
        rows += [
            Row(image, names[example.label], domain.name, example.split, example.group)
            for example, image in zip(examples, domain.images(), strict=True)
        ]
    warnings = tuple(dict.fromkeys(map(printable, notes)))
    for warning in warnings:
        logger.warning("%s", warning)
    return Labelled(rows, layout, warnings)
