"""Write a model in a form that runs without fc_tf. It is read back and compared first."""

from dataclasses import dataclass

from fc_tf.api.load import find_model
from fc_tf.api.settings import MODELS
from fc_tf.cli.options import ModelOptions
from fc_tf.core.errors import UserError
from fc_tf.core.outputs import CARD
from fc_tf.core.paths import local_path
from fc_tf.core.settings import Settings, setting
from fc_tf.inference.deploy import Deployment
from fc_tf.inference.export import FORMATS

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ModelOptions):
    model: str = setting("", MODELS)
    format: str = setting("savedmodel", "what to write", choices=FORMATS)
    out: str = setting("", "the folder or file to write; by default `exported`, with any suffix")
    int8: bool = setting(False, "for litert: 8-bit weights, a quarter of the size")


def run(options: Options, settings: Settings) -> None:
    if not options.model:
        raise UserError("--model is missing; name a folder that `fit` or `train` wrote")
    model = find_model(options)
    # An export has no report, so it must not replace the model that it is made from.
    inputs = *options.files, local_path(options.model, "--model") / CARD
    chosen = {"int8": True} if options.int8 else {}
    deployment = Deployment(options.format, options.out, options.overwrite, inputs, **chosen)
    written = deployment.write(model)
    print(f"Wrote {' and '.join(map(str, written))}")
