"""Meta-train an adaptation critic, on shifts between the domains of labelled data sets."""

import logging
import os
import shlex
from dataclasses import dataclass, replace

from fc_tf.cli.options import ModelOptions
from fc_tf.cli.terminal import say
from fc_tf.data.dataset import read
from fc_tf.model.load import AUTO, MODELS, auto_model, find_model
from fc_tf.utils.errors import UserError
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, setting

log = logging.getLogger(__name__)

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ModelOptions):
    model: str = setting(AUTO, f"whose features to learn on: {AUTO}, {MODELS}")
    data_dirs: tuple[str, ...] = setting((), "data sets, each as `fit` takes its --data_dir")
    shifts: int = setting(60, "simulated shifts for each data set", minimum=1)
    steps: int = setting(700, "updates of the critic", minimum=1)
    seed: int = setting(0, "decides the shifts, and the critic's first weights")
    out: str = setting("critic.json", "the file to write, for `adapt --critic`")


def run(options: Options, settings: Settings) -> None:
    if not options.data_dirs:
        raise UserError("--data_dirs is missing; name folders of <domain>/<class>/<image>")
    if options.model == AUTO and options.image_size:
        raise UserError(f"--model={AUTO} has its own image sizes; leave out --image_size")
    model = auto_model("default", options) if options.model == AUTO else find_model(options)
    out = Output.file(options.out, options.overwrite, [*options.data_dirs, *options.files])
    datasets = {}
    for path in options.data_dirs:
        partition = read(path).partition()
        datasets[path] = partition.dataset
        for warning in partition.warnings:
            log.warning("%s", warning)
    from fc_tf.adapt.learn_critic import learn_critic

    critic = learn_critic(datasets, model, options.shifts, options.steps, options.seed)
    with out.writing() as scratch:
        replace(critic, command=_command(options)).save(scratch)
    say(f"Wrote {options.out}.")
    say(f"Next: fc-tf adapt --critic={shlex.quote(options.out)} --model=MODEL --images=FOLDER")


def _command(options: Options) -> str:
    """As run beside the data sets: the file may be shared, and their places should not be."""
    sets = ",".join(os.path.basename(os.path.abspath(path)) for path in options.data_dirs)
    flags = [f"--data_dirs={sets}", f"--model={os.path.basename(os.path.abspath(options.model))}"]
    flags += [f"--{name}={getattr(options, name)}" for name in ("shifts", "steps", "seed")]
    return f"fc-tf learn_critic {shlex.join(flags)}"
