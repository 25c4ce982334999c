"""Learn a Taylor loss on the source domains by implicit gradient (ITL), for train or for fit."""

import dataclasses
import shlex
from pathlib import Path

from fc_tf.cli.flags import Reasons
from fc_tf.cli.terminal import say
from fc_tf.data.config import DataConfig
from fc_tf.fitting.learn_loss import FeatureSearch, learn_loss, search_has_begun
from fc_tf.fitting.settings import FitSettings
from fc_tf.methods.config import MachineConfig, ModelConfig
from fc_tf.methods.itl import FOR_SMALL_MODELS, SearchConfig
from fc_tf.methods.loss_file import read_loss
from fc_tf.utils.settings import Settings, declared
from fc_tf.utils.text import table

RUN_GROUPS = (DataConfig, ModelConfig)
_USED = declared(DataConfig, MachineConfig).keys() - {"augment", "crop_padding", "steps_per_call"}
_USED |= {"backbone", "weights", "run_dir", "cache_prefix", "defaults"}
_OWN_NAMES = {
    "learning_rate": "--inner_learning_rate and --outer_learning_rate",
    "batch_size": "--inner_batch_size",
    "weight_decay": "--inner_weight_decay",
}


@dataclasses.dataclass(frozen=True)
class Options(FeatureSearch, SearchConfig):
    pass


def idle(options: Options, settings: Settings) -> Reasons:
    if options.model:
        unused = [*settings.keys() - (declared(FitSettings).keys() - {"loss"}), *FOR_SMALL_MODELS]
        return dict.fromkeys(unused, "with --model") | {"run_dir": "with --model; see --out"}
    reasons = dict.fromkeys(settings.keys() - _USED, "in a search")
    reasons |= dict.fromkeys(("engine", "budget", "out", "overwrite"), "without --model")
    return reasons | {name: f"in a search; see {own}" for name, own in _OWN_NAMES.items()}


def has_begun(options: Options, settings: Settings) -> bool:
    return not options.model and search_has_begun(_all(options, settings))


def run(options: Options, settings: Settings) -> None:
    path = learn_loss(_all(options, settings))
    if options.model:
        _print_for_fit(options, path)
        return
    say(f"Train with  --loss={shlex.quote(str(path))}")
    if options.steps:
        say(f"Curves      tensorboard --logdir {shlex.quote(str(path.parent / 'tensorboard'))}")


def _print_for_fit(options: Options, path: Path) -> None:
    learned = read_loss(path)
    rows = [("Penalty", f"{learned.penalty:.3g}")]
    if weights := learned.source_weights:
        rows.append(("Weights", ", ".join(f"{name} {own:.2f}" for name, own in weights.items())))
    budget = [f"--budget={options.budget}"] if options.budget != Options.budget else []
    rows.append(("Fit with", shlex.join([f"--model={options.model}", *budget, f"--loss={path}"])))
    say(table(rows))


def _all(options: Options, settings: Settings) -> Settings:
    return {**settings, **dataclasses.asdict(options)}
