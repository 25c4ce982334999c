"""What is known of each backbone without importing TensorFlow."""

from dataclasses import dataclass, field

from fc_tf.core.settings import Settings


@dataclass(frozen=True)
class BackboneEntry:
    stages: int
    width: int
    min_size: int
    size_multiple: int = 1
    pretrained: bool = True
    defaults: Settings = field(default_factory=dict)
    """Settings that suit this backbone, used where the user gives none."""


_FINE_TUNING = {
    "steps": 400,
    "batch_size": 16,
    "meta_batch_size": 16,
    "meta_train_domains": 0,
    "optimizer": "adam",
    "learning_rate": 3e-5,
    "head_init": "fitted",
    # The authors' weight for photographs. At 1, a new critic outweighs the supervised loss.
    "auxiliary_weight": 0.01,
    "log_every": 10,
    "eval_every": 100,
    "checkpoint_every": 100,
    "steps_per_call": 2,
}

BACKBONES = {
    "lenet": BackboneEntry(3, width=128, min_size=16, pretrained=False),
    "resnet18": BackboneEntry(
        4, width=512, min_size=16, defaults={**_FINE_TUNING, "image_size": 112, "frozen_stages": 2}
    ),
    "resnet50": BackboneEntry(
        4, width=2048, min_size=16, defaults={**_FINE_TUNING, "image_size": 112, "frozen_stages": 3}
    ),
    "alexnet": BackboneEntry(
        7, width=4096, min_size=63, defaults={**_FINE_TUNING, "image_size": 224, "frozen_stages": 5}
    ),
    "dinov2_small": BackboneEntry(
        12,
        width=384,
        min_size=14,
        size_multiple=14,
        defaults={**_FINE_TUNING, "image_size": 112, "frozen_stages": 10},
    ),
}
