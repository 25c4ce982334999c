"""Fit a classifier on <class>/<image> folders, and write a SavedModel from image to label."""

import shlex
from dataclasses import dataclass

from fc_tf.api.paths import labelled_images, output_export
from fc_tf.api.source import ModelOptions, find_model
from fc_tf.core.settings import Settings, setting

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ModelOptions):
    images: str = setting("", "a folder of <class>/<image>; one image a class is enough")
    out: str = setting("classifier", "the SavedModel folder to write")


def run(options: Options, settings: Settings) -> None:
    source = find_model(options)
    out = output_export(options.out, options.overwrite)
    labelled = labelled_images(options.images)
    model = source.load()

    from fc_tf.api.fit import fit

    fitted = fit(model, labelled, out)
    print(f"Fitted {len(fitted.classes)} classes to {fitted.images} images, on {options.model}.")
    if validation := fitted.validation:
        print(
            f"Cross-validated accuracy: {validation.accuracy:.1%} ({validation.folds} stratified "
            f"folds; {validation.images} of {fitted.images} images were each held out once)"
        )
    else:
        print("Cannot cross-validate with one image per class, so probabilities are uncalibrated.")
    print(f"Next: fc-tf predict --model={shlex.quote(options.out)} --images=FOLDER")
