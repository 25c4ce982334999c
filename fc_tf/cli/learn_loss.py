"""Learn a Taylor loss on the source domains by implicit gradient (ITL). Run it again to resume."""

import dataclasses
import shlex

from fc_tf.core.config import DataConfig, MachineConfig, ModelConfig
from fc_tf.core.settings import Settings, declared
from fc_tf.itl.config import SearchConfig
from fc_tf.runs.idle import Reasons
from fc_tf.runs.learn_loss import learn_loss, resolve_search

RUN_GROUPS = (DataConfig, ModelConfig)
Options = SearchConfig
_USED = declared(DataConfig, MachineConfig).keys() - {"augment", "crop_padding", "steps_per_call"}
_USED |= {"backbone", "weights", "run_dir", "cache_prefix"}
_OWN_NAMES = {
    "learning_rate": "--inner_learning_rate and --outer_learning_rate",
    "batch_size": "--inner_batch_size",
    "weight_decay": "--inner_weight_decay",
}


def idle(options: Options, settings: Settings) -> Reasons:
    reasons = dict.fromkeys(settings.keys() - _USED, "in a search")
    return reasons | {name: f"in a search; see {own}" for name, own in _OWN_NAMES.items()}


def has_begun(options: Options, settings: Settings) -> bool:
    *_, decisive, folder = resolve_search({**settings, **dataclasses.asdict(options)})
    return folder.holds(decisive)


def run(options: Options, settings: Settings) -> None:
    path = learn_loss({**settings, **dataclasses.asdict(options)})
    print(f"Train with  --loss={shlex.quote(str(path))}")
    if options.steps:
        print(f"Curves      tensorboard --logdir {shlex.quote(str(path.parent / 'tensorboard'))}")
