"""Learn a Taylor loss on the source domains by implicit gradient (ITL). Run it again to resume."""

import dataclasses
import shlex

from fc_tf.core.config import DataConfig, ModelConfig
from fc_tf.core.settings import Settings
from fc_tf.itl.config import SearchConfig
from fc_tf.runs.learn_loss import learn_loss

RUN_GROUPS = (DataConfig, ModelConfig)
Options = SearchConfig


def run(options: Options, settings: Settings) -> None:
    path = learn_loss({**settings, **dataclasses.asdict(options)})
    print(f"Train with  --loss={shlex.quote(str(path))}")
    if options.steps:
        print(f"Curves      tensorboard --logdir {shlex.quote(str(path.parent / 'tensorboard'))}")
