"""The table of labelled images that every command starts from, and its sources and targets."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fc_tf.data.classes import Vocabulary, can_be_scored, merged_spellings
from fc_tf.data.config import DataConfig
from fc_tf.data.fingerprint import Fingerprint
from fc_tf.data.images.decoder import ImageInput
from fc_tf.data.readers import find_domains, holds_domains
from fc_tf.data.readers.arrays import Images, list_images, list_names
from fc_tf.data.readers.domain import Domain, Domains, Row
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.files import local_path
from fc_tf.utils.text import printable, some

__all__ = ["Dataset", "Partition", "Row", "read"]


@dataclass(frozen=True, eq=False)
class Dataset:
    rows: Sequence[Row]
    index: NDArray[np.int64]
    """Each row's position in the dataset as it was read."""
    listings: Mapping[str, Domain]
    """How each domain was listed, in the order of the rows. Images in memory have none."""
    config: DataConfig

    @classmethod
    def of(cls, listings: Iterable[Domain], config: DataConfig) -> "Dataset":
        by_name = {domain.name: domain for domain in listings}
        rows = [row for domain in by_name.values() for row in domain.rows]
        return cls(rows, np.arange(len(rows)), by_name, config)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    @property
    def images(self) -> list[ImageInput]:
        return [row.image for row in self]

    @property
    def labels(self) -> list[Any]:
        return [row.label for row in self]

    @property
    def domains(self) -> list[str]:
        return [row.domain for row in self]

    @property
    def groups(self) -> list[str]:
        return [row.group for row in self]

    @property
    def classes(self) -> tuple[Any, ...]:
        return tuple(sorted(set(self.labels)))

    @property
    def group_column(self) -> str:
        """The name of the column that the groups come from, if any."""
        if not self.listings:
            return "groups" if any(self.groups) else ""
        return some(sorted({domain.group_column for domain in self.listings.values()} - {""}))

    @property
    def layouts(self) -> str:
        """How the input was understood, without its path."""
        named = f"`dataset={self.config.dataset}`"
        return printable(some(dict.fromkeys(d.layout or named for d in self.listings.values()), 3))

    @property
    def layout(self) -> str:
        """How the input was read, in a line for the user. Empty for images in memory."""
        path = printable(self.config.data_dir) or "the data"
        return f"read {path} as {self.layouts}" if self.listings else ""

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the readers ignored or doubted."""
        notes = (note for domain in self.listings.values() for note in domain.notes)
        return tuple(dict.fromkeys(map(printable, notes)))

    def take(self, which: Sequence[int] | NDArray[Any]) -> "Dataset":
        """The rows of a mask, or at some positions."""
        positions = np.arange(len(self))[which if len(which) else []]
        rows = [self.rows[position] for position in positions.tolist()]
        return replace(self, rows=rows, index=self.index[positions])

    def in_domains(self, *names: str) -> "Dataset":
        if not self.listings:
            return self.take([row.domain in names for row in self])
        is_wanted = [name in names for name in self.listings]
        sizes = [len(listing.rows) for listing in self.listings.values()]
        return self.take(np.repeat(is_wanted, sizes)[self.index])

    def in_splits(self, *names: str) -> "Dataset":
        return self.take([row.split in names for row in self])

    def span(self, domain: str) -> slice:
        """Where a listing's rows lie in the dataset as it was read."""
        earlier = itertools.takewhile(lambda one: one.name != domain, self.listings.values())
        start = sum(len(one.rows) for one in earlier)
        return slice(start, start + len(self.listings[domain].rows))

    def fingerprint(self, digests: NDArray[np.uint64]) -> Fingerprint:
        """From the content digest of each row's image."""
        pairs = zip(digests.tolist(), self, strict=True)
        return Fingerprint.of((digest, str(row.label), row.split) for digest, row in pairs)

    def partition(
        self,
        target: Sequence[str] = (),
        sources: Sequence[str] = (),
        *,
        shared: bool = True,
        to_learn: bool = True,
    ) -> "Partition":
        """Sorts the rows into those to learn from and those to score.

        Args:
            target: The domains to hold out. They have no say in how a class is spelled.
            sources: The domains to learn from; by default, all the others.
            shared: Whether one head serves all the sources. If not, each label stays as it is.
            to_learn: Whether to refuse sources that have fewer than two classes.
        """
        sources = source_names(self._names, target, sources)
        taught = self.in_domains(*sources).in_splits("train", "val")
        # Folders side by side are classes apart: `A` and `a` may be glyphs.
        exact = self.config.match_classes == "exact" or self.layouts == "<class>/<image>"
        is_spelled = shared and self.listings
        partition = self._divided(
            sources, target, Vocabulary(taught.labels, exact) if is_spelled else None
        )
        classes = partition.sources.classes
        heads = [classes] if shared else [taught.in_domains(name).classes for name in sources]
        if to_learn and max(map(len, heads)) < 2:
            found = f"is only one class, {classes[0]}" if classes else "is no training image"
            fix = f"add class folders or a label file ({self.layout})"
            raise UserError(
                f"there {found}, so nothing to learn; "
                + (fix if self.listings else "give `labels` of two classes or more")
            )
        return partition

    def as_targets(self, classes: Collection[str] = ()) -> "Partition":
        """Every domain held out, to score a model that has these classes."""
        vocabulary = Vocabulary(classes, self.config.match_classes == "exact")
        if len(vocabulary.classes) < len(classes):  # The model tells `A` from `a`.
            vocabulary = Vocabulary(classes, exact=True)
        return self._divided((), self.config.target or self._names, vocabulary)

    @property
    def _names(self) -> list[str]:
        return list(self.listings) or sorted(set(self.domains))

    def _divided(
        self, sources: Sequence[str], targets: Sequence[str], vocabulary: Vocabulary | None
    ) -> "Partition":
        used = self.in_domains(*sources, *targets)
        spellings, warnings = {}, list(self.warnings)
        if vocabulary:
            for name in (*sources, *targets):
                counts = Counter(used.in_domains(name).labels)
                if name in sources or can_be_scored(counts, vocabulary):
                    spellings[name] = vocabulary.spell(counts)
                else:  # Its classes are its own, and must not be merged for the probes.
                    spellings[name] = vocabulary.spell_apart(counts)
                warnings += merged_spellings(name, spellings[name])
            used = replace(used, rows=[_relabelled(row, spellings[row.domain]) for row in used])
        taught = used.in_domains(*sources)
        return Partition(
            used,
            taught.in_splits("train", "val"),
            taught.in_splits("test"),
            {name: used._scored(name) for name in targets},
            tuple(warnings),
        )

    def _scored(self, name: str) -> "Dataset":
        own = self.in_domains(name)
        if name in self.listings and self.listings[name].scored_whole:
            return own
        return own.in_splits("test") or own.in_splits("val") or own


