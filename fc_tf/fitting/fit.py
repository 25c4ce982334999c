"""`fit`: from labelled images to a model, with figures that say how far to trust it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fc_tf.data.config import ReadingConfig
from fc_tf.data.dataset import Partition
from fc_tf.data.readers.arrays import Images
from fc_tf.fitting.descriptions import Classes, Descriptions, check_against
from fc_tf.fitting.settings import FitSettings
from fc_tf.model.cluster import on_cluster
from fc_tf.model.load import AUTO, name_of
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.files import AnyPath
from fc_tf.utils.isolation import isolated_state
from fc_tf.utils.settings import build, declared
from fc_tf.utils.text import counted

if TYPE_CHECKING:
    import pandas as pd

    from fc_tf.fitting.recipe import Recipe

log = logging.getLogger(__name__)


def fit(
    data: "Images | pd.DataFrame | None" = None,
    /,
    labels: Any = None,
    *,
    domains: Any = None,
    groups: Any = None,
    images: Images | None = None,
    data_dir: AnyPath | None = None,
    classes: Classes | None = None,
    target: str | Sequence[str] | None = None,
    sources: str | Sequence[str] | None = None,
    model: Any = AUTO,
    budget: str = "default",
    image_size: int = 0,
    weights: str = "",
    engine: str = "",
    loss: AnyPath = "",
    cache_dir: str = "",
    cluster: str = "",
    seed: int = 0,
    progress: bool = True,
    **reading: Any,
) -> Model:
    """Fits a classifier that holds up on a new source.

    Args:
        data: A folder, a label file, a DataFrame of a label file's columns, or images in memory.
            A path is read as `data_dir` if it holds domains, and else as `images`.
        labels: For images in memory, one string or whole number each.
        domains: For images in memory, the source that each comes from.
        groups: For images in memory, equal for those of one patient, lesion or burst. No fold
            parts a group, nor near copies, which are found unasked.
        images: In place of `data`: one source, as <class>/<image> or a label file.
        data_dir: In place of `data`: several sources, as <domain>/<class>/<image> or a label file.
        classes: Names, a dict from name to description, or a CSV file with those two columns. With
            no images they alone make the classifier; with images, descriptions stand in for names.
        target: Domains to hold out. They are scored, and choose nothing.
        sources: Domains to learn from, if not all the others.
        model: "auto" is the blend. Whatever `fc_tf.load` takes, or a `Model`, is frozen under
            a linear head.
        budget: The time that "auto" may spend for accuracy: "quick", "default" or "best".
        image_size: A named backbone's input side. 0 is its default.
        weights: A file, a folder or "hf:OWNER/NAME", in place of the downloaded weights.
        engine: What runs the network: "auto", "float32", "float16", "litert", "int8" or
            "int8_avx2".
        loss: A file from `learn_loss`, to fit the heads with.
        cache_dir: Where features are cached, if not in the user's cache.
        cluster: A Dask scheduler's address. Its workers then run the network.
        seed: Decides the simulated shifts.
        progress: Whether to show progress bars.
        **reading: For data that could be read in several ways, as the flags of the same names:
            `dataset`, `layout`, `path_column`, `label_column`, `domain_column`, `group_column`,
            `class_names`, `match_classes`, `bands` and `frame`.

    >>> model = fc_tf.fit("photos", target="street", model="resnet18", image_size=32)
    >>> model.classes, model.report["targets"]["street"]["images"]
    (['blue', 'green', 'red'], 12)
    >>> squares = [Image.new("RGB", (40, 30), colour) for colour in ("black", "white")]
    >>> fc_tf.fit(squares, [0, 1], model=model).predict(squares)["label"].tolist()
    [0, 1]
    """
    with isolated_state(progress):
        keywords = [*declared(ReadingConfig), "dataset"]
        for name in reading.keys() - keywords:
            raise unknown("keyword", name, [*keywords, *(fit.__kwdefaults__ or ())])
        if sum(one is not None for one in (data, images, data_dir)) > 1:
            raise UserError("give the images once: first, or as `images`, or as `data_dir`")
        in_memory = model if isinstance(model, Model) else None
        given = {"data_dir": data_dir, "target": target, "sources": sources, **reading}
        given |= {"budget": budget, "image_size": image_size, "weights": weights, "seed": seed}
        given |= {"engine": engine, "loss": loss, "cache_dir": cache_dir}
        given["model"] = repr(model) if in_memory else name_of(model, cache_dir)
        settings = build(FitSettings, {k: v for k, v in given.items() if v is not None})
        base = settings.base(in_memory)
        descriptions = settings.descriptions(classes)
        if descriptions and all(one is None for one in (data, images, data_dir)):
            return fit_words(settings, descriptions)
        partition = settings.partition(data, labels, images=images, domains=domains, groups=groups)
        with on_cluster(cluster):
            return fit_partition(partition, settings, base, descriptions)


def fit_words(settings: FitSettings, descriptions: Descriptions) -> Model:
    from fc_tf.fitting.blend import Blend
    from fc_tf.fitting.page import with_page_of_words

    for name in ("target", "sources", "loss"):
        if getattr(settings, name):
            raise UserError(f"`{name}` needs images; add `data_dir`, or leave it out")
    return with_page_of_words(Blend(settings, descriptions).from_words())


def fit_partition(
    partition: Partition, settings: FitSettings, base: Model | None, descriptions: Descriptions
) -> Model:
    check_against(partition.sources.classes, descriptions)
    recipe = choose_recipe(settings, base, descriptions)
    from fc_tf.fitting.report import with_report
    from fc_tf.fitting.validation import cross_validate

    log.info("computing the features of %s", counted(len(partition.sources)))
    sample = recipe.sample(partition.sources)
    log.info("cross-validating")
    validation = cross_validate(recipe, sample)
    log.info("fitting the classifier")
    model = recipe.fit(sample)
    card = model.card.followed_by(
        f"fit: {recipe.describe(sample)['name']}",
        classes=sample.classes,
        domains=tuple(dict.fromkeys([*model.card.domains, *sample.training_domains()])),
    )
    head = model.require_head().scaled(validation.temperature)
    model = replace(model, head=head, card=card)
    return with_report(model, partition, recipe, sample, validation)


def choose_recipe(
    settings: FitSettings, base: Model | None, descriptions: Descriptions
) -> "Recipe":
    """The slow imports wait until here, so that bad input is refused at once."""
    _ = settings.learned_loss
    from fc_tf.fitting.blend import Blend
    from fc_tf.fitting.recipe import LinearProbe

    return Blend(settings, descriptions) if base is None else LinearProbe(base, settings)
