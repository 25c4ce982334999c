"""Write the features of images to an .npz, as `features` [N, H] and `paths` [N]."""

from dataclasses import dataclass

import numpy as np

from fc_tf.cli.options import ModelOptions, input_images, name_engine, require_some
from fc_tf.cli.terminal import say
from fc_tf.model.cluster import ClusterSettings, on_cluster
from fc_tf.model.embed import warn_of_doubts
from fc_tf.model.load import find_model
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = ()
FORMAT = 1


@dataclass(frozen=True)
class Options(ClusterSettings, ModelOptions):
    images: str = setting("", "an image file, or a folder that is searched recursively")
    out: str = setting("features.npz", "the file to write")


def run(options: Options, settings: Settings) -> None:
    model = find_model(options)
    out = Output.file(options.out, options.overwrite, [options.images, *options.files])
    with on_cluster(options.cluster):
        paths = input_images(options.images)
        embedded = model.embedded(paths)
    warn_of_doubts(paths, embedded.doubts)
    readable = np.array(list(map(str, paths)))[embedded.readable]
    require_some(len(readable), options.images)
    # Given a name instead of a file, NumPy would add .npz to it.
    with out.writing() as scratch, scratch.open("wb") as file:
        np.savez(file, format=FORMAT, features=embedded.features[embedded.readable], paths=readable)
    name_engine(model, options.cluster)
    say(f"Wrote the features of {len(readable)} of {len(paths)} images to {options.out}")
