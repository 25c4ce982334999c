"""Write each image's label to a CSV with the columns path,label,probability. It resumes."""

from contextlib import closing
from dataclasses import dataclass

from fc_tf.cli.options import ModelOptions, name_engine, require_some, search_images
from fc_tf.cli.terminal import say
from fc_tf.data.readers.walk import Listing
from fc_tf.model.cluster import ClusterSettings, on_cluster
from fc_tf.model.exemplars import reference_set
from fc_tf.model.load import find_model
from fc_tf.model.predictions import write_predictions
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ClusterSettings, ModelOptions):
    images: str = setting("", "an image file, or a folder that is searched recursively")
    out: str = setting("predictions.csv", "the file to write")
    details: bool = setting(False, "add the second-best label, and whether an image is unfamiliar")
    probabilities: bool = setting(False, "add a column for each class, p:<name>")


def run(options: Options, settings: Settings) -> None:
    model = find_model(options)
    model.require_head(options.model)
    out = Output.file(options.out, options.overwrite, [options.images, *options.files])
    columns = {"details": options.details, "probabilities": options.probabilities}
    with on_cluster(options.cluster), closing(search_images(options.images, Listing)) as images:
        tally = write_predictions(model, images, out, **columns)
    require_some(tally.labels.total(), options.images)
    name_engine(model, options.cluster)
    counts = tally.labels.most_common(5)
    say(f"Wrote labels for {tally.labels.total()} of {len(images)} images to {options.out}")
    say(f"Most common: {', '.join(f'{label} ({count})' for label, count in counts)}")
    if model.threshold is not None:
        say(f"Accepted: {tally.flags['accepted']}")
    if options.details:
        say(f"Unfamiliar: {tally.flags['unfamiliar']}")
        if reference_set(model.exemplars) is None:
            say("This model can only judge that by its doubt; one from `fit` judges far better.")
