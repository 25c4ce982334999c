"""Meta-train an adaptation critic, on shifts between the domains of labelled data sets."""

import os
import shlex
from dataclasses import dataclass, replace

from fc_tf.cli.options import ModelOptions
from fc_tf.cli.terminal import say
from fc_tf.fitting.fit import find_base
from fc_tf.fitting.sample import read_files
from fc_tf.fitting.settings import AUTO, MODELS, FitSettings
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import load_tensorflow
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ModelOptions):
    model: str = setting(AUTO, f"whose features to learn on: {AUTO}, {MODELS}")
    data_dirs: tuple[str, ...] = setting((), "data sets, each as `fit` takes its --data_dir")
    shifts: int = setting(60, "simulated shifts for each data set", minimum=1)
    steps: int = setting(1000, "updates of the critic", minimum=1)
    seed: int = setting(0, "decides the shifts, and the critic's first weights")
    out: str = setting("critic.json", "the file to write, for `adapt --critic`")


def run(options: Options, settings: Settings) -> None:
    if not options.data_dirs:
        raise UserError("--data_dirs is missing; name folders of <domain>/<class>/<image>")
    names = "model", "image_size", "weights", "engine", "cache_dir"
    fitting = FitSettings(**{name: getattr(options, name) for name in names})
    base = find_base(fitting)
    out = Output.file(options.out, options.overwrite, [*options.data_dirs, *options.files])
    rows = {path: read_files(replace(fitting, data_dir=path)).rows for path in options.data_dirs}
    load_tensorflow()
    from fc_tf.adapt.learn_critic import learn
    from fc_tf.fitting.learn_critic import collect, simulate

    episodes = [
        episode
        for path, own in rows.items()
        for episode in simulate(path, collect(own, fitting, base), options.shifts, options.seed)
    ]
    learned = replace(learn(episodes, options.steps, options.seed), command=_command(options))
    with out.writing() as scratch:
        learned.save(scratch)
    say(f"Wrote {options.out}, from {len(episodes)} episodes.")
    say(f"Next: fc-tf adapt --critic={shlex.quote(options.out)} --model=MODEL --images=FOLDER")


def _command(options: Options) -> str:
    """As run beside the data sets: the file may be shared, and their places should not be."""
    sets = ",".join(os.path.basename(os.path.abspath(path)) for path in options.data_dirs)
    flags = [f"--data_dirs={sets}", f"--model={os.path.basename(os.path.abspath(options.model))}"]
    flags += [f"--{name}={getattr(options, name)}" for name in ("shifts", "steps", "seed")]
    return f"fc-tf learn_critic {shlex.join(flags)}"
