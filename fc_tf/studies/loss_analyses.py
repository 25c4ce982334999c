"""What a study's losses look like, and ITL's five analyses of what they do (Gao et al. 2022)."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import entr, logit

from fc_tf.data.benchmark import Split, plan_benchmark
from fc_tf.data.config import DataConfig
from fc_tf.data.splits import subsample
from fc_tf.fitting.learn_loss import learn_loss
from fc_tf.methods.config import MachineConfig, ModelConfig
from fc_tf.methods.losses import PROBABILITIES, loss_curve, make_loss
from fc_tf.studies.plots import Array, LossPlots
from fc_tf.studies.results import Finished, Results
from fc_tf.studies.study import learns_loss
from fc_tf.training import checkpoints
from fc_tf.training import train as experiment
from fc_tf.training.assembly import assemble, set_up_machine
from fc_tf.training.provenance import stored_preprocess
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import Record, RunFolder, folder_name
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import read_json, replacing, write_json
from fc_tf.utils.settings import declared

log = logging.getLogger(__name__)

FORMAT = 1
DISTANCES = np.arange(-6, 7) / 6
_DIRECTIONS = 3
_LANDSCAPE_IMAGES = 300
_CALIBRATION_BINS = 15
_USUAL_CLASSES = 10

Analysis = tuple[bytes, dict[str, Any]]
"""A PNG, and the figures behind it."""


def write_analyses(results: Results, repeats: int) -> Iterator[Path]:
    """Yields each file once it is written. A skipped analysis keeps what it wrote before."""
    study = LossStudy(results)
    analyses: dict[str, Callable[[], Analysis]] = {
        "loss_shapes": study.shapes,
        "in_and_cross_distribution": study.in_and_cross_distribution,
        "entropy": study.entropy,
        "landscape": study.landscape,
        "repeatability": functools.partial(study.repeatability, repeats),
        "convergence": study.convergence,  # Last, so that it shows the repeated searches too.
    }
    path = results.folder / "analyses" / "analyses.json"
    figures = read_json(path, FORMAT) if path.exists() else {}
    for name, analyse in analyses.items():
        try:
            png, figures[name] = analyse()
        except UserError as reason:
            log.info("skipped %s: %s", name.replace("_", " "), reason)
            continue
        with replacing(path.with_name(f"{name}.png")) as scratch:
            scratch.write_bytes(png)
        write_json(path, {"format": FORMAT, **figures})
        yield path.with_name(f"{name}.png")
    if path.exists():
        yield path


class LossStudy:
    """Each analysis raises `UserError`, with the reason, if the study lacks what it takes."""

    def __init__(self, results: Results) -> None:
        self.results, self.plots = results, LossPlots(results.variants)
        cells = defaultdict(list)
        for run in results.chosen():
            cells[run.key.target, run.key.seed].append(run)
        # In a half-finished study, only targets and seeds that every loss has reached are fair.
        self.first = _by_variant(max(cells.values(), key=len))
        whole = (cell for cell in cells.values() if _by_variant(cell).keys() == self.first.keys())
        self.paired = [run for cell in whole for run in cell]
        example = next(iter(self.first.values()))
        self.where = {"target": example.key.target, "seed": example.key.seed}
        target: dict[str, Any] = next(iter(example.result["targets"].values()), {})
        self.classes = max(2, len(target.get("per_class", ())) or _USUAL_CLASSES)

    def shapes(self) -> Analysis:
        curves = {}
        for name, run in self.first.items():
            try:
                curves[name] = self._curve(self._loss(run), run.settings["smoothing"])
            except UserError as reason:
                log.info("left %s out of the loss shapes: %s", name, reason)
        if not curves:
            raise UserError("no loss could be read")
        # The other logits are equal, so the true class's is logit(p) plus a constant.
        slopes = {n: np.gradient(curve, logit(PROBABILITIES)) for n, curve in curves.items()}
        png = self.plots.shapes(PROBABILITIES, curves, slopes, self.classes)
        least = {name: _least_at(curve) for name, curve in curves.items()}
        return png, {"target": self.where["target"], "classes": self.classes, "least_at": least}

    def convergence(self) -> Analysis:
        root, searches = self.results.folder / "losses", {}
        for path in sorted(root.rglob("metrics.jsonl")):
            if records := _having("accuracy/held_out", RunFolder(path.parent).read_metrics()):
                searches[path.parent.relative_to(root).as_posix()] = records
        accuracies: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
        for run in self.paired:
            for record in run.folder.read_metrics():
                if sources := [x for tag, x in record.items() if tag.startswith("accuracy/")]:
                    accuracies[run.key.variant][record["step"]].append(fmean(sources))
        if not searches and not accuracies:
            raise UserError("no run or search has kept its metrics.jsonl")
        training = {
            name: np.array([(step, fmean(steps[step])) for step in sorted(steps)])
            for name, steps in accuracies.items()
        }
        ends = {
            name: {
                measure: [records[0][f"{measure}/held_out"], records[-1][f"{measure}/held_out"]]
                for measure in ("cross_entropy", "accuracy")
            }
            for name, records in searches.items()
        }
        validated = all("validation_accuracy" in run.result for run in self.paired)
        png = self.plots.convergence(searches, training, validated, self._learner)
        return png, {"first_and_last_held_out": ends}

    def in_and_cross_distribution(self) -> Analysis:
        points: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for run in self.paired:
            pair = run.result.get("validation_accuracy"), run.target_score()
            if None not in pair:
                points[run.key.target][run.key.variant].append(pair)
        if not points:
            raise UserError("the runs have no validation split; give sweep `val_fraction=0.1`")
        means = {
            target: {
                name: {
                    "validation_accuracy": round(fmean(inside for inside, _ in pairs), 4),
                    "target_accuracy": round(fmean(across for _, across in pairs), 4),
                    "runs": len(pairs),
                }
                for name, pairs in losses.items()
            }
            for target, losses in points.items()
        }
        return self.plots.in_and_cross_distribution(points), means

    def repeatability(self, repeats: int) -> Analysis:
        if not repeats:
            raise UserError("`repeats` is 0")
        curves, accuracies = [], []
        for seed in range(repeats):
            log.info("search %d of %d, and a run with its loss", seed + 1, repeats)
            run = self._repeat(seed)
            curves.append(self._curve(run.settings["loss"]))
            if (accuracy := run.target_score()) is None:
                raise UserError("the runs give no accuracy on the target")
            accuracies.append(accuracy)
        scores = {n: run.target_score() for n, run in self.first.items() if n != self._learner}
        rivals = {name: score for name, score in scores.items() if score is not None}
        png = self.plots.repeatability(
            PROBABILITIES, curves, accuracies, rivals, self._learner, self.where
        )
        return png, {
            **self.where,
            "least_at": list(map(_least_at, curves)),
            "accuracies": accuracies,
            "mean": round(fmean(accuracies), 4),
            "standard_deviation": round(stdev(accuracies), 4),
        }

    def entropy(self) -> Analysis:
        entropies, figures = {}, {}
        for name, model in self._models.items():
            probabilities, labels = model.predict(model.test)
            right = probabilities.argmax(axis=1) == labels
            nats = entr(probabilities).sum(axis=1)
            entropies[name] = nats[right], nats[~right]
            figures[name] = {
                "accuracy": _mean(right),
                "calibration_error": round(calibration_error(probabilities.max(axis=1), right), 4),
                "mean_entropy": _mean(nats),
                "mean_entropy_right": _mean(nats[right]),
                "mean_entropy_wrong": _mean(nats[~right]),
            }
        errors = {name: own["calibration_error"] for name, own in figures.items()}
        where = {**self.where, "target": model.target}
        return self.plots.entropy(entropies, errors, where), {**where, "losses": figures}

    def landscape(self) -> Analysis:
        profiles = {name: model.landscape() for name, model in self._models.items()}
        where = {**self.where, "target": next(iter(self._models.values())).target}
        near = np.abs(DISTANCES) == 0.5
        figures = {
            name: {
                "accuracy": _mean(accuracy[DISTANCES == 0]),
                "accuracy_at_half": _mean(accuracy[near]),
                "cross_entropy": _mean(cross_entropy[DISTANCES == 0]),
                "cross_entropy_at_half": _mean(cross_entropy[near]),
            }
            for name, (accuracy, cross_entropy) in profiles.items()
        }
        return self.plots.landscape(DISTANCES, profiles, where), {**where, "losses": figures}

    @functools.cached_property
    def _models(self) -> dict[str, "TrainedModel"]:
        return {name: TrainedModel(run) for name, run in self.first.items()}

    @functools.cached_property
    def _learner(self) -> str | None:
        """The first variant whose loss the study itself learned."""
        return next(filter(self._learns, self.first), None)

    def _learns(self, variant: str) -> bool:
        study = self.results.study
        return bool(study and variant in study.variants and learns_loss(study.settings_of(variant)))

    def _loss(self, run: Finished) -> str:
        """The run's `loss`. One that the study learned is found even if the study has moved."""
        loss = run.settings["loss"]
        if not self._learns(run.key.variant):
            return str(loss)
        return str(self.results.folder / "losses" / Path(loss).as_posix().split("/losses/")[-1])

    def _curve(self, loss: str, smoothing: float = 0.1) -> Array:
        """Scaled to fall by 1 from a guess to its least: a loss's scale is only a learning rate."""
        values = loss_curve(make_loss(loss, smoothing), self.classes).numpy()
        return values / (np.interp(1 / self.classes, PROBABILITIES, values) or 1)

    def _repeat(self, seed: int) -> Finished:
        """A run like the study's own, with a loss from a search with this seed."""
        like = self.first[self._learner or next(iter(self.first))]
        settings = _portable_settings(like)
        if self._learner and seed == 0:
            return replace(like, settings=settings | {"loss": self._loss(like)})
        folder = self.results.folder / "losses" / folder_name(f"{like.key.target}-search{seed}")
        search = {name: settings[name] for name in declared(DataConfig, ModelConfig)}
        loss = learn_loss({**search, "seed": seed, "run_dir": str(folder)}, progress=False)
        run = RunFolder(folder / f"seed{like.key.seed}")
        settings |= {"loss": str(loss), "run_dir": str(run.path), "export": False}
        if not run.result.exists():
            experiment.train(make_config(settings), progress=False)
        return Finished(like.key, run, settings, run.read_result())


