"""Lists domains, classes, counts and unreadable files, without training."""

from dataclasses import dataclass

from fc_tf.core.config import DataConfig
from fc_tf.core.settings import Settings
from fc_tf.runs.resolve import make_config

RUN_GROUPS = (DataConfig,)


@dataclass(frozen=True)
class Options:
    pass


def run(options: Options, settings: Settings) -> None:
    from fc_tf.data.inventory import describe

    # Nothing is resized here, so no backbone should object to the size.
    config = make_config({name: value for name, value in settings.items() if name != "image_size"})
    print("\n".join(describe(config)))