@dataclass(frozen=True)
class Partition:
    dataset: Dataset
    """Every row of the sources and the targets, with its class spelled as the sources do."""
    sources: Dataset
    """The rows to learn from: the sources' train and val splits."""
    source_test: Dataset
    targets: dict[str, Dataset]
    """The rows that each is scored on: its test split, else its val split, else all."""
    warnings: tuple[str, ...]
    """What was ignored or merged in reading. The caller shows them."""


def read(
    data: Images | None = None,
    labels: Any = None,
    *,
    images: Images | None = None,
    domains: Any = None,
    groups: Any = None,
    config: DataConfig | None = None,
    streamed: bool = False,
) -> Dataset:
    """Lists labelled images, and decodes none.

    Args:
        data: A folder, a label file, a DataFrame, or images in memory. A path is one source unless
            it holds domains. By default, what the config's `dataset` and `data_dir` name.
        labels: For images in memory, one each.
        images: A folder or a label file that is one source, or images in memory.
        domains: For images in memory, where each comes from.
        groups: For images in memory, equal for those that must stay on one side of every split.
        config: How to read. Domains that its `sources` and `target` leave out are not listed.
        streamed: Whether the caller reads records, such as TFDS's, through the `listings`.
            Their rows then hold only names.
    """
    config = config or DataConfig(dataset="folder")
    if data is not None and images is not None:
        raise UserError("give the images once: first, or as `images`")
    given = data if images is None else images
    if labels is not None:
        return _in_memory(
            config.data_dir if given is None else given, labels, domains, groups, config
        )
    if domains is not None or groups is not None:
        raise UserError("`labels` is missing; give one for each image, as for the other lists")
    config, found = _find(given, config, one_source=images is not None)
    names = {*source_names(found, config.target, config.sources), *config.target}
    return _listed(found, names, config, streamed)