class TrainedModel:
    """A finished run's network, with its selected weights, on the first of its targets."""

    def __init__(self, run: Finished) -> None:
        scored = list(run.scores()["accuracy"])
        if not scored:
            raise UserError(f"{run.folder.path} has no head that knows its target's classes")
        if not run.folder.checkpoint("best").exists():
            raise UserError(f"{run.folder.checkpoint('best')} is missing")
        config = make_config(_portable_settings(run), loss="ce", init_from=str(run.folder.path))
        benchmark = plan_benchmark(config, stored_preprocess(config, run.folder)).load()
        engine, inputs = assemble(config, benchmark, set_up_machine(config))
        # A method may predict through weights of its own, which `init_from` leaves out.
        with checkpoints.reading(run.folder.checkpoint("best")) as best:
            for name, group in engine.method.groups.items():
                checkpoints.restore(group.variables, best["groups"][name])

        predictor = engine.method.predictor()
        assert predictor.classifier is not None
        self.features, self.classifier = inputs.through(predictor.stages), predictor.classifier
        trained = [*predictor.stages[config.frozen_stages :], predictor.classifier]
        self.kernels = [v for part in trained for v in part.variables if v.name == "kernel"]
        target = next(target for target in benchmark.targets if target.name == scored[0])
        self.target, self.test = target.name, target.test
        numbers = {name: number for number, name in enumerate(predictor.classes)}
        self.positions = np.array([numbers.get(name, -1) for name in target.classes])

    def predict(self, split: Split) -> tuple[Array, Array]:
        """Probabilities and labels, less classes that the head lacks, as the run was scored."""
        labels = self.positions[split.labels]
        return np.asarray(self.classifier(self.features(split)))[labels >= 0], labels[labels >= 0]

    def landscape(self) -> Array:
        """Accuracy and cross-entropy at each of `DISTANCES`, averaged over random directions."""
        split = subsample(self.test, _LANDSCAPE_IMAGES, seed=0)
        centre = [kernel.numpy() for kernel in self.kernels]
        rng, scores = np.random.default_rng(0), []
        for _ in range(_DIRECTIONS):
            direction = [filter_normalised(weights, rng) for weights in centre]
            for distance in DISTANCES:
                moved = [w + distance * d for w, d in zip(centre, direction, strict=True)]
                checkpoints.restore(self.kernels, moved)
                probabilities, labels = self.predict(split)
                true = np.maximum(probabilities[np.arange(len(labels)), labels], 1e-30)
                right = probabilities.argmax(axis=1) == labels
                scores.append((right.mean(), -np.log(true).mean()))
        checkpoints.restore(self.kernels, centre)
        return np.reshape(scores, (_DIRECTIONS, -1, 2)).mean(axis=0).T


