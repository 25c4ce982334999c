"""Whether a learned loss transfers: linear heads on frozen ResNet-18 features.

    python -m benchmarks.loss_transfer --pacs DIR --omniglot DIR --out FILE

Every loss gets the same learning rates, and each seed chooses among them on held-out source
images. There is no weight decay, so under Adam a loss's scale makes no difference.
"""

import argparse
import dataclasses
import functools
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.catalog import BACKBONES
from fc_tf.data.benchmark import Source, Split, plan_benchmark
from fc_tf.data.splits import hold_out, subsample
from fc_tf.methods.config import RunConfig
from fc_tf.methods.itl import SearchConfig
from fc_tf.methods.loss_file import NAMED_LOSSES
from fc_tf.methods.losses import Loss, make_loss
from fc_tf.metrics.targets import FeaturesOf, remembering
from fc_tf.studies.report import markdown_table
from fc_tf.studies.statistics import compare
from fc_tf.studies.tables import Table
from fc_tf.training.inputs import Inputs, PrefixSettings
from fc_tf.training.loss_search import search_small_models
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.files import write_json

FORMAT = 1
SEEDS, BATCH, CACHED_STAGES = 3, 64, 3
RATES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0], np.float32)
LEARNED = "learned_on_sources"
BACKBONE = {"backbone": "resnet18", "weights": "hf:timm/resnet18.a1_in1k", "split_by": "image"}
"""As results/transfer.json was measured."""

