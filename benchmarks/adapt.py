"""Scores `adapt` on the held-out sources of a folder of sets, beside its rivals.

    python -m benchmarks.adapt SETS WORK [--shifts=60] [--steps=700] [--earlier=CRITIC]

The sets are dealt into three groups. Each group meets a critic that was trained, and rivals that
were tuned, on the other two. Every score is plain accuracy, averaged over draws, then a set's
domains, then the sets. Each stage is kept in WORK until its code or its data change. No two sets
may share images.
"""

import argparse
import functools
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import stats

import fc_tf.adapt
from benchmarks import adapt_draws, adapt_rivals
from benchmarks.adapt_draws import AFTER, BEFORE, LABEL_COUNTS, Source
from benchmarks.folds import fitted, folds
from fc_tf.adapt.critic import AdaptationCritic
from fc_tf.adapt.episodes import MIXES, Episode, draw_tasks
from fc_tf.adapt.learn_critic import learn
from fc_tf.adapt.shifts import FeatureSet
from fc_tf.utils.files import replacing, write_json

FORMAT = 2
GROUPS = 3
RESULTS = Path(__file__).parent / "results" / "adapt.json"
_CODE = [
    *sorted(Path(fc_tf.adapt.__file__).parent.glob("*.py")),
    *sorted(Path(fc_tf.__file__).parent.glob("model/*.py")),
    *sorted(Path(__file__).parent.glob("adapt*.py")),
]

Sets = dict[str, list[Source]]


def kept(work: Path, name: str, depends_on: Any, make: Callable[[], Any]) -> Any:
    key = joblib.hash((depends_on, [file.read_bytes() for file in _CODE]))
    if not (path := work / "adapt" / f"{name}.{key}.pickle").exists():
        with replacing(path) as scratch:
            scratch.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def episodes_of(sources: Sequence[Source], shifts: int) -> list[Episode]:
    """As `learn_critic` draws them."""
    labels = np.unique(np.concatenate([one.names for one in sources]), return_inverse=True)[1]
    domains = np.repeat(range(len(sources)), [len(one.names) for one in sources])
    features = np.concatenate([one.features for one in sources])
    data = FeatureSet(features, sources[0].model.widths, labels, domains)
    return list(map(Episode.of, draw_tasks(data, shifts, seed=0)))


def critic_of(sets: Sets, options: argparse.Namespace) -> AdaptationCritic:
    def train() -> AdaptationCritic:
        episodes = [
            kept(options.work, name, key, functools.partial(episodes_of, sources, options.shifts))
            for (name, sources), key in zip(sets.items(), keys, strict=True)
        ]
        return learn(episodes, options.steps, seed=0)

    keys = [([one.key for one in sources], options.shifts) for sources in sets.values()]
    return kept(options.work, "critic", (keys, options.steps), train)


