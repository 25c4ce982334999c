"""Write the features of images to an .npz, as `features` [N, H] and `paths` [N]."""

from dataclasses import dataclass

from fc_tf.api.paths import input_images, output_file
from fc_tf.api.source import ModelOptions, find_model
from fc_tf.core.settings import Settings, setting

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ModelOptions):
    images: str = setting("", "an image file, or a folder that is searched recursively")
    out: str = setting("features.npz", "the file to write")


def run(options: Options, settings: Settings) -> None:
    source = find_model(options)
    out = output_file(options.out, options.overwrite)
    paths = input_images(options.images)
    model = source.load()

    from fc_tf.inference.embed import embed, write_features

    readable, features = embed(model, paths)
    write_features(out, readable, features)
    print(f"Wrote the features of {len(readable)} of {len(paths)} images to {options.out}")
