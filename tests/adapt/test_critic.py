import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from sklearn.linear_model import Ridge

from fc_tf.adapt import critic
from fc_tf.adapt.annotations import classifier_of
from fc_tf.adapt.classifier import widened
from fc_tf.adapt.critic import AdaptationCritic
from fc_tf.adapt.episodes import Episode, FeatureSet, draw_tasks
from fc_tf.adapt.inputs import Batch
from fc_tf.adapt.learn_critic import meta_gradient, meta_loss, meta_train
from fc_tf.cli import execute
from fc_tf.model.exemplars import UNLABELLED

LABELS = np.arange(24) % 4


def episodes_of(world, shifts):
    images = np.concatenate([world.images(LABELS, lean) for lean in (0, 0.9, 1.1)])
    features = world.model.embed(images)
    data = FeatureSet(features, (96, 96), np.tile(LABELS, 3), np.repeat([0, 1, 2], 24))
    return list(map(Episode.of, draw_tasks(data, shifts, seed=0)))


def test_the_meta_gradient_matches_finite_differences(world):
    episode = next(one for one in episodes_of(world, 2) if one.inputs.labels.any())
    episode, weights = tf.nest.map_structure(
        lambda array: tf.constant(array, tf.float64), (episode, AdaptationCritic.load().weights)
    )
    gradient, rng, step = meta_gradient(weights, episode), np.random.default_rng(0), 1e-6
    for name, value in weights.items():
        direction = rng.normal(size=value.shape)
        ahead, behind = (
            meta_loss({**weights, name: value + sign * step * direction}, episode)
            for sign in (1, -1)
        )
        slope = np.sum(gradient[name] * direction)
        assert abs(slope) > 1e-8, name
        assert slope == pytest.approx(float(ahead - behind) / (2 * step), rel=1e-4, abs=1e-9), name


def test_meta_training_lowers_the_loss(world):
    episodes = episodes_of(world, 2)
    before, after = (
        np.mean([meta_loss(weights, episode) for episode in episodes])
        for weights in (critic.initial_weights(0), meta_train(episodes, 30, seed=0))
    )
    assert after < 0.7 * before


def test_the_order_of_images_and_classes_is_nothing_to_it(world):
    classifier, features = classifier_of(world.model), world.model.embed(world.images(LABELS))
    rows, columns = np.random.default_rng(0).permutation(24), np.array([2, 0, 3, 1])

    def logits(classifier, shown):
        batch = Batch.of(classifier, shown, np.full(24, UNLABELLED))
        change = critic.descend(AdaptationCritic.load().weights, batch.inputs)
        head = batch.head(*map(np.asarray, change))
        trained_on = change.logits(batch.inputs.scores, batch.points @ batch.points.T)
        np.testing.assert_allclose(head.logits(shown), trained_on, atol=1e-2)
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