Array = NDArray[Any]
Examples = tuple[Array, Array]
"""Features [N, H] and labels [N]."""
Fit = Callable[[Array, Array, Array], tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Task:
    """The rate is chosen by `tuning` and `held_out`; then `train` is fitted and `test` scored."""

    tuning: Examples
    held_out: Examples
    train: Examples
    test: Examples


def head_fitter(loss: Loss, width: int, classes: int, steps: int) -> Fit:
    """Compiles Adam for a linear head at each of some rates, [seeds, rates], all at once.

    It returns weights [seeds, width, rates, classes]. A seed draws the batches, which all rates
    and losses share. Weights start at zero, and rates fall linearly to zero.
    """
    specs = [([None, width], tf.float32), ([None], tf.int32), ([SEEDS, None], tf.float32)]

    @tf.function(input_signature=[tf.TensorSpec(*spec) for spec in specs])
    def fit(features: tf.Tensor, labels: tf.Tensor, rates: tf.Tensor) -> tf.Tensor:
        batches = tf.random.stateless_uniform(
            [steps, SEEDS, BATCH], [0, 0], 0, tf.size(labels), tf.int32
        )
        rates = tf.repeat(rates, classes, axis=1)[:, None]
        weights = mean = square = tf.zeros([SEEDS, width, 1]) * rates
        for step in tf.range(steps):
            inputs, truth = tf.gather(features, batches[step]), tf.gather(labels, batches[step])
            with tf.GradientTape() as tape:
                tape.watch(weights)
                logits = tf.reshape(inputs @ weights, [SEEDS, BATCH, -1, classes])
                losses = loss(logits, truth[..., None], tf.ones(classes))
            gradient = tf.ensure_shape(tape.gradient(losses, weights), weights.shape)
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (tf.square(gradient) - square)
            t = tf.cast(step + 1, tf.float32)
            factor = (1 - (t - 1) / steps) * tf.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            weights -= factor * rates * mean * tf.math.rsqrt(square + 1e-30)
        return tf.reshape(weights, [SEEDS, width, -1, classes])

    return fit


def accuracy(weights: tf.Tensor, examples: Examples) -> Array:
    """[seeds, rates]."""
    features, labels = examples
    predicted = np.tensordot(features, weights, (1, 1)).argmax(axis=-1)
    return np.mean(predicted == labels[:, None, None], axis=0)


def score(fit: Fit, task: Task) -> tuple[Array, Array]:
    """Each seed's test accuracy, and the rate that it chose."""
    tuned = fit(*task.tuning, np.tile(RATES, (SEEDS, 1)))
    rates = RATES[accuracy(tuned, task.held_out).argmax(axis=1)]
    return accuracy(fit(*task.train, rates[:, None]), task.test)[:, 0], rates


def make_task(features_of: FeaturesOf, *parts: Sequence[Split]) -> Task:
    """From the splits of each part. Features get the search's mean length, 4, and a constant."""
    features = [np.concatenate([features_of(split) for split in part]) for part in parts]
    labels = [np.concatenate([split.labels for split in part]) for part in parts]
    scale = 4 / np.linalg.norm(features[0], axis=1).mean()
    padded = [np.pad(scale * x, ((0, 0), (0, 1)), constant_values=1) for x in features]
    return Task(*zip(padded, labels, strict=True))


def load(config: RunConfig, limit: int) -> tuple[list[Source], FeaturesOf]:
    """Every domain, and its features through the cache that training runs share."""
    benchmark, backbone = plan_benchmark(config).load(), config.part(BackboneSettings).build()
    features_of = Inputs(benchmark, backbone, CACHED_STAGES, config.part(PrefixSettings)).through(
        backbone.stages
    )
    domains = []
    for domain in benchmark.sources:
        if not domain.val:
            raise SystemExit(f"{domain.name} has no val split")
        train, val = (subsample(split, limit, seed=0) for split in (domain.train, domain.val))
        domains.append(dataclasses.replace(domain, train=train, val=val))
    return domains, remembering(features_of)


def search(config: RunConfig, sources: list[Source], features_of: FeaturesOf, steps: int) -> Loss:
    """What `learn_loss` learns on these sources, with seed 0."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = RunFolder(Path(scratch)), Path(scratch, "loss.json")
        learned, _ = search_small_models(
            sources, features_of, SearchConfig(steps), config.seed, folder
        )
        learned.write(path)
        return make_loss(str(path))


Trial = tuple[str, str, Array, Array]
"""A loss, a target, and each seed's accuracy and rate."""


def pacs(arguments: argparse.Namespace) -> Iterator[Trial]:
    config = make_config(BACKBONE, dataset="pacs", data_dir=arguments.pacs, image_size=112)
    domains, features_of = load(config, arguments.limit)
    fitter = _fitter(len(domains[0].classes), arguments.steps)
    fits = {name: fitter(make_loss(name)) for name in NAMED_LOSSES}
    for target in domains:
        sources = [domain for domain in domains if domain is not target]
        train, val = [s.train for s in sources], [s.val for s in sources if s.val]
        whole = [split for split in (target.train, target.val) if split]
        task = make_task(features_of, train, val, train, whole)
        fits[LEARNED] = fitter(search(config, sources, features_of, arguments.search_steps))
        for name, fit in fits.items():
            yield name, target.name, *score(fit, task)


def omniglot(arguments: argparse.Namespace) -> Iterator[Trial]:
    folder = Path(arguments.omniglot).absolute()
    config = make_config(BACKBONE, data_dir=folder.parent, sources=[folder.name], image_size=72)
    (domain,), features_of = load(config, arguments.limit)
    assert domain.val
    tuning, held_out = hold_out(domain.train, 0.2, seed=0)
    if not held_out:
        raise SystemExit(f"--limit must be above the {len(domain.classes)} classes")
    task = make_task(features_of, [tuning], [held_out], [domain.train], [domain.val])
    fitter = _fitter(len(domain.classes), arguments.steps)
    for name in NAMED_LOSSES:
        yield name, domain.name, *score(fitter(make_loss(name)), task)


def summarise(trials: Iterator[Trial]) -> dict[str, Any]:
    """By loss: its mean, its paired comparison with cross-entropy, and each target's scores."""
    targets: dict[str, dict[str, Any]] = defaultdict(dict)
    columns = defaultdict(list)
    for name, target, accuracies, rates in trials:
        columns[name].append(accuracies)
        targets[name][target] = {
            "accuracies": accuracies.round(4).tolist(),
            "rates": [float(f"{rate:g}") for rate in rates],
        }
    scores = {name: np.column_stack(own) for name, own in columns.items()}
    comparisons = compare({name: own for name, own in scores.items() if name != "ce"}, scores["ce"])
    return {
        name: {
            "mean": float(own.mean()),
            **(dataclasses.asdict(comparisons[name]) if name in comparisons else {}),
            "targets": targets[name],
        }
        for name, own in scores.items()
    }


def table(results: Mapping[str, Any]) -> Table:
    def cells(row: Mapping[str, Any] | None) -> list[str]:
        if not row or "interval" not in row:
            return [f"{100 * row['mean']:.1f}" if row else "-", "-"]
        mean, difference, low, high = 100 * np.r_[row["mean"], row["difference"], row["interval"]]
        return [f"{mean:.1f}", f"{difference:+.1f} ({low:+.1f} to {high:+.1f})"]

    header = ["Loss", "PACS", "Over ce (95%)", "Omniglot", "Over ce (95%)"]
    rows = [
        [name, *cells(results["pacs"][name]), *cells(results["omniglot"].get(name))]
        for name in results["pacs"]
    ]
    return Table("Accuracy (%) of linear heads on ResNet-18 features", header, rows)


def _fitter(classes: int, steps: int) -> Callable[[Loss], Fit]:
    width = BACKBONES["resnet18"].width + 1
    return functools.partial(head_fitter, width=width, classes=classes, steps=steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pacs", required=True, help="the folder with pacs/ and pacs_splits/")
    parser.add_argument("--omniglot", required=True, help="the folder with train/ and val/")
    parser.add_argument("--out", required=True, type=Path, help="the JSON file to write")
    parser.add_argument("--steps", type=int, default=300, help="Adam steps of each head")
    parser.add_argument("--search_steps", type=int, default=SearchConfig.steps, help="outer steps")
    parser.add_argument("--limit", type=int, default=0, help="most images of a split, to try it")
    arguments = parser.parse_args()
    results = {"pacs": summarise(pacs(arguments)), "omniglot": summarise(omniglot(arguments))}
    settings = {name: getattr(arguments, name) for name in ("steps", "search_steps", "limit")}
    write_json(arguments.out, {"format": FORMAT, **settings, "seeds": SEEDS, **results})
    print(markdown_table(table(results)))


if __name__ == "__main__":
    main()
