"""Scores `adapt` on the held-out sources of `benchmarks.suite`, beside its rivals.

    python -m benchmarks.adapt SETS WORK [--shifts=30] [--steps=400]

The sets are dealt into three groups. Each group meets a critic that was trained, and rivals that
were tuned, on the episodes of the other two. Every score is plain accuracy, from the adapted
model's `predict`, averaged over draws, then a set's domains, then the sets. Run it again to resume.
No two sets may share images.
"""

import argparse
import json
import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import adapt_rivals, adapt_weights
from benchmarks.folds import Fold, Remembering, fitted, folds
from fc_tf.adapt.annotations import classifier_of
from fc_tf.adapt.critic import AdaptationCritic
from fc_tf.adapt.episodes import MIXES, Episode, FeatureSet, Task, draw_mix, draw_tasks
from fc_tf.adapt.learn_critic import learn
from fc_tf.data.dataset import read
from fc_tf.model.exemplars import UNLABELLED
from fc_tf.model.load import ModelSettings, auto_model
from fc_tf.model.model import Model
from fc_tf.utils.files import replacing, write_json

T = TypeVar("T")

FORMAT = 1
GROUPS = 3
DRAWS = {"whole": 1, "skewed": 2, "few_classes": 3, "16_images": 3}
_TUNING_STRIDE = 5
"""The rivals have few settings, so one episode in so many is enough to tune them."""
BEFORE, CRITIC, ON_WEIGHTS = "no adaptation", "critic", "critic, descending on the weights"