def read_targets(config: DataConfig, images: str = "") -> Dataset:
    """The `target` domains or else all, with no source, and streamed as `read` explains."""
    config, found = _find(images or None, config, one_source=bool(images))
    _check_names("`target`", config.target, found)
    return _listed(found, config.target or found, config, streamed=True)


def source_names(names: Collection[str], target: Sequence[str], given: Sequence[str]) -> list[str]:
    """The domains to learn from, among `names` and in their order."""
    if "none" in names and not target:
        raise UserError("a domain is named 'none', which to `target` means no domain; rename it")
    for name in names:
        if "," in name and {part.strip() for part in name.split(",")} <= {*target, *given}:
            raise UserError(f"`target` and `sources` read {name!r} as a list; rename that domain")
    _check_names("`target`", target, names)
    _check_names("`sources`", given, names)
    if both := [name for name in given if name in target]:
        raise UserError(f"{both[0]!r} is in both `sources` and `target`; take it out of one")
    sources = [name for name in names if name in (given or names) and name not in target]
    if not sources:
        raise UserError("`target` names every domain, which leaves no source to train on")
    return sources


def _relabelled(row: Row, names: Mapping[str, str]) -> Row:
    return row if names[row.label] == row.label else row._replace(label=names[row.label])


def _check_names(keyword: str, given: Sequence[str], names: Collection[str]) -> None:
    for name in given:
        if list(names) == [""]:
            raise UserError(f"{keyword} names domains, and the images have none; give `domains`")
        if name not in names:
            raise unknown(keyword, name, names)


def _find(given: Any, config: DataConfig, one_source: bool) -> tuple[DataConfig, Domains]:
    """The domains, not yet listed, and the config with the path that was given."""
    if given is None:
        if config.dataset == "folder" and not config.data_dir:
            raise UserError(
                "`data_dir` is missing; give a folder of <domain>/<class>/<image> or of "
                "<class>/<image>, or a label file"
            )
        return config, find_domains(config)
    if isinstance(given, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return config, find_domains(config, given, one_source=one_source)
    if not isinstance(given, str | os.PathLike):
        raise UserError("`labels` is missing; give one for each image")
    if config.data_dir:
        raise UserError("give `data_dir` (several sources) or `images` (one), not both")
    path = local_path(given, "images")
    if one_source and (config.target or config.sources):
        keyword = "`target`" if config.target else "`sources`"
        raise UserError(f"{keyword} names domains, and `images` has none; give `data_dir`")
    is_implied = config.target or config.sources or config.dataset != "folder"
    one_source = one_source or not (is_implied or holds_domains(path, config))
    config = replace(config, data_dir=str(path), dataset="folder" if one_source else config.dataset)
    return config, find_domains(config, one_source=one_source)


def _listed(found: Domains, names: Collection[str], config: DataConfig, streamed: bool) -> Dataset:
    listings = [list_domain() for name, list_domain in found.items() if name in names]
    dataset = Dataset.of(listings, config)
    if streamed or not any(domain.stream for domain in listings):
        return dataset
    images = (image for domain in listings for image in domain.images())
    rows = [row._replace(image=image) for row, image in zip(dataset, images, strict=True)]
    return replace(dataset, rows=rows)


def _in_memory(images: Any, labels: Any, domains: Any, groups: Any, config: DataConfig) -> Dataset:
    listed = list_images(images)

    def column(values: Any, keyword: str) -> list[str]:
        if values is None:
            return [""] * len(listed)
        return list(map(str, list_names(values, len(listed), keyword)))

    labels = list_names(labels, len(listed), "labels")
    cells = zip(listed, labels, column(domains, "domains"), column(groups, "groups"), strict=True)
    rows = [Row(image, label, domain, "train", group) for image, label, domain, group in cells]
    return Dataset(rows, np.arange(len(rows)), {}, config)
