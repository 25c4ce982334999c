"""Which settings do nothing, given a run's others. Imports no TensorFlow."""

from collections.abc import Iterable, Iterator

from fc_tf.methods.catalog import METHODS
from fc_tf.methods.config import RunConfig
from fc_tf.training.resolve import known_settings

Reasons = dict[str, str]
"""By the setting's name, words that complete "it does nothing ..."."""

_NEEDS = {
    "smoothing": ("loss", "label_smoothing"),
    "momentum": ("optimizer", "sgd"),
    "ema_decay": ("averaging", "ema"),
    "crop_padding": ("augment", "shift", "flip_crop"),
    "cache_views": ("augment", "shift", "flip_crop", "strong"),
    "pacs_protocol": ("dataset", "pacs"),
    "digits": ("dataset", "rotated_mnist"),
}
"""A setting acts only if another has one of these values."""
_OF_THE_NETWORK = (
    *("optimizer", "learning_rate", "momentum", "weight_decay", "loss", "smoothing"),
    *("averaging", "ema_decay", "frozen_stages", "head_init", "batch_norm"),
)
_OF_STEPS = "steps", "batch_size", "augment", "lr_schedule", "lr_drop_steps", "lr_drop_factors"


def idle_settings(config: RunConfig) -> Reasons:
    reasons = {
        name: f"under `{other}={getattr(config, other)}`"
        for name, (other, *values) in _NEEDS.items()
        if getattr(config, other) not in values
    }
    return reasons | dict.fromkeys(_unused_by_method(config), f"under `method={config.method}`")


def idle_in_all(configs: Iterable[RunConfig]) -> Reasons:
    first, *others = map(idle_settings, configs)
    return {name: why for name, why in first.items() if all(name in other for other in others)}


def _unused_by_method(config: RunConfig) -> Iterator[str]:
    yield from known_settings().keys() - config.flat().keys()
    entry = METHODS.get(config.method)
    if entry is None:  # A user's own may read any general setting.
        return
    if not entry.meta_test:
        yield "meta_batch_size"
        if config.meta_train_domains or not entry.draws_some:
            yield "meta_test_domains"
        if not entry.draws_some:
            yield "meta_train_domains"
    if entry.fixed_features:
        yield from _OF_THE_NETWORK
    if config.method == "dica":
        yield from _OF_STEPS