def kept(path: Path, make: Callable[[], T]) -> T:
    if not path.exists():
        with replacing(path) as scratch:  # Another process may have made it while this one waited.
            scratch.write_bytes(path.read_bytes() if path.exists() else pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def simulated(folder: Path, options: argparse.Namespace) -> tuple[list[Episode], pd.Series]:
    """A set's episodes, as `learn_critic` draws them, and each rival setting's mean accuracy."""

    def make() -> tuple[list[Episode], pd.Series]:
        model = auto_model("default", ModelSettings(cache_dir=str(options.work / "cache")))
        data = FeatureSet.of(read(folder).partition().dataset, model)
        episodes, trials, unlabelled = [], [], 0
        for task in draw_tasks(data, options.shifts, seed=0):
            episodes.append(Episode.of(task))
            unlabelled += (is_unlabelled := all(task.given == UNLABELLED))
            if is_unlabelled and unlabelled % _TUNING_STRIDE == 0:
                trials.append(pd.Series(dict(_trials(task, episodes[-1]))))
        return episodes, pd.concat(trials, axis=1).mean(axis=1)

    return kept(options.own / "episodes" / f"{folder.name}.pickle", make)


def _trials(task: Task, episode: Episode) -> Iterator[tuple[tuple[str, str], float]]:
    images = adapt_rivals.Unlabelled(task.classifier, task.features[: len(task.given)])
    for name, settings, coefficients, bias in adapt_rivals.trials(images):
        answers = (episode.scores + episode.products @ coefficients + bias).argmax(axis=1)
        right = episode.truth[np.arange(len(answers)), answers]
        yield (name, json.dumps(settings)), right.sum() / episode.truth.sum()


class Contenders:
    """All that is learned from the sets outside a group."""

    def __init__(self, group: int, sets: Sequence[Path], options: argparse.Namespace) -> None:
        others = [one for index, one in enumerate(sets) if index % GROUPS != group]
        episodes, trials = zip(*(simulated(one, options) for one in others), strict=True)
        best = pd.concat(trials, axis=1).mean(axis=1).groupby(lambda key: key[0]).idxmax()
        self.rivals = {name: json.loads(settings) for name, settings in best}

        def train() -> AdaptationCritic:
            return learn([one for own in episodes for one in own], options.steps, seed=0)

        self.critic = options.own / "critics" / f"{group}.json"
        kept(self.critic.with_suffix(".pickle"), train).save(self.critic)
        with adapt_weights.in_place_of_predictions():
            self.on_weights = kept(self.critic.with_suffix(".weights"), train)

    def adapted(self, model: Model, images: list[Path]) -> dict[str, Model]:
        classifier, features = classifier_of(model), model.embed(images)
        unlabelled = adapt_rivals.Unlabelled(classifier, features)
        heads = {name: unlabelled.head(name, settings) for name, settings in self.rivals.items()}
        labels = np.full(len(images), UNLABELLED)
        with adapt_weights.in_place_of_predictions():
            heads[ON_WEIGHTS] = self.on_weights.propose(classifier, features, labels)[0]
        models = {name: replace(model, head=head) for name, head in heads.items()}
        return {
            BEFORE: model,
            CRITIC: model.adapt(images, critic=self.critic, to_label=0),
            **models,
        }


def measure(fold: Fold, contenders: Contenders, work: Path) -> Iterator[dict[str, Any]]:
    model, rng = Remembering.of(fitted(fold, work), fold.images), np.random.default_rng(0)
    paths = np.array([path for path in fold.images if path.parent.name in model.classes])
    names = np.array([path.parent.name for path in paths])

    def accuracy(one: Model, rows: np.ndarray) -> float:
        return float(np.mean(one.predict(list(paths[rows]))["label"] == names[rows]))

    for mix in MIXES:
        for _ in range(DRAWS[mix]):
            rows = draw_mix(names, mix, rng)
            models = contenders.adapted(model, list(paths[rows]))
            scores = {name: accuracy(one, rows) for name, one in models.items()}
            yield {"task": mix, **scores}

        # Later images come in the same mix. Of 16, they are all the others.
        rows = draw_mix(names, "whole" if mix == "16_images" else mix, rng)
        own, later = np.split(rows, [16 if mix == "16_images" else len(rows) // 2])
        if len(own) >= 8:
            adapted = model.adapt(list(paths[own]), critic=contenders.critic, to_label=0)
            yield {
                "task": "fresh",
                BEFORE: accuracy(model, later),
                CRITIC: accuracy(adapted, later),
            }

    asked = model.adapt(list(paths), critic=contenders.critic).report["to_label"]
    given = [one["position"] for one in asked]
    labelled, others = (list(paths[given]), names[given]), np.delete(np.arange(len(paths)), given)
    taught = model.adapt(list(paths), labelled, critic=contenders.critic, to_label=0)
    yield {"task": "20_labels", BEFORE: accuracy(model, others), CRITIC: accuracy(taught, others)}


def summarise(draws: pd.DataFrame) -> dict[str, Any]:
    by_fold = draws.groupby(["task", "set", "domain"]).mean()
    by_set = 100 * by_fold.groupby(["task", "set"]).mean()
    mixes = by_set.loc[list(MIXES)]
    tasks = {"mixes": mixes.groupby("set").mean()}
    tasks |= {task: by_set.loc[task].dropna(axis=1) for task in by_set.index.levels[0]}

    def paired(differences: pd.Series) -> list[float]:
        reach = stats.t.ppf(0.975, len(differences) - 1) * differences.sem()
        return [round(differences.mean() + sign * reach, 1) for sign in (0, -1, 1)]

    return {
        "accuracy": {task: table.mean().round(1).to_dict() for task, table in tasks.items()},
        "by_set": tasks["mixes"][[BEFORE, CRITIC]].round(1).to_dict(),
        "critic_less": {
            task: {name: paired(table[CRITIC] - table[name]) for name in table if name != CRITIC}
            for task, table in tasks.items()
        },
        "errors_removed": {
            task: round(1 - (100 - table[CRITIC].mean()) / (100 - table[BEFORE].mean()), 3)
            for task, table in tasks.items()
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path, help="that of benchmarks.suite; adapt.json goes there")
    parser.add_argument("--shifts", type=int, default=30)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--groups", default="0,1,2", help="to share the work among processes")
    options = parser.parse_args()
    options.own = options.work / f"adapt_{options.shifts}_{options.steps}"
    logging.disable(logging.WARNING)

    every = folds(options.sets)
    sets, rows, tuned = sorted({fold.folder for fold in every}), [], {}
    for group in map(int, options.groups.split(",")):
        contenders = Contenders(group, sets, options)
        tuned[group] = contenders.rivals
        for fold in (fold for fold in every if sets.index(fold.folder) % GROUPS == group):
            path = options.own / "draws" / f"{fold.name}.pickle"
            draws = kept(path, lambda: list(measure(fold, contenders, options.work)))  # noqa: B023
            rows += [{"set": fold.folder.name, "domain": fold.target, **draw} for draw in draws]
    summary = summarise(pd.DataFrame(rows))
    if len(tuned) == GROUPS:
        write_json(options.work / "adapt.json", {"format": FORMAT, **summary, "rivals": tuned})
    print(pd.DataFrame(summary.pop("accuracy")).to_string(), *summary.items(), sep="\n")


if __name__ == "__main__":
    main()
