"""Learn a Taylor loss on the source domains by implicit gradient (ITL). Run it again to resume."""

import dataclasses
import shlex

from fc_tf.config import DataConfig, ModelConfig
from fc_tf.loss_search.config import SearchConfig
from fc_tf.loss_search.search import learn_loss
from fc_tf.settings import Settings

RUN_GROUPS = (DataConfig, ModelConfig)
Options = SearchConfig


def run(options: Options, settings: Settings) -> None:
    path = learn_loss({**settings, **dataclasses.asdict(options)})
    print(f"Train with  --loss={shlex.quote(str(path))}")
    if options.steps:
        print(f"Curves      tensorboard --logdir {shlex.quote(str(path.parent / 'tensorboard'))}")
