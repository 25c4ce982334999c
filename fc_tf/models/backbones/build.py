"""The backbone that a configuration names."""

from fc_tf.core.config import RunConfig
from fc_tf.models.backbones.alexnet import alexnet
from fc_tf.models.backbones.base import Backbone
from fc_tf.models.backbones.dinov2 import dinov2_small
from fc_tf.models.backbones.lenet import lenet
from fc_tf.models.backbones.resnet import resnet18, resnet50

_PRETRAINED = {
    "resnet18": resnet18,
    "resnet50": resnet50,
    "alexnet": alexnet,
    "dinov2_small": dinov2_small,
}


def build_backbone(config: RunConfig) -> Backbone:
    if config.backbone == "lenet":
        return lenet(config.image_size, config.channels)
    return _PRETRAINED[config.backbone](config.image_size, config.weights)
