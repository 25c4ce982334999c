"""Write each image's label to a CSV with the columns path,label,probability."""

from dataclasses import dataclass

from fc_tf.api.paths import input_images, output_file
from fc_tf.api.source import ModelOptions, find_model
from fc_tf.core.errors import UserError
from fc_tf.core.settings import Settings, setting

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ModelOptions):
    images: str = setting("", "an image file, or a folder that is searched recursively")
    out: str = setting("predictions.csv", "the file to write")


def run(options: Options, settings: Settings) -> None:
    source = find_model(options)
    if not source.description.classes:
        raise UserError(
            f"{options.model} gives features but has no classifier; run `fit` on a few labelled "
            "images, and pass the folder that it writes as --model"
        )
    out = output_file(options.out, options.overwrite)
    paths = input_images(options.images)

    from fc_tf.inference.predict import write_predictions

    counts = write_predictions(source.load(), paths, out)
    commonest = ", ".join(f"{label} ({count})" for label, count in counts.most_common(5))
    print(f"Wrote labels for {counts.total()} of {len(paths)} images to {options.out}")
    print(f"Most common: {commonest}")
