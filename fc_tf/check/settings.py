"""The keywords of `Model.check`, which are the command's flags too."""

from dataclasses import dataclass

from fc_tf.utils.settings import setting


@dataclass(frozen=True)
class CheckSettings:
    sample: int = setting(100, "how many images to_check.csv lists", minimum=1, maximum=100_000)
    min_accuracy: float = setting(
        0.9, "how accurate the accepted answers must be", minimum=0.01, maximum=0.999
    )
    new_classes: tuple[str, ...] = setting(
        (), "labels that resemble a class or a skip, yet are neither"
    )
    seed: int = setting(0, "decides which images are drawn")