def filter_normalised(kernel: Array, rng: np.random.Generator) -> Array:
    """A random direction in which each filter is as long as the kernel's own (Li et al. 2018)."""
    filters = kernel.reshape(-1, kernel.shape[-1])
    direction = rng.standard_normal(filters.shape)
    direction *= np.linalg.norm(filters, axis=0) / np.linalg.norm(direction, axis=0)
    return direction.reshape(kernel.shape)


def calibration_error(confidence: Array, right: Array) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    gaps, _ = np.histogram(confidence, _CALIBRATION_BINS, (0, 1), weights=right - confidence)
    return float(np.abs(gaps).sum() / len(right))


def _portable_settings(run: Finished) -> dict[str, Any]:
    """Less those that only say which devices it ran on."""
    machine = {name for name, field in declared(MachineConfig).items() if field.metadata["neutral"]}
    return {name: value for name, value in run.settings.items() if name not in machine}


def _by_variant(runs: list[Finished]) -> dict[str, Finished]:
    return {run.key.variant: run for run in runs}


def _having(tag: str, records: list[Record]) -> list[Record]:
    return [record for record in records if tag in record]


def _least_at(curve: Array) -> float:
    return round(float(PROBABILITIES[curve.argmin()]), 2)


def _mean(values: Array) -> float | None:
    return round(float(values.mean()), 4) if len(values) else None