def rivals_of(sets: Sets, groups: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
    """For each group, the settings that do best on one draw of each mix from the other sets."""
    batches = {name: adapt_draws.for_tuning(sources) for name, sources in sets.items()}

    @functools.cache
    def on_set(name: str, rival: str, settings: adapt_rivals.Settings) -> float:
        rule = functools.partial(adapt_rivals.RIVALS[rival][0], **dict(settings))
        return np.mean([np.mean(rule(one).argmax(1) == labels) for one, labels in batches[name]])

    def best(rival: str, others: list[str]) -> dict[str, float]:
        def accuracy(settings: adapt_rivals.Settings) -> float:
            return float(np.mean([on_set(name, rival, settings) for name in others]))

        return dict(adapt_rivals.tuned(rival, accuracy))

    return [
        {rival: best(rival, [n for n in sets if n not in group]) for rival in adapt_rivals.RIVALS}
        for group in groups
    ]


def paired(differences: pd.Series) -> list[float]:
    """The mean over the sets, and its 95% interval."""
    differences = differences.dropna()
    reach = stats.t.ppf(0.975, len(differences) - 1) * differences.sem()
    return [round(differences.mean() + sign * reach, 1) for sign in (0, -1, 1)]


def summarise(draws: pd.DataFrame) -> dict[str, Any]:
    draws = draws.assign(loses_10=draws[AFTER] < draws[BEFORE] - 0.1 - 1e-9)
    if "earlier" in draws:
        draws["earlier_loses_10"] = (draws["earlier"] < draws[BEFORE] - 0.1 - 1e-9).where(
            draws["earlier"].notna()
        )
    by_fold = draws.set_index(["task", "set", "domain"]).astype(float).groupby(level=[0, 1, 2])
    by_set = 100 * by_fold.mean().groupby(level=[0, 1]).mean()
    tasks = {"mixes": by_set.loc[list(MIXES)].groupby("set").mean()}
    tasks |= {task: by_set.loc[task] for task in draws["task"].unique()}

    def figures(table: pd.DataFrame) -> dict[str, Any]:
        table = table.dropna(axis=1, how="all")
        others = [BEFORE, "earlier", "refitted", "random", *adapt_rivals.RIVALS]
        return {
            "sets": len(table),
            **table.mean().round(1).to_dict(),
            "errors_removed": round(
                100 - 100 * (100 - table[AFTER]).sum() / (100 - table[BEFORE]).sum(), 1
            ),
            "lead_over": {n: paired(table[AFTER] - table[n]) for n in others if n in table},
            "calibration_error_change": paired(table["ece_after"] - table["ece_before"]),
        }

    return {
        "draws": len(draws),
        "tasks": {task: figures(table) for task, table in tasks.items()},
        "by_set": {
            BEFORE: tasks["mixes"][BEFORE].round(1).to_dict(),
            AFTER: tasks["mixes"][AFTER].round(1).to_dict(),
            "20_labels": tasks[f"{LABEL_COUNTS[1]}_labels"][AFTER].round(1).to_dict(),
        },
    }


def run(sets: Sets, options: argparse.Namespace) -> dict[str, Any]:
    groups = [list(sets)[start::GROUPS] for start in range(GROUPS)]
    keys = {name: [one.key for one in sources] for name, sources in sets.items()}
    rivals = kept(options.work, "rivals", keys, lambda: rivals_of(sets, groups))
    earlier = options.earlier and AdaptationCritic.load(options.earlier)
    rows = []
    for group, tuned in zip(groups, rivals, strict=True):
        critic = critic_of({name: sets[name] for name in sets if name not in group}, options)
        for name in group:
            for domain, source in enumerate(sets[name]):
                measure = functools.partial(adapt_draws.measure, source, critic, earlier, tuned)
                draws = kept(options.work, "draws", (source.key, critic, earlier, tuned), measure)
                rows += [{"set": name, "domain": domain, **draw} for draw in draws]
    settings = {"shifts": options.shifts, "steps": options.steps, "groups": groups}
    images = sum(len(one.names) for sources in sets.values() for one in sources)
    summary = summarise(pd.DataFrame(rows))
    return {"format": FORMAT, "images": images, **settings, "rivals": rivals, **summary}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path, help="that of benchmarks.suite")
    parser.add_argument("--shifts", type=int, default=60)
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--earlier", type=Path, help="a critic to compare with")
    options = parser.parse_args()

    sets: Sets = {}
    for fold in folds(options.sets):
        model, names = fitted(fold, options.work), [path.parent.name for path in fold.images]
        from_names = fc_tf.fit(classes=model.classes, cache_dir=str(options.work / "cache"))
        source = Source(model, model.embed(fold.images), np.array(names), from_names)
        sets.setdefault(fold.folder.name, []).append(source)
    write_json(RESULTS, results := run(sets, options))
    print(pd.DataFrame(results["tasks"]).drop("lead_over").T.to_string())


if __name__ == "__main__":
    main()
