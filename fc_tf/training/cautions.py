"""What a user should know before trusting a run's figures: result.json's warnings and notes."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fc_tf.backbones.catalog import find_backbone
from fc_tf.data.benchmark import Benchmark, Target
from fc_tf.methods.config import RunConfig
from fc_tf.methods.loss_file import find_learned
from fc_tf.training.averaging import Swad
from fc_tf.training.provenance import Provenance
from fc_tf.training.run_folder import Record, RunFolder

_NEAR_CHANCE = 0.1
"""Of the way from guessing to being always right."""
_WORTHWHILE_GAIN = 0.005


def leaks(config: RunConfig, targets: Sequence[Target]) -> Iterator[str]:
    """The targets that the starting weights or the loss have seen."""
    for target in targets:
        if config.init_from and _start_has_seen(config, target):
            yield f"`init_from={config.init_from}` was trained on {target.name}, this run's target"
        if _loss_has_seen(config, target):
            yield (
                f"`loss={config.loss}` was learned on {target.name}, this run's target, so the "
                f"target is not unseen; learn one without it: learn_loss `target={target.name}`"
            )


def limits(benchmark: Benchmark) -> Iterator[str]:
    """What the figures do not say."""
    if len(benchmark.sources) == 1:
        yield "with one source, nothing measured on it predicts accuracy on another"
    elif any(source.val for source in benchmark.sources):
        yield "validation on the sources does not predict accuracy on a new source"
    if not benchmark.targets:
        yield "no domain was held out, so nothing here measures a new source; see `target`"


def weak_scores(benchmark: Benchmark, scores: Record, targets: dict[str, Any]) -> Iterator[str]:
    def lead(accuracy: float, classes: int) -> float:
        return (accuracy * classes - 1) / (classes - 1) if classes > 1 else 1.0

    leads = [lead(scores[f"accuracy/{s.name}"], len(s.classes)) for s in benchmark.sources]
    has_learned = statistics.mean(leads) >= _NEAR_CHANCE
    if not has_learned:
        yield "accuracy on the sources is near chance; try more `steps` or another `learning_rate`"
    for target in benchmark.targets:
        name, scored = target.name, targets[target.name]
        if not scored.keys() & {"accuracy", "svm"}:
            yield f"{name} has no score: the head lacks its classes, and no probe was fitted"
        if "accuracy" not in scored:
            continue
        if scored["accuracy"] < scored["majority_rate"]:
            yield (
                f"accuracy on {name} is under the {scored['majority_rate']:.1%} that always "
                "naming its commonest class would score"
            )
        if has_learned and lead(scored["accuracy"], len(target.classes)) < _NEAR_CHANCE:
            yield f"accuracy on {name} is near chance, though the sources were learned"


def no_gain(config: RunConfig, history: list[Record], scores: Record) -> Iterator[str]:
    """At step 0, a head fitted to a pretrained backbone is what `steps=0` would give."""
    pretrained = find_backbone(config.backbone).pretrained and config.weights != "random"
    untouched = pretrained and config.head_init == "fitted" and not config.init_from
    if untouched and history and "validation/accuracy" in scores:
        before, after = history[0]["validation/accuracy"], scores["validation/accuracy"]
        if after < before + _WORTHWHILE_GAIN:
            yield (
                f"by source validation the untouched backbone would serve as well ({before:.1%} "
                f"before training, {after:.1%} after); `steps=0` exports it"
            )


def no_valley(swad: Swad) -> Iterator[str]:
    if swad.pending and swad.threshold is None:
        yield (
            "SWAD found no valley in the validation loss, and averaged only the last interval; "
            "raise `steps`, or lower `eval_every`"
        )


def _start_has_seen(config: RunConfig, target: Target) -> bool:
    earlier = RunFolder(Path(config.init_from))
    provenance = Provenance.read(earlier)
    if provenance and not provenance.drawn_by_seed:
        return any(map(target.fingerprint.overlaps, provenance.trained_on))
    # Names must serve for the first release's runs, and for digits that each seed draws anew.
    same_data = earlier.read_settings()["data_dir"] == config.data_dir
    return same_data and target.name in earlier.read_result("sources")["sources"]


def _loss_has_seen(config: RunConfig, target: Target) -> bool:
    learned = find_learned(config.loss)
    if learned is None:
        return False
    on_digits = learned.dataset == "rotated_mnist"
    if learned.fingerprints and not on_digits:
        return any(map(target.fingerprint.overlaps, learned.fingerprints))
    same_kind = on_digits == (config.dataset == "rotated_mnist")
    return same_kind and target.name in learned.domains
