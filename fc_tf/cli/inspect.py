"""Lists domains, classes, counts and unreadable files, without training."""

from dataclasses import dataclass

from fc_tf.config import DataConfig
from fc_tf.resolve import make_config
from fc_tf.settings import Settings

RUN_GROUPS = (DataConfig,)


@dataclass(frozen=True)
class Options:
    pass


def run(options: Options, settings: Settings) -> None:
    from fc_tf.data.inventory import describe

    # Nothing is resized here, so no backbone should object to the size.
    config = make_config({name: value for name, value in settings.items() if name != "image_size"})
    print("\n".join(describe(config)))
