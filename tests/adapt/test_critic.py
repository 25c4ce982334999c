import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from fc_tf.adapt import critic
from fc_tf.adapt.annotations import classifier_of
from fc_tf.adapt.classifier import widened
from fc_tf.adapt.critic import AdaptationCritic
from fc_tf.adapt.descent import descend, softmax
from fc_tf.adapt.episodes import Episode, draw_tasks
from fc_tf.adapt.estimates import accuracies
from fc_tf.adapt.inputs import Batch, CriticInputs
from fc_tf.adapt.learn_critic import meta_loss, meta_train
from fc_tf.adapt.learn_estimators import MIN_SETS, learn_estimators, outcome
from fc_tf.adapt.network import initial_weights, loss
from fc_tf.adapt.shifts import FeatureSet
from fc_tf.cli import execute
from fc_tf.model.exemplars import UNLABELLED

LABELS = np.arange(24) % 4


def episodes_of(world, shifts, seed=0):
    images = np.concatenate([world.images(LABELS, lean) for lean in (0, 0.9, 1.1)])
    features = world.model.embed(images)
    data = FeatureSet(features, (96, 96), np.tile(LABELS, 3), np.repeat([0, 1, 2], 24))
    return list(map(Episode.of, draw_tasks(data, shifts, seed)))


@pytest.mark.parametrize("is_shipped", [False, True])
def test_the_gradients_match_finite_differences(world, is_shipped):
    """Of the critic in the predictions, and of the meta-loss in each weight."""
    labelled = next(one for one in episodes_of(world, 2) if one.inputs.labels.any())
    inputs, *others = Episode.stacked([labelled, labelled._replace(truth=labelled.truth[::-1])])
    inputs = CriticInputs(*map(np.float64, inputs))
    episode = Episode(inputs, *map(np.float64, others))
    weights = AdaptationCritic.load().weights if is_shipped else initial_weights(0)
    weights, rng = {k: np.float64(v) for k, v in weights.items()}, np.random.default_rng(0)

    def assert_is_gradient(gradient, function, at):
        direction, step = rng.normal(size=at.shape), 1e-6
        slope = (function(at + step * direction) - function(at - step * direction)) / (2 * step)
        assert abs(slope) > 1e-7
        assert np.sum(gradient * direction) == pytest.approx(slope, rel=2e-3)

    critic_at = partial(loss, weights, inputs.fixed @ weights["fixed"], inputs.graphs)
    q = softmax(inputs.scores)
    assert_is_gradient(critic_at(q).d_q, lambda q: critic_at(q).value, q)
    for name, gradient in meta_loss(weights, episode)[1].items():
        assert_is_gradient(
            gradient, lambda x, k=name: meta_loss({**weights, k: x}, episode)[0], weights[name]
        )


def test_meta_training_lowers_the_loss(world):
    episodes = episodes_of(world, 2)
    before, after = (
        np.mean([meta_loss(weights, episode)[0] for episode in episodes])
        for weights in (initial_weights(0), meta_train(episodes, 30, seed=0))
    )
    assert after < 0.7 * before


def test_a_range_is_learned_only_from_several_sets_and_holds_on_another(world):
    weights = AdaptationCritic.load().weights
    *sets, unseen = (episodes_of(world, 3, seed) for seed in range(MIN_SETS + 1))
    assert set(learn_estimators(sets[1:], weights, 0.5)) == {"gain"}
    estimators, held = learn_estimators(sets, weights, 0.5), []
    for episode in unseen:
        summaries, _, accuracy = outcome(episode, weights, 0.5)
        stated = accuracies({name: summaries @ one for name, one in estimators.items()})
        held.append(stated["low"] <= accuracy <= stated["high"] + 1e-6)
        assert stated["low"] > 0 or stated["high"] < 1
    assert np.mean(held) > 0.7


def test_paired_classes_take_half_their_features_from_each_class():
    labels = np.arange(12) % 3
    data = FeatureSet(np.float32(labels[:, None] * np.ones(4)), (4,), labels, np.arange(12) // 6)
    paired = data.paired(8, np.random.default_rng(0))
    rows = np.unique(np.column_stack([paired.labels, paired.features]), axis=0)
    assert rows[:, 0].tolist() == list(range(8)) and len(np.unique(rows[:, 1:3], axis=0)) == 8


def test_the_order_of_images_and_classes_is_nothing_to_it(world):
    classifier, features = classifier_of(world.model), world.model.embed(world.images(LABELS))
    rows, columns = np.random.default_rng(0).permutation(24), np.array([2, 0, 3, 1])

    def logits(classifier, shown):
        batch = Batch.of(classifier, shown, np.full(24, UNLABELLED))
        change = descend(AdaptationCritic.load().weights, batch.inputs)
        head = batch.head(*change)
        trained_on = change.logits(batch.inputs.scores, batch.points @ batch.points.T)
        np.testing.assert_allclose(head.logits(shown), trained_on.T, atol=1e-2)
        return head.logits(features)

    exemplars = replace(classifier.exemplars, labels=columns[classifier.exemplars.labels])
    reordered = replace(classifier, head=widened(classifier.head, columns, 4), exemplars=exemplars)
    shuffled = logits(reordered, features[rows])
    np.testing.assert_allclose(shuffled[:, columns], logits(classifier, features), atol=1e-2)


def test_the_ridge_graph_leaves_each_image_out(world):
    features = world.model.embed(world.images(LABELS))
    batch = Batch.of(classifier_of(world.model), features, np.full(24, UNLABELLED))
    targets = np.eye(4)[LABELS]
    refitted = Ridge(0.3).fit(batch.points[1:], targets[1:]).predict(batch.points[:1])
    np.testing.assert_allclose(batch.inputs.graph("weak_ridge")[:1] @ targets, refitted, atol=1e-4)


def test_the_file_knows_each_input_by_its_name(tmp_path):
    content = json.loads(critic.SHIPPED.read_text())
    for owner, name in [(content, "gain"), *((content["weights"], k) for k in ("fixed", "moving"))]:
        owner[name] = dict(reversed(owner[name].items()))
    (tmp_path / "critic.json").write_text(json.dumps(content))
    shipped, reordered = AdaptationCritic.load(), AdaptationCritic.load(tmp_path / "critic.json")
    np.testing.assert_equal(vars(reordered), vars(shipped))


def test_users_train_a_critic_on_their_own_folders(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world.model.save("model")
    for domain in ("shop", "street"):
        for label, name in enumerate(world.model.classes):
            world.save(Path("photos", domain, name), [label] * 6)
    flags = ["--model=model", f"--data_dirs={tmp_path / 'photos'}", "--shifts=2", "--steps=2"]
    assert execute(["learn_critic", *flags]) == 0
    command = json.loads(Path("critic.json").read_text())["command"]
    assert "--data_dirs=photos " in command
    adapted = world.model.adapt(world.images(LABELS), critic="critic.json")
    assert adapted.report["adaptation"]["critic"] == command
