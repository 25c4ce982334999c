"""From listed domains to labelled splits of their cached images."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from fc_tf.data.benchmark import Benchmark, Source, Split, Target
from fc_tf.data.cache import Store, open_store
from fc_tf.data.config import DataConfig
from fc_tf.data.decoded import Decoded, Survey
from fc_tf.data.images.decoder import ImageInput
from fc_tf.data.images.preprocess import WINDOW_SAMPLE, Preprocess, spread
from fc_tf.data.readers.domain import EVERY_SPLIT, Domain
from fc_tf.data.splits import hold_out, subsample
from fc_tf.utils.errors import UserError
from fc_tf.utils.text import counted, some

logger = logging.getLogger(__name__)

PROBE_TEST_FRACTION = 0.5


def assemble(
    config: DataConfig,
    sources: Sequence[Domain],
    targets: Sequence[Domain],
    shared: bool,
    preprocess: Preprocess | None,
) -> Benchmark:
    preprocess = preprocess or _fitted(config.image_size, sources)
    opened_sources = [_open(config, domain, preprocess) for domain in sources]
    opened_targets = [_open(config, domain, preprocess) for domain in targets]
    survey = Survey(
        [decoded for decoded, _ in opened_sources],
        [decoded for decoded, _ in opened_targets],
        shared,
        config.match_classes == "exact",
    )
    warnings = _warnings(survey)
    return Benchmark(
        tuple(_source(config, survey, *opened) for opened in opened_sources),
        tuple(_target(config, survey, *opened, preprocess) for opened in opened_targets),
        shared,
        preprocess,
        warnings,
    )


def _fitted(size: int, sources: Sequence[Domain]) -> Preprocess:
    each = max(WINDOW_SAMPLE // max(len(sources), 1), 1)
    sample = [(image, one.name) for one in sources for image in _training_sample(one, each)]
    return Preprocess(size).fitted_to([image for image, _ in sample], [name for _, name in sample])


def _training_sample(domain: Domain, most: int) -> list[ImageInput]:
    if domain.is_generated:
        return []  # It is 8-bit, so there is nothing to learn from one.
    pairs = zip(domain.rows, domain.images(), strict=True)
    training = (image for row, image in pairs if row.split == "train")
    return list(islice(training, most)) if domain.stream else spread(list(training), most)


def _open(config: DataConfig, domain: Domain, preprocess: Preprocess) -> tuple[Decoded, Store]:
    domain = replace(domain, rows=[row for row in domain.rows if preprocess.finds(str(row.image))])
    examples = domain.rows
    store = open_store(domain, len(examples), preprocess, config.cache_root)
    decoded = Decoded(domain, examples, store.findings)
    if not decoded.labels():
        cause = some(decoded.unreadable(), 1) or "none is labelled"
        raise UserError(f"{domain.name} has no readable image: {cause}")
    return decoded, store


def _warnings(survey: Survey) -> tuple[str, ...]:
    """Logs them too. The log names every unreadable file, and the warnings the first few."""
    skipped = []
    for decoded in survey.domains:
        if unreadable := decoded.unreadable():
            count = counted(len(unreadable), "unreadable image")
            skipped.append(f"skipped {count} of {decoded.domain.name}: {some(unreadable, 3)}")
        for problem in unreadable:
            logger.warning("skipped %s", problem)
    serious = [problem.message for problem in survey.problems() if problem.is_serious]
    for message in serious:
        logger.warning("%s", message)
    return (*skipped, *serious)


def _source(config: DataConfig, survey: Survey, decoded: Decoded, store: Store) -> Source:
    names = survey.names(decoded)
    classes = survey.head.classes if survey.head else tuple(sorted(decoded.labels("train", "val")))
    training = ("train", "val") if decoded.domain.trains_on_val else ("train",)
    train = _split(decoded, store, names, classes, training)
    if not train:
        raise UserError(
            f"the source {decoded.domain.name} has no training images; "
            "add a train split, or leave it out with `sources`"
        )
    val = None if "val" in training else _split(decoded, store, names, classes, ("val",))
    if not val:
        train, val = hold_out(train, config.val_fraction, config.seed)
    train = subsample(train, config.images_per_domain, config.seed)
    return Source(decoded.domain.name, classes, train, val or None, decoded.fingerprint())


def _target(
    config: DataConfig, survey: Survey, decoded: Decoded, store: Store, preprocess: Preprocess
) -> Target:
    domain, names = decoded.domain, survey.names(decoded)
    known = survey.is_named_by_head(decoded)
    if survey.shared and not known:
        new = some(survey.unknown(decoded))
        logger.info("%s has classes that no source has (%s): it gets probes only", domain.name, new)
    classes = tuple(sorted({names[label] for label in decoded.labels()}))
    parts = (_split(decoded, store, names, classes, (split,)) for split in EVERY_SPLIT)
    probe_train, *held = (part for part in parts if part)
    if held:
        test = probe_test = held[-1]
    else:
        test = probe_train
        probe_train, probe_test = hold_out(test, PROBE_TEST_FRACTION, config.seed)
    if domain.scored_whole:
        test = _split(decoded, store, names, classes, EVERY_SPLIT)
    unseen = None
    if domain.unseen:
        unseen = _split(*_open(config, domain.unseen, preprocess), names, classes, EVERY_SPLIT)
    fingerprint = decoded.fingerprint()
    return Target(domain.name, classes, test, probe_train, probe_test, known, unseen, fingerprint)


def _split(
    decoded: Decoded,
    store: Store,
    names: Mapping[str, str],
    classes: Sequence[str],
    splits: Sequence[str],
) -> Split:
    position = {name: index for index, name in enumerate(classes)}
    rows = np.fromiter((row for row, _ in decoded.readable(*splits)), np.int64)
    labels = np.fromiter((position[names[decoded.examples[row].label]] for row in rows), np.int32)
    return Split(store.pixels, rows, labels, store.key)
