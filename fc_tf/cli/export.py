"""Write a model in a form that runs without fc_tf. It is read back and compared first."""

from dataclasses import dataclass

from fc_tf.backbones.build import BackboneSettings
from fc_tf.cli.options import ModelOptions, input_images
from fc_tf.cli.terminal import say
from fc_tf.export import FORMATS
from fc_tf.export.deploy import Deployment
from fc_tf.model.load import MODELS, find_model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path
from fc_tf.utils.outputs import CARD
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ModelOptions):
    model: str = setting("", MODELS)
    format: str = setting("savedmodel", "what to write", choices=FORMATS)
    out: str = setting("", "the folder or file to write; by default `exported`, with any suffix")
    int8: bool = setting(False, "for litert: 8-bit weights, a third of the size")
    details: bool = setting(False, "for litert and keras: all outputs, as the others have")
    student: str = setting(
        "", "export a small network taught by the model", choices=("", "resnet18", "dinov2_small")
    )
    images: str = setting("", "some to check its labels on, or for a student to learn from")
    student_size: int = setting(0, "the student's input side; 0 is its default", maximum=1024)
    student_steps: int = setting(0, "fine-tuning steps; by default 400, or none for dinov2_small")


def run(options: Options, settings: Settings) -> None:
    if not options.model:
        raise UserError("--model is missing; name a folder that `fit` or `train` wrote")
    model = find_model(options)
    # An export has no report, so it must not replace the model that it is made from.
    inputs = *options.files, options.images, str(local_path(options.model, "model") / CARD)
    chosen = {name: True for name in ("int8", "details") if getattr(options, name)}
    deployment = Deployment(options.format, options.out, options.overwrite, inputs, **chosen)
    images = input_images(options.images) if options.images or options.student else []
    if options.student:
        from fc_tf.export.student import distil

        model.require_head(options.model)
        backbone = BackboneSettings.choose(options.student, options.student_size)
        distilled = distil(model, images, backbone, options.student_steps)
        say(distilled.cost)
        model = distilled.student
    written = deployment.write(model, images)
    say(f"Wrote {' and '.join(map(str, written))}")
    if deployment.labels and (window := model.preprocess.window):
        say(f"It takes raw samples as floats, from {window.low:g} to {window.high:g}.")
